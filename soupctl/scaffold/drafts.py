"""Manifests that soupctl writes for a person to read and edit."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from soupctl.engine.config.manifests import SCHEMAS
from soupctl_crds.manifest import API_VERSION
from soupctl_crds.validation import validated


@dataclass
class Draft:
    kind: str
    name: str
    spec: dict[str, Any] = field(default_factory=dict)
    comments: dict[tuple[str, ...], str] = field(default_factory=dict)

    def put(self, path: str, value: object, comment: str | None = None) -> None:
        """`path` is dotted, from the spec."""
        *parents, last = path.split(".")
        holder = self.spec
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[last] = value
        if comment:
            self.comments[(*parents, last)] = comment

    def check(self) -> None:
        validated(SCHEMAS[self.kind], self.spec, ())

    def text(self) -> str:
        metadata = CommentedMap(name=self.name)
        metadata.fa.set_flow_style()
        envelope = {"apiVersion": API_VERSION, "kind": self.kind, "metadata": metadata}
        yaml, text = YAML(), io.StringIO()
        yaml.width = 2**16
        yaml.indent(sequence=4, offset=2)
        yaml.dump(envelope | {"spec": self._styled(self.spec, ())}, text)
        return text.getvalue()

    def _styled(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            items = CommentedSeq(self._styled(item, path) for item in value)
            if not any(isinstance(item, dict) or "\n" in str(item) for item in value):
                items.fa.set_flow_style()
            return items
        if isinstance(value, str) and "\n" in value:
            is_block = path == ("chatTemplate",) and value.replace("\n", "").isprintable()
            return LiteralScalarString(value) if is_block else DoubleQuotedScalarString(value)
        if not isinstance(value, dict):
            return value
        mapping = CommentedMap(
            (key, self._styled(item, (*path, key))) for key, item in value.items()
        )
        if path == ("holdout",):
            mapping.fa.set_flow_style()
        for key in value:
            if comment := self.comments.get((*path, key)):
                mapping.yaml_add_eol_comment(comment, key, column=0)
        return mapping


def render(drafts: Iterable[Draft]) -> str:
    return "---\n".join(draft.text() for draft in drafts)


def name_for(path: str, otherwise: str) -> str:
    """A DNS label from the last part of a path or of a Hub id."""
    last = re.split(r"[/\\]", path.rstrip("/\\"))[-1].lower()
    stem = re.sub(r"(\.[a-z]+)+$", "", last)
    return re.sub(r"[^a-z0-9]+", "-", stem)[:56].strip("-") or otherwise
