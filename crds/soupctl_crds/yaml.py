"""The one YAML reader. Every scalar stays text, so that the schema decides its type."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from soupctl_crds.diagnostics import Diagnostic, FieldPath, LimitError, Location, SoupError
from soupctl_crds.scalars import as_read

MAX_DEPTH = 100
MAX_ALIASED_NODES, MAX_ALIASED_TEXT = 10_000, 16 << 20
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "map", "seq")
}


@dataclass
class Document:
    value: Any = None
    positions: dict[FieldPath, tuple[int, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Node:
    value: Any
    size: int = 1
    height: int = 0
    characters: int = 0


class YamlFile:
    """The documents of one file that are not empty, and the problems that did not stop reading."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.documents: list[Document] = []
        self.problems: list[Diagnostic] = []
        self._aliased = self._aliased_text = 0
        text = self._decode(data)
        self._lines = text.split("\n")
        try:
            self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
            for event in self._events:
                if isinstance(event, events.DocumentStartEvent):
                    self._read_document()
        except MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            message = f"the control character U+{error.character:04X} is not allowed in YAML"
            raise SoupError(message, "remove it", location=Location(name, line)) from None
        except (AssertionError, ValueError) as error:  # A `%YAML 1.3` directive, or a bad escape.
            message = f"this is not valid YAML: {error}"
            raise SoupError(
                message, "check its directives and escapes", location=Location(name)
            ) from None

    def locate(self, document: int, path: FieldPath) -> Location:
        """Where a field is written or, if it is not, the nearest field around it."""
        positions = self.documents[document].positions
        while path not in positions:
            path = path[:-1]
        return self._at(*positions[path])

    def _read_document(self) -> None:
        self._document, self._anchors = Document(), dict[str, _Node]()
        self._document.value = self._read(next(self._events), ()).value
        if self._document.value is not None:
            self.documents.append(self._document)

    def _read(self, event: Any, path: FieldPath) -> _Node:
        self._document.positions.setdefault(path, _position(event))
        self._limit_depth(len(path), event)
        if isinstance(event, events.AliasEvent):
            return self._follow(event, path)
        if event.tag not in (None, "!") and event.tag not in _PLAIN_TAGS:
            self._report(f"the tag `{event.tag}` has no meaning here", "remove it", event)
        if isinstance(event, events.ScalarEvent):
            is_null = not event.style and event.tag is None and event.value in _NULLS
            is_text = event.tag.endswith(("str", "!")) if event.tag else bool(event.style)
            text = None if is_null else as_read(self._text(event), is_quoted=is_text)
            node = _Node(text, characters=len(event.value))
        elif isinstance(event, events.SequenceStartEvent):
            items = self._until(events.SequenceEndEvent)
            nodes = [self._read(item, (*path, index)) for index, item in enumerate(items)]
            node = _around([item.value for item in nodes], nodes)
        else:
            node = self._read_mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _read_mapping(self, path: FieldPath) -> _Node:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        lines: dict[str, int] = {}
        nodes = []
        for event in self._until(events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._error("a key must be text", "put the value in quotes", event)
            key, position = self._text(event), _position(event)
            if key in lines:
                message = f"`{key}` is given twice, on lines {lines[key]} and {position[0]}"
                self._report(message, "keep one; `---` starts a new manifest", event)
            lines[key] = position[0]
            self._document.positions[(*path, key)] = position
            nodes.append(node := self._read(next(self._events), (*path, key)))
            if key != "<<" or event.style:
                own[key] = node.value
                continue
            for source in node.value if isinstance(node.value, list) else [node.value]:
                if not isinstance(source, dict):
                    raise self._error("`<<` merges only mappings", "point it at one", event)
                merged = source | merged
        node = _around(merged | own, nodes)
        return replace(node, characters=node.characters + sum(map(len, own)))

    def _follow(self, event: Any, path: FieldPath) -> _Node:
        if (node := self._anchors.get(event.anchor)) is None:
            remedy = f"define `&{event.anchor}` earlier in this document, or put a glob in quotes"
            raise self._error(f"`*{event.anchor}` names no anchor", remedy, event)
        self._aliased += node.size
        if self._aliased > MAX_ALIASED_NODES:
            message = f"aliases expand to more than the limit of {MAX_ALIASED_NODES:,} nodes"
            raise self._error(message, "use fewer, or split the file", event, LimitError)
        self._aliased_text += node.characters
        if self._aliased_text > MAX_ALIASED_TEXT:
            message = "aliases expand to more than the limit of 16 MiB of text"
            raise self._error(message, "use fewer, or split the file", event, LimitError)
        self._limit_depth(len(path) + node.height, event)
        return node

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _limit_depth(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            message = f"this is nested deeper than the limit of {MAX_DEPTH} levels"
            raise self._error(message, "flatten it", event, LimitError)

    def _text(self, event: Any) -> str:
        """JSON writers escape an emoji as two halves, which YAML readers leave apart."""
        return str(event.value).encode("utf-16", "surrogatepass").decode("utf-16")

    def _decode(self, data: bytes) -> str:
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            where = Location(self.name, data.count(b"\n", 0, error.start) + 1)
            raise SoupError("this is not UTF-8 text", "save it as UTF-8", location=where) from None

    def _syntax_error(self, error: MarkedYAMLError) -> SoupError:
        mark = error.problem_mark or error.context_mark
        where = self._at(mark.line + 1, mark.column + 1)
        remedy = "check the indentation here and just above, and put text with `: ` in quotes"
        if "\t" in (where.excerpt or ""):
            remedy = "indent with spaces, not tabs"
        elif "${" in (where.excerpt or ""):
            remedy = 'put a value with a reference in quotes, as in `"${name}"`'
        return SoupError(f"this is not valid YAML: {error.problem}", remedy, location=where)

    def _report(self, message: str, remedy: str, event: Any) -> None:
        self.problems.extend(self._error(message, remedy, event).diagnostics)

    def _error(
        self, message: str, remedy: str, event: Any, kind: type[SoupError] = SoupError
    ) -> SoupError:
        return kind(message, remedy, location=self._at(*_position(event)))

    def _at(self, line: int, column: int) -> Location:
        excerpt = "".join(self._lines[line - 1 : line]).rstrip()[:120]
        may_hold_a_key = "://" in excerpt and ("@" in excerpt or "?" in excerpt)
        return Location(self.name, line, column, None if may_hold_a_key else excerpt)


def _around(value: Any, nodes: list[_Node]) -> _Node:
    height = max((node.height for node in nodes), default=0)
    return _Node(
        value,
        1 + sum(node.size for node in nodes),
        1 + height,
        sum(node.characters for node in nodes),
    )


def _position(event: Any) -> tuple[int, int]:
    return event.start_mark.line + 1, event.start_mark.column + 1
