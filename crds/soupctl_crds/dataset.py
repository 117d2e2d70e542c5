"""kind: Dataset"""

import io
import posixpath
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from soupctl_crds.commands import Prepare, require_placeholders
from soupctl_crds.fields import (
    FieldError,
    OneOrMore,
    Place,
    Schema,
    content,
    meaning,
    policy,
    private,
)
from soupctl_crds.generation import Generate
from soupctl_crds.holdout import Holdout, ShareOrHoldout
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.places import IN_A_BUCKET, downloadable
from soupctl_crds.rows import Amount, Condition, Template

HUB = "hf://datasets/"

Format = Literal["json", "csv", "xlsx", "parquet", "text"]
Sensitive = Literal["email", "phone", "cardNumber", "apiKey"]
Droppable = Literal["cutOff", "blank", "disliked", "conflicting", "garbled"]


_BESIDE_A_PROMPT = {"system", "tools", "input", "history"}
_LAYOUTS = [
    ({"text"}, set()),
    ({"reasoning"}, set()),
    ({"messages"}, {"system", "tools", "completion", "reasoning", "label"}),
    ({"prompt", "completion"}, _BESIDE_A_PROMPT | {"reasoning", "label"}),
    ({"prompt"}, {"input", "system", "tools"}),
    ({"prompt", "chosen", "rejected"}, _BESIDE_A_PROMPT),
    ({"chosen", "rejected"}, {"system", "tools", "messages"}),
]
"""The parts that each layout needs, and those that it may have."""


def _source(text: str) -> str:
    if text.startswith("hf://") and not re.fullmatch(HUB + r"[\w.-]+/[\w.-]+(/.*)?", text):
        raise FieldError(
            f"`{text}` is not a Hub dataset",
            f"write `{HUB}OWNER/NAME/FILE`, with any branch or commit under `revision`",
        )
    return downloadable(text) if "://" in text and not text.startswith("hf://") else text


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise FieldError(
            f"`{name}` is not a text encoding", "use one such as `windows-1251` or `shift-jis`"
        ) from None
    return name


def is_outside(source: str) -> bool:
    """Whether a source is beyond the workspace, where git does not keep it in step."""
    return "://" in source or bool(re.match(r"/|\.\.(/|$)|\w:/", posixpath.normpath(source)))


def is_bare_hub(source: str) -> bool:
    return bool(re.fullmatch(HUB + "[^/]+/[^/]+/?", source))


class Columns(Schema):
    """Which column or dotted path holds what. Case, spaces, `-` and `_` in a name do not count."""

    prompt: str | None = content("The user's turn, or a list of turns.", None)
    input: str | None = content("Text that follows the prompt after a blank line.", None)
    completion: str | None = content("The answer. An object stands for its compact JSON.", None)
    reasoning: str | None = content(
        "The thinking that precedes the answer. Named alone, the rest are recognised.", None
    )
    messages: str | None = content("A whole conversation, in place of `prompt`.", None)
    system: str | None = private(content("Each row's own system prompt.", None))
    history: str | None = content("Earlier turns, as pairs of a prompt and an answer.", None)
    tools: str | None = content("The schemas of the tools on offer.", None)
    chosen: str | None = content("The better answer of a pair.", None)
    rejected: str | None = content("The worse answer of a pair.", None)
    label: str | None = content("Whether the answer is desirable: true or false.", None)
    text: str | None = content("Raw text, with no turns.", None)
    images: str | None = content("The prompt's images: a path, bytes, or a list of those.", None)
    audio: str | None = content("Its audio, in the same way. Neither needs the rest named.", None)

    @property
    def leaves_the_rest(self) -> bool:
        """Return whether it names only additions, so that the layout is still recognised."""
        return self.named.keys() <= {"reasoning", "images", "audio"}

    @property
    def named(self) -> dict[str, str]:
        return {part: column for part, column in self if column is not None}


class Checks(Schema):
    """What the rows must satisfy before anything is built from them."""

    min_rows: int | None = policy("The fewest rows.", None, ge=1)
    min_characters: int | None = policy("The shortest row, over all its turns.", None, ge=1)
    max_characters: int | None = policy("The longest row, over all its turns.", None, ge=1)
    max_empty_answers: int | None = policy(
        "How many rows may have a blank answer that calls no tool, apart from rejected and "
        "undesirable ones. Omitted: nothing trains on one.",
        None,
        ge=0,
    )
    max_duplicates: int | None = policy(
        "How many rows may repeat an earlier one exactly, kept columns aside.", None, ge=0
    )
    max_refusals: int | None = policy(
        "How many rows may have an answer that opens with a refusal, apart from rejected and "
        "undesirable ones.",
        None,
        ge=0,
    )
    forbid: OneOrMore[Sensitive] | None = policy(
        "Personal data and secrets that no row may hold. Omitted: nothing trains on `apiKey` or "
        "`cardNumber`, nor on `email` or `phone` in production logs. Only `[]` allows `apiKey`.",
        None,
    )

    @model_validator(mode="after")
    def _can_pass(self) -> Self:
        if self.max_characters and (self.min_characters or 0) > self.max_characters:
            message = "`minCharacters` is above `maxCharacters`, so nothing could pass"
            raise FieldError(message, "swap them", "minCharacters")
        return self


