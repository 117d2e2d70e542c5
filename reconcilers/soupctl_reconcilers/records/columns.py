"""Recognising a layout from the names of the columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import some, suggest
from soupctl_crds.rows import pieces
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.values import plain_name

# The names of each part, in ranks. A lower rank counts only where no higher one is present, and
# two names of one rank are ambiguous.
_NAMES = {
    "messages": ["messages conversations", "conversation"],
    "prompt": [
        "instruction prompt question",
        "query problem",
        "input",
        "user human",
        "inputtext textinput",
    ],
    "input": ["input", "context"],
    "completion": [
        "completion output answer response solution",
        "target reply assistant",
        "outputtext",
    ],
    "reasoning": [],
    "chosen": ["chosen", "chosenresponse responsechosen preferredoutput", "chosenmessages"],
    "rejected": [
        "rejected",
        "rejectedresponse responserejected nonpreferredoutput",
        "rejectedmessages",
    ],
    "system": ["system systemprompt"],
    "history": ["history"],
    "tools": ["tools", "functions"],
    "label": ["ktotag", "label"],
    "text": ["text"],
    "images": ["images image img imagepath imagepaths imagefile"],
    "audio": ["audio audios audiopath audiopaths audiofile"],
}
_MEDIA = ("images", "audio")
_KNOWN = {name for ranks in _NAMES.values() for rank in ranks for name in rank.split()}
_NEVER_AN_ANSWER = re.compile(
    r".*id|idx|index|(unnamed:|column)\d+|url|title|source|meta(data)?|date|timestamp|lang(uage)?|"
)


@dataclass(frozen=True, slots=True)
class Layout:
    """The column that holds each part of a record, spelt as in the file."""

    kept: dict[str, str | None]
    label_is_sure: bool
    """A column that merely is called `label` may hold a topic."""
    templates: list[list[str]]
    """Each `promptTemplate` whose columns are here: text and columns by turns."""
    unused: list[str]
    messages: str | None = None
    prompt: str | None = None
    input: str | None = None
    completion: str | None = None
    reasoning: str | None = None
    chosen: str | None = None
    rejected: str | None = None
    system: str | None = None
    history: str | None = None
    tools: str | None = None
    label: str | None = None
    text: str | None = None
    images: str | None = None
    audio: str | None = None

    @property
    def parts(self) -> dict[str, str]:
        return {part: column for part in _NAMES if (column := getattr(self, part)) is not None}


def recognise(names: Sequence[str], spec: DatasetSpec) -> Layout:
    """Raises ReadError unless the names make exactly one layout."""
    columns = Columns(names)
    kept = {name: columns.find(name) for name in spec.extra_columns}
    templates = _templates(columns, spec)
    filled_in = {column for template in templates for column in template[1::2]}
    named = spec.columns.named if spec.columns else {}
    parts = _named_parts(columns, spec)
    is_named = bool(spec.columns and not spec.columns.leaves_the_rest)
    taken = {*parts.values(), *filled_in}
    ignored = set(map(plain_name, spec.ignore))
    spare = Columns([n for n in names if n not in taken and plain_name(n) not in ignored])
    parts |= spare.usual(*(part for part in _MEDIA if part not in named))
    if not is_named:
        free = [name for name in names if name not in filled_in and name not in parts.values()]
        parts = _usual_parts_or_fewer(free, spec) | parts
    if "text" in parts:  # Raw text has no turn to put them in.
        parts = {part: column for part, column in parts.items() if part not in _MEDIA}
    read = {*parts.values(), *kept.values(), *filled_in, *map(columns.find, spec.where)}
    read |= {name for name in names for path in read if path and path.startswith(f"{name}.")}
    # A first column with no name is the index that pandas writes.
    unused = [name for at, name in enumerate(names) if name not in read and (at or name.strip())]
    label_is_sure = is_named or plain_name(parts.get("label", "")) == "ktotag"
    return Layout(kept, label_is_sure, templates, unused, **parts)


def named_columns(spec: DatasetSpec) -> dict[tuple[str | int, ...], str]:
    """Every column that a manifest reads by name, by the field that names it."""
    named = spec.columns.named if spec.columns else {}
    filled_in = (name for template in spec.prompt_template for name in pieces(template)[1::2])
    return {
        **{("columns", part): name for part, name in named.items()},
        **{("promptTemplate", name): name for name in filled_in},
        **{("where", name): name for name in spec.where},
        **{("replace", name): name for name in spec.replace},
        **{("holdout", *field): name for field, name in spec.holdout_columns.items()},
        **{("keep", index): name for index, name in enumerate(spec.keep)},
    }


def with_paths(names: Sequence[str], spec: DatasetSpec) -> list[str]:
    """Return a table's columns, and the manifest's dotted paths into those that may hold JSON."""
    paths = dict.fromkeys(named_columns(spec).values())
    inside = (path for path in paths if path not in names and path.partition(".")[0] in names)
    return [*names, *inside]


def is_header(names: Sequence[str], spec: DatasetSpec) -> bool:
    """Whether these are surely the names of columns, and so may be printed."""
    known = set(map(plain_name, named_columns(spec).values()))
    brief = all(len(name) <= 40 and len(name.split()) <= 3 and name.isprintable() for name in names)
    return brief and not (known | _KNOWN).isdisjoint(map(plain_name, names))


class Columns:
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


def _templates(columns: Columns, spec: DatasetSpec) -> list[list[str]]:
    templates, lacking = [], ""
    for template in map(pieces, spec.prompt_template):
        found = {name: columns.find(name) for name in template[1::2]}
        if None in found.values():
            lacking = next(name for name, column in found.items() if column is None)
        else:
            template[1::2] = [str(found[name]) for name in template[1::2]]
            templates.append(template)
    if lacking and not templates:
        raise _no_such_column(lacking, columns, spec, "promptTemplate")
    return templates


def _named_parts(columns: Columns, spec: DatasetSpec) -> dict[str, str]:
    parts = {}
    for part, name in spec.columns.named.items() if spec.columns else ():
        if (column := columns.find(name)) is not None:
            parts[part] = column
        elif part not in ("input", "system", "history", "tools", "reasoning", *_MEDIA):
            raise _no_such_column(name, columns, spec, "columns", part)
    return parts


def _no_such_column(name: str, columns: Columns, spec: DatasetSpec, *field: str) -> ReadError:
    names = columns.names
    remedy = suggest(name, names) if is_header(names, spec) else f"check `{field[0]}`"
    message = f"there is no column `{name}`, which `{'.'.join(field)}` names"
    return ReadError(message, remedy, field=("spec", *field))


def _usual_parts_or_fewer(names: list[str], spec: DatasetSpec) -> dict[str, str]:
    """`ignore` settles what is ambiguous. Being policy, it changes no layout that is clear."""
    try:
        return _usual_parts(Columns(names), spec)
    except ReadError:
        ignored = set(map(plain_name, spec.ignore))
        return _usual_parts(Columns([n for n in names if plain_name(n) not in ignored]), spec)


def _usual_parts(columns: Columns, spec: DatasetSpec) -> dict[str, str]:
    asking = ("prompt", "input", "history", "system", "tools")
    if spec.prompt_template:
        if columns.has("chosen") and columns.has("rejected"):
            return columns.usual("chosen", "rejected", *asking[2:])
        if columns.has("completion"):
            return columns.usual("completion", "label", *asking[2:])
        message = "no column is known to hold the answer"
        raise ReadError(message, "name it, as in `columns: {completion: NAME}`")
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
    explained = set(map(plain_name, ("text", *spec.extra_columns, *spec.where)))
    others = [
        name
        for name in columns.names
        if plain_name(name) not in explained and not _NEVER_AN_ANSWER.fullmatch(plain_name(name))
    ]
    if text and not others:
        return text
    prompts = columns.usual("prompt", "system", "tools") if columns.has("prompt") else {}
    if prompts and not text and set(others) <= set(prompts.values()):
        return prompts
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
