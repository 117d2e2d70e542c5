"""The rows that a check scores: never one whose prompt the adapter was trained on."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import Literal

from soupctl_crds.identity import digest_json
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.outputs import DatasetOutputs, Sample
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.sample import Choice, choose, tally_all
from soupctl_reconcilers.records.snapshot import read_rows

Split = Literal["train", "holdout", "all"]


@dataclass(frozen=True)
class Pool:
    scored: list[DatasetOutputs]
    split: Split
    trained: list[DatasetOutputs]
    max_rows: int | None

    @property
    def key(self) -> str:
        scored = [[dataset.digest, dataset.holdout_share] for dataset in self.scored]
        trained = sorted(dataset.train.digest for dataset in self.trained)
        return digest_json([scored, self.split, trained, self.max_rows])

    def choose(self, context: Context, *, reread: bool = False) -> Choice:
        return choose(*self._rows(context, reread=reread), self.max_rows)

    def _rows(self, context: Context, *, reread: bool) -> tuple[Iterator[Row], Iterator[Row]]:
        def rows(datasets: list[DatasetOutputs], split: Split) -> Iterator[Row]:
            paths = [context.store.path(dataset.digest, reread=reread) for dataset in datasets]
            each = map(read_rows, paths, repeat(split), (d.holdout_share for d in datasets))
            yield from heapq.merge(*each, key=itemgetter(0))

        return rows(self.scored, self.split), rows(self.trained, "train")

    def sample(self, context: Context) -> Sample:
        def compute() -> dict[str, object]:
            if self.max_rows is None:
                tally, overlap = tally_all(*self._rows(context, reread=False))
                return {
                    "chosenFrom": self.key,
                    "digest": tally.digest,
                    "rows": tally.rows,
                    "overlap": overlap,
                }
            choice = self.choose(context)
            counts = {"rows": len(choice.rows), "overlap": len(choice.overlapping)}
            return {"chosenFrom": self.key, "digest": choice.digest, **counts}

        return Sample.model_validate(context.cache.memo("sample", self.key, compute=compute))