class DatasetSpec(ResourceSpec):
    """Rows to train on or to score, identified by their content whatever the file format."""

    kind = "Dataset"

    source: OneOrMore[Annotated[Place, AfterValidator(_source)]] = content(
        "A file, a glob, `hf://datasets/OWNER/NAME/FILE`, `https://HOST/PATH`, a key in "
        f"{IN_A_BUCKET}, or a list of them. A file that is named twice is read once.",
        (),
    )
    generate: Generate | None = meaning("In place of `source`: a teacher's answers.", None)
    prepare: Prepare | None = meaning(
        "A command that makes the rows, from `source` if there is one. It runs once.", None
    )
    revision: str | None = content(
        "A Hub branch, tag or commit; `main` if omitted. Resolved once, and then pinned.",
        None,
        min_length=1,
    )
    subset: str | None = content(
        "For a bare Hub dataset: one of the `configs` in its card. Omitted: the default one.",
        None,
        min_length=1,
    )
    split: str | None = content(
        "For a bare Hub dataset: one of its splits. Omitted beside `subset`: `train`.",
        None,
        min_length=1,
    )
    format: Format | None = content(
        "Only where the file's extension does not say. `json` covers JSON Lines, `csv` covers TSV.",
        None,
    )
    encoding: Annotated[str, AfterValidator(_encoding)] | None = content(
        "For text with no byte-order mark that is neither UTF-8 nor Windows-1252.", None
    )
    sheet: str | None = content("Only where a workbook has several sheets of rows.", None)
    columns: Columns | None = content("Only where the layout is not recognised.", None)
    prompt_template: OneOrMore[Template] = content(
        "The user's turn from several columns, each written as `{NAME}`. Of a list, a row takes "
        "the first whose columns it has filled in, or else the last. Write `{{` and `}}` for "
        "braces. A list in a cell is written as JSON.",
        (),
    )
    where: dict[str, Condition] = content(
        "Keeps the rows whose every column here has a value, one of a list of values, or one that "
        "meets `min`, `max` and `not`. Case counts, but `TRUE` equals `true` and `4.0` equals `4`. "
        "Bounds are numbers or `yyyy-mm-dd` dates, are inclusive, and leave out empty cells.",
        dict,
    )
    take: Amount | None = content(
        "A stable sample of this many rows, or of a share such as `20%`, after `where`. It keeps "
        "the lowest hashes in their own order, so a larger sample contains every smaller one.",
        None,
    )
    replace: dict[str, Annotated[dict[str, str], Field(min_length=1)]] = content(
        "For a column, what to read in place of each of these values, as in "
        "`{queue: {Billing: billing}}`. It matches whole cells, and comes before `where`.",
        dict,
    )
    drop: OneOrMore[Droppable] = meaning(
        "Rows with such an answer are left out and counted. On labelled answers, `disliked` keeps "
        "the good ones as plain conversations.",
        (),
        unordered=True,
    )
    redact: OneOrMore[Sensitive] = meaning(
        "What to replace with placeholders such as `[EMAIL]`.", (), unordered=True
    )
    keep: OneOrMore[str] = content("Further columns to keep, for slices, rewards and scorers.", ())
    ignore: OneOrMore[str] = policy(
        "Columns and keys of turns that are left out on purpose, and so draw no notice.", ()
    )
    system: str | None = content(
        "A system prompt for every row that has none of its own.", None, min_length=1
    )
    holdout: ShareOrHoldout = meaning(
        "The rows kept back for gates. A bare share goes by a hash of the first user turn.", 0
    )
    pinned: bool | None = policy(
        "Whether other records at the same source are drift, and not a change. Omitted: true if a "
        "source is remote or outside the workspace.",
        None,
    )
    checks: Checks = policy("A failure blocks the plan.", Checks)
    license: str | None = policy(
        "The licence of the data. A Hub dataset's is read from its card if omitted.",
        None,
        min_length=1,
    )

    @property
    def is_pinned(self) -> bool:
        return any(map(is_outside, self.source)) if self.pinned is None else self.pinned

    @property
    def holdout_share(self) -> float:
        return (self.holdout.share or 0) if isinstance(self.holdout, Holdout) else self.holdout

    @property
    def holdout_columns(self) -> dict[tuple[str, ...], str]:
        return self.holdout.columns if isinstance(self.holdout, Holdout) else {}

    @property
    def extra_columns(self) -> list[str]:
        """The columns that are read beside the layout's: those kept, and those that split rows."""
        return sorted({*self.keep, *self.holdout_columns.values()})

    def committed_files(self) -> tuple[str, ...]:
        """Pinned data is accounted for by its pin, in git or not."""
        if self.generate:
            return tuple(dict.fromkeys(each.file for each in self.generate.accept if each.function))
        given = self.prepare.files if self.prepare else ()
        return given if self.is_pinned else (*given, *self._local)

    def raw_files(self) -> tuple[str, ...]:
        cleans = self.prepare or self.redact or self.drop or self.replace or self.where
        return self._local if cleans or self.ignore else ()

    def sent_files(self) -> tuple[str, ...]:
        return *self.committed_files(), *self._local

    @property
    def _local(self) -> tuple[str, ...]:
        return tuple(source for source in self.source if "://" not in source)

    @model_validator(mode="after")
    def _gives_its_command_what_it_has(self) -> Self:
        if self.prepare:
            needed = {"out": "where to write the rows"}
            needed |= {"in": "where the `source` is"} if self.source else {}
            require_placeholders(self.prepare.command, needed, ("checkpoints",), "prepare")
            if not self.source and self.pinned is not None:
                raise FieldError("there is no `source` to pin", "remove `pinned`", "pinned")
        return self

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.source or self.prepare) == bool(self.generate):
            message = "a dataset has a `source`, or else `generate`"
            raise FieldError(message, "give one of them; `prepare` goes with a `source` or alone")
        beside = {"generate", "system", "holdout", "redact", "checks", "license", "lifecycle"}
        for name, field in type(self).model_fields.items() if self.generate else ():
            if name not in beside and getattr(self, name):
                key = field.alias or name
                raise FieldError(
                    f"`{key}` has no effect beside `generate`", "set it on the prompts", key
                )
        for path in self.holdout_columns if self.generate else ():
            message = "a teacher's answers have no columns"
            raise FieldError(message, "give only a `share`", "holdout", *path)
        return self

    @model_validator(mode="after")
    def _drops_what_it_blocks(self) -> Self:
        if "blank" in self.drop and self.checks.max_empty_answers is not None:
            message = "`maxEmptyAnswers` has no effect once blank answers are dropped"
            raise FieldError(message, "remove it", "checks", "maxEmptyAnswers")
        return self

    @model_validator(mode="after")
    def _revision_is_of_something(self) -> Self:
        if self.revision and not any(source.startswith(HUB) for source in self.source):
            raise FieldError("only a Hub dataset has revisions", "remove `revision`", "revision")
        return self

    @model_validator(mode="after")
    def _split_is_of_something(self) -> Self:
        for key in ("subset", "split"):
            if getattr(self, key) and not any(map(is_bare_hub, self.source)):
                remedy = f"remove `{key}`, or let `source` be `{HUB}OWNER/NAME`"
                raise FieldError(f"only a bare Hub dataset has a `{key}`", remedy, key)
        if self.split and "[" in self.split:
            raise FieldError("a split cannot be sliced", "name it alone, and use `take`", "split")
        return self

    @model_validator(mode="after")
    def _columns_make_a_layout(self) -> Self:
        if self.columns is None:
            return self
        named = set(self.columns.named)
        if media := named & {"images", "audio"}:
            if "text" in named:
                raise FieldError(
                    "raw text has no turn to hold media", "name `prompt`", "columns", min(media)
                )
            named -= media
            named |= (
                {"prompt"}
                if "completion" in named and not (self.prompt_template or "messages" in named)
                else set()
            )
            if not named:
                return self
        if self.prompt_template:
            if clash := named & {"prompt", "input", "messages", "text"}:
                message = f"`promptTemplate` takes the place of `columns.{min(clash)}`"
                raise FieldError(message, "keep one", "columns", min(clash))
            named |= set() if named == {"reasoning"} else {"prompt"}
        if not any(needed <= named <= needed | more for needed, more in _LAYOUTS):
            raise FieldError(
                "these columns do not make a layout",
                "name `prompt` and `completion`; `prompt`, `chosen` and `rejected`; `messages`; "
                "or `text` alone",
                "columns",
            )
        return self
