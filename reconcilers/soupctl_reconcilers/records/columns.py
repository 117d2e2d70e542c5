"""Recognising a layout from the names of the columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import some, suggest
from soupctl_reconcilers.records.errors import ReadError

# The names of each part, in ranks. A lower rank counts only where no higher one is present, and
# two names of one rank are ambiguous.
_NAMES = {
    "messages": ["messages conversations", "conversation"],
    "prompt": ["instruction prompt question", "query problem", "input", "user human"],
    "input": ["input", "context"],
    "completion": ["completion output answer response solution", "target reply assistant"],
    "chosen": ["chosen", "chosenresponse responsechosen preferredoutput"],
    "rejected": ["rejected", "rejectedresponse responserejected nonpreferredoutput"],
    "system": ["system systemprompt"],
    "history": ["history"],
    "tools": ["tools", "functions"],
    "label": ["ktotag", "label"],
    "text": ["text"],
}
_KNOWN = {name for ranks in _NAMES.values() for rank in ranks for name in rank.split()}
_NEVER_AN_ANSWER = re.compile(
    r".*id|idx|index|unnamed:\d+|url|title|source|meta(data)?|date|timestamp|lang(uage)?|"
)


@dataclass(frozen=True, slots=True)
class Layout:
    """The column that holds each part of a record, spelt as in the file."""

    kept: dict[str, str | None]
    label_is_sure: bool
    """A column that merely is called `label` may hold a topic."""
    messages: str | None = None
    prompt: str | None = None
    input: str | None = None
    completion: str | None = None
    chosen: str | None = None
    rejected: str | None = None
    system: str | None = None
    history: str | None = None
    tools: str | None = None
    label: str | None = None
    text: str | None = None

    @property
    def parts(self) -> dict[str, str]:
        return {part: column for part in _NAMES if (column := getattr(self, part)) is not None}


def plain_name(column: str) -> str:
    return re.sub(r"[\s_\ufeff\u200b-]", "", column).casefold()


def recognise(names: Sequence[str], spec: DatasetSpec) -> Layout:
    """Raises ReadError unless the names make exactly one layout."""
    columns = _Columns(names)
    kept = {name: columns.find(name) for name in sorted(spec.keep)}
    if spec.columns is None:
        usual = _usual_parts(columns, spec)
        return Layout(kept, plain_name(usual.get("label", "")) == "ktotag", **usual)
    parts = {}
    for part, name in spec.columns.named.items():
        if (column := columns.find(name)) is not None:
            parts[part] = column
        elif part not in ("input", "system", "history", "tools"):
            remedy = suggest(name, names) if is_header(names, spec) else "check `columns`"
            raise ReadError(f"there is no column `{name}`, which `columns.{part}` names", remedy)
    return Layout(kept, True, **parts)


def is_header(names: Sequence[str], spec: DatasetSpec) -> bool:
    """Whether these are surely the names of columns, and so may be printed."""
    known = set(map(plain_name, spec.columns.named.values())) if spec.columns else set()
    brief = all(len(name) <= 40 and len(name.split()) <= 3 and name.isprintable() for name in names)
    return brief and not (known | _KNOWN).isdisjoint(map(plain_name, names))


class _Columns:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._plain = [(plain_name(name), name) for name in names]

    def find(self, name: str) -> str | None:
        return name if self.names.count(name) == 1 else self._only([plain_name(name)], name)

    def usual(self, *parts: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for part in parts:
            for rank in _NAMES[part]:
                column = self._only(rank.split(), part)
                if column is not None and column not in found.values():
                    found[part] = column
                    break
        return found

    def has(self, part: str) -> bool:
        names = " ".join(_NAMES[part]).split()
        return any(plain in names for plain, _ in self._plain)

    def _only(self, wanted: list[str], part: str) -> str | None:
        matches = [name for plain, name in self._plain if plain in wanted]
        if len(matches) > 1:
            raise ReadError(
                f"`{matches[0]}` and `{matches[1]}` could each be the {part}",
                "rename one, or say which is which under `columns`",
            )
        return matches[0] if matches else None


def _usual_parts(columns: _Columns, spec: DatasetSpec) -> dict[str, str]:
    asking = ("prompt", "input", "history", "system", "tools")
    if columns.has("chosen") and columns.has("rejected"):
        context = asking if columns.has("prompt") else ("messages", "system", "tools")
        return columns.usual("chosen", "rejected", *context)
    if columns.has("messages"):
        parts = columns.usual("messages", "system", "tools", "label")
        with suppress(ReadError):  # It matters only for a conversation that lacks its answer.
            parts |= columns.usual("completion")
        return parts
    if columns.has("prompt") and columns.has("completion"):
        return columns.usual("completion", "label", *asking)

    text = columns.usual("text")
    explained = set(map(plain_name, ("text", *spec.keep)))
    others = [
        name
        for name in columns.names
        if plain_name(name) not in explained and not _NEVER_AN_ANSWER.fullmatch(plain_name(name))
    ]
    if text and not others:
        return text
    if text and is_header(columns.names, spec):
        raise ReadError(
            f"`{text['text']}` could be raw text, or a prompt that `{others[0]}` answers",
            f"set `columns: {{prompt: {text['text']}, completion: {others[0]}}}`, "
            f"or `columns: {{text: {text['text']}}}`",
        )
    listed = some(f"`{name}`" for name in columns.names if name)
    lacking = "answer" if columns.has("prompt") else "prompt"
    raise ReadError(
        f"none of the columns {listed} is known to hold the {lacking}"
        if is_header(columns.names, spec)
        else "the columns are not a known layout",
        "say which is which, as in `columns: {prompt: NAME, completion: NAME}`; "
        "a table needs a header row",
    )
