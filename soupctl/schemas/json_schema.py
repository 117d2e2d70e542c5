"""JSON Schemas of what users write, for editors. Rules that span fields are left to `validate`."""

import json
from typing import get_args

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from soupctl.engine.config.manifests import SCHEMAS
from soupctl_crds.fields import DNS_LABEL, Name, Schema
from soupctl_crds.manifest import Envelope
from soupctl_crds.verification import VerificationPolicy

_DIALECT = {
    "$schema": "http://json-schema.org/draft-07/schema#"
}  # The newest that all editors read.
_REFERENCE = "#/definitions/{model}"
_TEXT = ["string", "number", "boolean"]


class _AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """An editor takes `version: 1.10` for a number. soupctl takes the text as written."""
        return super().str_schema(schema) | {"type": _TEXT}

    def function_after_schema(
        self, schema: core_schema.AfterValidatorFunctionSchema
    ) -> JsonSchemaValue:
        is_name = schema["function"]["function"] is get_args(Name)[1].func
        pattern = {"pattern": f"^{DNS_LABEL}$"} if is_name else {}
        return super().function_after_schema(schema) | pattern

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        """Both shorthands: one item in place of a list, and a word in place of a mapping."""
        full = super().function_before_schema(schema)
        if "type" not in full:  # A free-form value.
            return full
        if full["type"] == "array":
            return {"anyOf": [full["items"], full]}
        return full | {"type": ["object", *_TEXT]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def as_written(model: type[Schema]) -> JsonSchemaValue:
    """The schema of one model, with those inside it under `definitions`."""
    schema = model.model_json_schema(ref_template=_REFERENCE, schema_generator=_AsWritten)
    definitions = schema.pop("$defs", {})
    return schema | {"definitions": definitions}


def policy_schema() -> str:
    about = {"title": "soupctl verification policy", "minProperties": 1}
    return json.dumps(_DIALECT | as_written(VerificationPolicy) | about, indent=2)


def json_schema() -> str:
    models: list[type[Schema]] = [Envelope, *SCHEMAS.values()]
    references, shared = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=_REFERENCE,
        schema_generator=_AsWritten,
    )
    definitions = shared["$defs"]
    envelope = definitions.pop(Envelope.__name__)
    envelope["properties"]["kind"] |= {"type": "string", "enum": list(SCHEMAS)}
    envelope["properties"]["spec"] = {"description": "The desired state."}
    by_kind = []
    for kind, model in SCHEMAS.items():
        spec = references[model, "validation"]
        needed = any(field.is_required() for field in model.model_fields.values())
        by_kind.append(
            {
                "if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]},
                "then": {"properties": {"spec": spec}, "required": ["spec"]}
                if needed
                else {"properties": {"spec": {"anyOf": [spec, {"type": "null"}]}}},
            }
        )
    document = {
        **_DIALECT,
        **envelope,
        "title": "soupctl manifest",
        "description": "One document of a YAML file under manifests/.",
        "allOf": by_kind,
        "definitions": definitions,
    }
    return json.dumps(document, indent=2)
