"""Sets a value in a manifest, and leaves every other byte of its file as it was."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from soupctl.engine.config.sources import Position
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.yaml import YamlFile

_BYTE_ORDERS = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


def with_values(position: Position, path: Sequence[str], values: dict[str, str]) -> bytes:
    """The file, with these keys set in the mapping at `path`, which is added if it is missing."""
    source = position.source
    encoding = _BYTE_ORDERS.get(source.data[:2], "utf-8")
    text = source.data.decode(encoding)
    mark = "\ufeff" * text.startswith("\ufeff")
    text = text.removeprefix(mark)
    documents = (node for node in YAML().compose_all(text) if node.tag != "tag:yaml.org,2002:null")
    root, nested = list(documents)[position.document], reduce(_wrapped, reversed(path), values)
    for start, end, new in sorted(_edits(text, root, nested), reverse=True):
        text = text[:start] + new + text[end:]
    edited = (mark + text).encode(encoding)
    expected = [document.value for document in source.yaml.documents]
    expected[position.document] = _merged(expected[position.document], nested)
    if position.template or _values(source.name, edited) != expected:
        message = f"`{path[-1]}` is written in a set or with an alias, so soupctl cannot edit it"
        remedy = "set " + ", ".join(f"`{key}: {value}`" for key, value in values.items())
        raise SoupError(message, remedy + " by hand", location=position.of(tuple(path)))
    return edited


def _edits(text: str, mapping: Node, wanted: dict[str, Any]) -> list[tuple[int, int, str]]:
    if not isinstance(mapping, MappingNode):
        return []
    present, edits = {key.value: (key, value) for key, value in mapping.value}, []
    for name in wanted.keys() & present.keys():
        (key, value), new = present[name], wanted[name]
        if isinstance(new, dict) and not isinstance(value, ScalarNode):
            edits += _edits(text, value, new)
        elif isinstance(new, str):
            edits.append((value.start_mark.index, value.end_mark.index, _scalar(new, value.style)))
        elif value.value or mapping.flow_style:  # A `null`, where a mapping belongs.
            edits.append((value.start_mark.index, value.end_mark.index, _flow(new, key.style)))
        else:
            edits.append(_lines_after(text, key.end_mark.index, new, key.start_mark.column + 2))
    if missing := {name: new for name, new in wanted.items() if name not in present}:
        edits.append(_addition(text, mapping, missing))
    return edits


def _addition(text: str, mapping: MappingNode, new: dict[str, Any]) -> tuple[int, int, str]:
    if not mapping.flow_style:
        return _lines_after(text, _end_of(mapping), new, mapping.value[0][0].start_mark.column)
    is_json = text.lstrip().startswith("{")
    pairs = _flow(new, '"' if is_json else None)[1:-1]
    at = _end_of(mapping.value[-1]) if mapping.value else mapping.end_mark.index - 1
    return at, at, f", {pairs}" if mapping.value else pairs


def _end_of(node: Node | tuple[Node, Node]) -> int:
    """Of its last character: a block's own end takes in the comments that follow it."""
    if isinstance(node, tuple):
        key, value = node
        is_blank = isinstance(value, ScalarNode) and not (value.value or value.style)
        return _end_of(key if is_blank else value)
    is_block = not isinstance(node, ScalarNode) and not getattr(node, "flow_style", False)
    return _end_of(node.value[-1]) if is_block else int(node.end_mark.index)


def _lines_after(text: str, index: int, new: dict[str, Any], indent: int) -> tuple[int, int, str]:
    at = index + len(re.split(r"\r?\n", text[index:], maxsplit=1)[0])
    newline = "\r\n" if "\r\n" in text else "\n"
    return at, at, "".join(newline + line for line in _block(new, indent))


def _block(mapping: dict[str, Any], indent: int) -> Iterator[str]:
    for key, value in mapping.items():
        is_nested = isinstance(value, dict)
        yield f"{' ' * indent}{_scalar(key, None)}:" + (
            "" if is_nested else f" {_scalar(value, None)}"
        )
        yield from _block(value, indent + 2) if is_nested else ()


def _flow(value: str | dict[str, Any], quote: str | None) -> str:
    if isinstance(value, str):
        return _scalar(value, quote)
    pairs = (f"{_scalar(key, quote)}: {_flow(item, quote)}" for key, item in value.items())
    return f"{{{', '.join(pairs)}}}"


def _scalar(text: str, quote: str | None) -> str:
    """In the quotes that it had, and in some wherever other tools would not take it for text."""
    is_plain = re.fullmatch(r"\w[\w.-]*", text) and isinstance(YAML(typ="safe").load(text), str)
    if quote == "'" and "'" not in text:
        return f"'{text}'"
    return text if is_plain and not quote else json.dumps(text)


def _wrapped(value: dict[str, Any], key: str) -> dict[str, Any]:
    return {key: value}


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _values(name: str, data: bytes) -> list[Any] | None:
    try:
        return [document.value for document in YamlFile(name, data).documents]
    except SoupError:
        return None
