"""CustomResourceDefinitions, by which a Kubernetes API server checks manifests.

Kubernetes wants a structural schema: no references, and one type for each field or none at all.
A field with a shorthand has several, so it gets none, and bounds do the work of its type.
"""

import io
import json
import re
from collections.abc import Iterator
from itertools import combinations

from pydantic.json_schema import JsonSchemaValue
from ruamel.yaml import YAML
from ruamel.yaml.resolver import VersionedResolver

from soupctl.schemas.json_schema import as_written
from soupctl_crds.fields import DNS_LABEL
from soupctl_crds.manifest import API_VERSION, Spec

GROUP, VERSION = API_VERSION.split("/")

# A bound applies to values of its own type only. No value meets these, so each shuts a type out.
_SHUT_OUT: dict[str, JsonSchemaValue] = {
    "object": {"minProperties": 1, "maxProperties": 0},
    "array": {"minItems": 1, "maxItems": 0},
    "string": {"minLength": 1, "maxLength": 0},
    "number": {"minimum": 1, "maximum": 0},
    "boolean": {"not": {"enum": [True, False]}},
}
_BOUNDS = {
    "object": ("required", "minProperties", "maxProperties"),
    "array": ("minItems", "maxItems"),
    "string": ("enum", "pattern", "minLength", "maxLength"),
    "number": ("enum", "minimum", "maximum", "multipleOf"),
    "boolean": ("enum",),
}
_EXCLUSIVE = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_MOST_OPTIONAL_KEYS = 6


def name_of(spec: type[Spec]) -> str:
    return f"{spec.kind.lower()}s.{GROUP}"


def definition(spec: type[Spec]) -> str:
    """As YAML."""
    written = as_written(spec)
    body = _Structural(written["definitions"]).of(written)
    name = {"type": "string", "pattern": f"^{DNS_LABEL}$"}
    schema = {
        "description": body.pop("description"),
        "type": "object",
        **({"required": ["spec"]} if "required" in body else {}),
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object", "properties": {"name": name}},
            "spec": {"description": "The desired state. No controller acts on it.", **body},
        },
    }
    names = {
        "kind": spec.kind,
        "singular": spec.kind.lower(),
        "plural": name_of(spec).partition(".")[0],
        "categories": ["soupctl"],
    }
    version = {"name": VERSION, "served": True, "storage": True}
    return _yaml(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": name_of(spec)},
            "spec": {
                "group": GROUP,
                "scope": "Namespaced",
                "names": names,
                "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
            },
        }
    )


class _Structural:
    def __init__(self, definitions: dict[str, JsonSchemaValue]) -> None:
        self._definitions = definitions

    def of(self, schema: JsonSchemaValue, *, pruned: bool = True) -> JsonSchemaValue:
        """`pruned` says whether the server looks for unknown keys at this place by itself."""
        forms = list(self._forms(schema))
        if len(forms) == 1:
            checks = {"type": forms[0]["type"], **self._checks(forms[0], pruned=pruned)}
        else:
            checks = {"x-kubernetes-preserve-unknown-fields": True}
            checks |= self._one_of(forms) if forms else {}
        return _description(schema) | checks

    def _forms(self, schema: JsonSchemaValue) -> Iterator[JsonSchemaValue]:
        """The ways to write a value, each of one type. The server drops a null before it checks."""
        if "$ref" in schema:
            yield from self._forms(self._definitions[schema["$ref"].rpartition("/")[2]])
        elif choices := schema.get("anyOf") or schema.get("oneOf"):
            shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
            for choice in choices:
                yield from self._forms(shared | choice)
        elif types := schema.get("type"):
            for each in [types] if isinstance(types, str) else types:
                if each != "null":
                    yield schema | {"type": each}

    def _one_of(self, forms: list[JsonSchemaValue]) -> JsonSchemaValue:
        """Two forms of the same type cannot be told apart, so that type goes unchecked."""
        checks: JsonSchemaValue = {}
        for family, shut_out in _SHUT_OUT.items():
            match [form for form in forms if _family(form) == family]:
                case []:
                    checks |= shut_out
                case [form]:
                    own = self._checks(form, pruned=False)
                    words = own.pop("enum", None)  # It would apply to the other types too.
                    if words and family == "string":
                        own["pattern"] = f"^({'|'.join(map(re.escape, words))})$"
                    checks |= own | ({"multipleOf": 1} if form["type"] == "integer" else {})
        return checks

    def _checks(self, form: JsonSchemaValue, *, pruned: bool) -> JsonSchemaValue:
        family = _family(form)
        checks = {key: form[key] for key in _BOUNDS[family] if key in form}
        if "const" in form:
            checks["enum"] = [form["const"]]
        for exclusive, bound in _EXCLUSIVE.items():
            if exclusive in form:
                checks |= {bound: form[exclusive], exclusive: True}
        if family == "array":
            checks["items"] = self.of(form.get("items", {}), pruned=pruned)
        elif family == "object" and "properties" in form:
            checks |= {} if pruned else _known_keys_only(form)
            checks["properties"] = {key: self.of(each) for key, each in form["properties"].items()}
        elif family == "object":
            patterned = form.get("patternProperties", {}).values()
            values = next(iter(patterned), form.get("additionalProperties"))
            checks["additionalProperties"] = self.of(values if isinstance(values, dict) else {})
        return checks


def _family(form: JsonSchemaValue) -> str:
    return "number" if form["type"] == "integer" else str(form["type"])


def _known_keys_only(form: JsonSchemaValue) -> JsonSchemaValue:
    """A mapping has no unknown key if it has some set of known ones, and no more than that many."""
    needed = form.get("required", [])
    optional = [key for key in form["properties"] if key not in needed]
    if len(optional) > _MOST_OPTIONAL_KEYS:  # Each one doubles the number of sets.
        return {"maxProperties": len(form["properties"])}
    sets = (keys for size in range(len(optional) + 1) for keys in combinations(optional, size))
    return {
        "anyOf": [
            {"maxProperties": len(needed) + len(keys)} | ({"required": list(keys)} if keys else {})
            for keys in sets
        ]
    }


def _description(schema: JsonSchemaValue) -> JsonSchemaValue:
    """A default is only told. The server would write it in, and soupctl refuses an unused field."""
    sentences = schema.get("description", "").split()
    if (default := schema.get("default")) not in (None, [], {}):
        sentences.append(f"Default: `{json.dumps(default)}`.".replace('"', ""))
    return {"description": " ".join(sentences)} if sentences else {}


class _AsKubectlReads(VersionedResolver):
    """YAML 1.1, in which a word such as `off` needs quotes."""

    @property
    def processing_version(self) -> tuple[int, int]:
        return 1, 1


def _yaml(document: JsonSchemaValue) -> str:
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.Resolver = _AsKubectlReads
    yaml.width = 2**16
    yaml.dump(json.loads(json.dumps(document)), text)  # A copy shares nothing, so needs no anchors.
    return text.getvalue()
