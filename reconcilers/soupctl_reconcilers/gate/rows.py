"""The rows that a check scores: never one whose prompt the adapter was trained on."""

from dataclasses import dataclass

from soupctl_crds.identity import digest_json
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.outputs import DatasetOutputs, Sample
from soupctl_reconcilers.records.sample import Choice, choose
from soupctl_reconcilers.records.snapshot import read_rows


@dataclass(frozen=True)
class Pool:
    trained: DatasetOutputs
    other: DatasetOutputs | None
    """A dataset that is scored whole, in place of the holdout of `trained`."""
    max_rows: int | None

    @property
    def scored(self) -> DatasetOutputs:
        return self.other or self.trained

    @property
    def key(self) -> str:
        other = self.other.digest if self.other else None
        return digest_json([self.trained.digest, self.trained.holdout_share, other, self.max_rows])

    def choose(self, context: Context, *, reread: bool = False) -> Choice:
        scored = context.store.path(self.scored.digest, reread=reread)
        trained = context.store.path(self.trained.digest, reread=reread)
        share = self.trained.holdout_share
        return choose(
            read_rows(scored, "all" if self.other else "holdout", share),
            read_rows(trained, "train", share),
            self.max_rows,
        )

    def sample(self, context: Context) -> Sample:
        def compute() -> dict[str, object]:
            choice = self.choose(context)
            rows, overlap = len(choice.rows), len(choice.overlapping)
            return Sample(
                chosen_from=self.key, digest=choice.digest, rows=rows, overlap=overlap
            ).plain()

        return Sample.model_validate(context.cache.memo("sample", self.key, compute=compute))
