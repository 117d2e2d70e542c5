"""What each method learns from a row, as token ids."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from soupctl_crds.diagnostics import Diagnostic, FieldPath, SoupError
from soupctl_crds.training import Train
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.chat import UnusableRowError
from soupctl_reconcilers.llm.footprint import Lengths
from soupctl_reconcilers.llm.loading import context_length
from soupctl_reconcilers.llm.sequence import Example, Tokens, distinct_tokens, shared_length
from soupctl_reconcilers.llm.tokens import encode_rows, encoder_for, name_rows
from soupctl_reconcilers.records.record import Record, Row


@dataclass(frozen=True, slots=True)
class Lesson:
    good: Example = ()
    """What to make likelier. For `grpo`, the prompt alone."""
    bad: Example = ()
    record: Record | None = None
    """For rewards to read."""

    @property
    def sequences(self) -> Example:
        return self.good + self.bad


class Course:
    """Turns the rows of one run into lessons."""

    def __init__(self, base: Base, spec: Train) -> None:
        self._base, self.spec = base, spec
        self.encoder = encoder_for(base)

    @cached_property
    def limit(self) -> int:
        """The most tokens in any sequence."""
        return min(self.spec.max_length, context_length(self._base))

    def lesson(self, record: Record) -> Lesson:
        encoder, method = self.encoder, self.spec.method
        if method == "pretrain" and "text" in record:
            return Lesson(encoder.passages(record["text"], self.limit))
        if method in ("dpo", "orpo", "kto") and "chosen" in record:
            chosen, rejected = record["chosen"], record["rejected"]
            return Lesson(encoder.reply(record, chosen), encoder.reply(record, rejected))
        if method == "kto" and "label" in record:
            turns = record["messages"]
            last = max(i for i, turn in enumerate(turns) if turn["role"] == "assistant")
            answer = encoder.reply(record | {"messages": turns[:last]}, turns[last:])
            return Lesson(good=answer) if record["label"] else Lesson(bad=answer)
        if method == "grpo":
            ids = encoder.question(record).prompt
            return Lesson((Tokens(ids, np.zeros(len(ids), np.bool_)),), record=record)
        if method == "sft":
            return Lesson(encoder.answers(record))
        raise UnusableRowError(
            f"`{method}` cannot learn from such a row", "choose another `method`"
        )

    def to_train_on(self, rows: Iterable[Row], index: int) -> tuple[list[Lesson], int]:
        """The lessons of one dataset, and the number of rows that were dropped."""
        field: FieldPath = ("spec", "train", "dataset", index)
        try:
            encoded = encode_rows(rows, self.lesson, field)
            if not encoded:
                remedy = "add rows, or lower the `holdout`"
                raise SoupError("there are no rows to train on", remedy, field=field)
            kept = self._that_fit(encoded)
        except SoupError as error:
            raise SoupError.of(self._named(each, index) for each in error.diagnostics) from None
        return kept, len(encoded) - len(kept)

    def to_validate_on(self, rows: Iterable[Row]) -> list[Lesson]:
        """Unusable rows are left out: whether an adapter trains must not depend on its holdout."""
        lessons = []
        for _, record in rows:
            with suppress(UnusableRowError):
                lessons.append(self.lesson(record))
        return [lesson for lesson in lessons if self._length(lesson) <= self.limit]

    def longest(self, lessons: Sequence[Lesson]) -> int:
        """Of all that the model will see. `kto` also puts answers after other rows' prompts."""
        longest = max(map(self._length, lessons))
        return min(self.limit, 2 * longest) if self.spec.method == "kto" else longest

    def lengths(self, lessons: Sequence[Lesson]) -> Lengths:
        units = [unit for lesson in lessons for unit in self._units(lesson)]
        room = self._room()
        sizes = np.array([distinct_tokens([s.ids for s in unit]) + room for unit in units])
        first = units[0][0]
        shared = min(shared_length(first.ids, s.ids) for unit in units for s in unit)
        return Lengths(
            count=len(units),
            shortest=int(sizes.min()),
            mean=float(sizes.mean()),
            longest=int(sizes.max()),
            most_trained=max(sum(int(s.trained.sum()) for s in unit) for unit in units) + room,
            shared=shared,
            shared_trained=int(first.trained[:shared].sum()),
            per_row=len(units) / len(lessons),
            most_per_row=max(len(self._units(lesson)) for lesson in lessons),
        )

    def _units(self, lesson: Lesson) -> list[Example]:
        """The sequences that must go through the model together."""
        if self.spec.method in ("dpo", "orpo", "kto"):
            return [lesson.sequences]
        return [(sequence,) for sequence in lesson.sequences]

    def _room(self) -> int:
        return self.spec.max_new_tokens if self.spec.method == "grpo" else 0

    def _length(self, lesson: Lesson) -> int:
        return max(map(len, lesson.sequences)) + self._room()

    def _that_fit(self, encoded: list[tuple[int, Lesson]]) -> list[Lesson]:
        limit, spec = self.limit, self.spec
        kept = [lesson for _, lesson in encoded if self._length(lesson) <= limit]
        if len(kept) == len(encoded) or (kept and spec.overflow == "drop"):
            return kept
        over = [number for number, lesson in encoded if self._length(lesson) > limit]
        longest = max(self._length(lesson) for _, lesson in encoded)
        bound = "`maxLength`" if limit == spec.max_length else "the model's context"
        can_be_raised = longest <= context_length(self._base)
        remedy = f"raise `maxLength` to {longest}" if can_be_raised else "shorten them"
        counting = " with `maxNewTokens`" if self._room() else ""
        raise SoupError(
            f"{name_rows(over)}: up to {longest:,} tokens{counting}, over {bound} of {limit:,}",
            remedy + (", or set `overflow: drop` to leave them out" if kept else ""),
            field=("spec", "train", "maxLength"),
        )

    def _named(self, found: Diagnostic, index: int) -> Diagnostic:
        if len(self.spec.dataset) == 1:
            return found
        return replace(found, message=f"dataset/{self.spec.dataset[index].name}, {found.message}")
