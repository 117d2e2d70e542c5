"""Turns the rows of one run into examples, and holds them to its limit on length."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from soupctl_crds.diagnostics import Diagnostic, FieldPath, SoupError
from soupctl_crds.training import Train
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.data.encoder import encode_rows, encoder_for, name_rows
from soupctl_reconcilers.llm.data.sequence import (
    Example,
    Sequences,
    distinct_tokens,
    shared_length,
    trained_tokens,
)
from soupctl_reconcilers.llm.data.template import UnusableRowError
from soupctl_reconcilers.llm.media.items import ITEMS, items_in
from soupctl_reconcilers.llm.memory.footprint import Lengths
from soupctl_reconcilers.llm.methods import METHODS
from soupctl_reconcilers.llm.model.loading import context_length
from soupctl_reconcilers.llm.train.objective import objective_of
from soupctl_reconcilers.records.record import Record, Row


class Preprocessor:
    def __init__(self, base: Base, spec: Train) -> None:
        self._base, self.spec = base, spec
        self.encoder = encoder_for(base)
        self.objective, self._traits = objective_of(spec.method), METHODS[spec.method]

    @cached_property
    def limit(self) -> int:
        """The most tokens in any sequence."""
        return min(self.spec.max_length, context_length(self._base))

    @property
    def notices(self) -> set[str]:
        """About how the chat template rendered the rows so far."""
        return self.encoder.chat.notices if "text" not in self._traits.layouts else set()

    def example(self, record: Record) -> Example:
        return self.objective.encode(record, self.encoder, self.limit)

    def to_train_on(self, rows: Iterable[Row], index: int) -> tuple[list[Example], int]:
        """The examples of one dataset, and the number of rows that were dropped."""
        field: FieldPath = ("spec", "train", "dataset", index)
        try:
            encoded = encode_rows(rows, self.example, field)
            if not encoded:
                remedy = "add rows, or lower the `holdout`"
                raise SoupError("there are no rows to train on", remedy, field=field)
            kept = self._that_fit(encoded)
        except SoupError as error:
            raise SoupError.of(self._named(each, index) for each in error.diagnostics) from None
        return kept, len(encoded) - len(kept)

    def to_validate_on(self, rows: Iterable[Row]) -> list[Example]:
        """Unusable rows are left out: whether an adapter trains must not depend on its holdout."""
        examples = []
        for _, record in rows:
            with suppress(UnusableRowError):
                examples.append(self.example(record))
        return [example for example in examples if self._length(example) <= self.limit]

    def longest(self, examples: Sequence[Example]) -> int:
        """Of all that the model will see."""
        return min(self.limit, self.objective.stretch * max(map(self._length, examples)))

    def lengths(self, examples: Sequence[Example]) -> Lengths:
        units = [unit for example in examples for unit in self._units(example)]
        room = self._room()
        sizes = np.array([distinct_tokens([s.ids for s in unit]) + room for unit in units])
        first = units[0][0]
        shared = min(shared_length(first.ids, s.ids) for unit in units for s in unit)
        media = (item for unit in units for item in items_in(unit[0].ids)) if ITEMS else ()
        return Lengths(
            count=len(units),
            shortest=int(sizes.min()),
            mean=float(sizes.mean()),
            longest=int(sizes.max()),
            most_trained=max(map(trained_tokens, units)) + room,
            shared=shared,
            shared_trained=int(first.trained[:shared].sum()),
            per_row=len(units) / len(examples),
            most_per_row=max(len(self._units(example)) for example in examples),
            largest_medium=max((item.values for item in media), default=0),
        )

    def _units(self, example: Example) -> list[Sequences]:
        """The sequences that must go through the model together."""
        if self._traits.paired:
            return [example.sequences]
        return [(sequence,) for sequence in example.sequences]

    def _room(self) -> int:
        return self.spec.max_new_tokens if self._traits.samples else 0

    def _length(self, example: Example) -> int:
        return max(map(len, example.sequences)) + self._room()

    def _that_fit(self, encoded: list[tuple[int, Example]]) -> list[Example]:
        limit, spec = self.limit, self.spec
        kept = [example for _, example in encoded if self._length(example) <= limit]
        if len(kept) == len(encoded) or (kept and spec.overflow == "drop"):
            return kept
        over = [number for number, example in encoded if self._length(example) > limit]
        longest = max(self._length(example) for _, example in encoded)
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
