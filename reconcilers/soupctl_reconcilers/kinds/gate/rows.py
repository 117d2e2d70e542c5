"""The rows that a check scores: never one that the adapter has seen."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, Self

from soupctl_crds.diagnostics import SoupError, count, some
from soupctl_crds.gate import Check
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_reconcilers import migrations
from soupctl_reconcilers.contract import AnyResource, Context
from soupctl_reconcilers.grading.turns import is_trained
from soupctl_reconcilers.outputs import AdapterOutputs, Data, DatasetOutputs, Sample
from soupctl_reconcilers.records import sample
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.prompts import turns_of
from soupctl_reconcilers.records.record import Message, Row
from soupctl_reconcilers.records.snapshot import Side, Tally, read_rows
from soupctl_reconcilers.scoring.analysis import FEWEST_HELD_OUT
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.store.store import Store

_LANDMARKS = 4


class Part(NamedTuple):
    """One side of a dataset."""

    dataset: DatasetOutputs
    side: Side

    @property
    def key(self) -> list[Any]:
        return [self.dataset.digest, self.dataset.holdout_share, self.side]


class Survey(Data):
    sample: Sample
    unseen: int
    usable: int
    """What the metric makes of the unseen rows, before `maxRows`."""
    has_a_stock_answer: bool
    """One answer for every row could score something."""


@dataclass(frozen=True)
class Pool:
    check: Check
    scored: list[DatasetOutputs]
    side: Side
    trained: list[DatasetOutputs]
    declared: list[DatasetOutputs]
    """The workspace's datasets that an import says it was trained on."""
    attested: list[DatasetOutputs]
    """Those that an import's provenance names, whose rows need not be here."""
    is_for_a_sealed_version: bool = False
    """Nothing will be signed on these rows, so a rollback needs no more than the version had."""

    @classmethod
    def of(cls, gate: AnyResource, check: Check, store: Store) -> Self | None:
        """Return None while any of the datasets or imports is unknown."""
        scored = [f"dataset/{check.dataset}"] if check.dataset else gate.roles("holdout")
        lineage = (
            role for kind in ("trained", "declared", "imported") for role in gate.roles(kind)
        )
        if not all(gate.upstream[role].outputs for role in (*scored, *lineage)):
            return None
        trained, declared = (
            list(gate.inputs(group, DatasetOutputs).values()) for group in ("trained", "declared")
        )
        if check.scores_training_rows:
            return cls(check, trained, "train", [], [], [])
        datasets = [] if check.task else [gate.input(role, DatasetOutputs) for role in scored]
        if any(data.layout == "prompts" for data in datasets):
            raise SoupError(f"dataset/{check.dataset} has no answers", "score on one that has")
        scored_files = {digest for data in datasets for digest in data.files.values()}
        for role in gate.roles("commanded"):
            given = (made := gate.known(role, AdapterOutputs)) and made.loaded
            if leaks := [name for name, digest in (given or {}).items() if digest in scored_files]:
                who = f"the command of {gate.upstream[role].address}"
                message = f"{who} was given {some(leaks)}, which this check scores"
                raise SoupError(message, "take it out of `train.files`")
        side: Side = check.split if check.dataset else "holdout"
        return cls(check, datasets, side, trained, declared, list(_attested(gate, store)))

    @property
    def key(self) -> str:
        """A digest of what the manifests say of the choice. Locks hold it."""
        scored = [[dataset.digest, dataset.holdout_share] for dataset in self.scored]
        trained = sorted(dataset.train.digest for dataset in (*self.trained, *self.declared))
        return digest_json([scored, self.side, trained, self.check.max_rows])

    @property
    def training_digests(self) -> list[str]:
        return sorted(data.train.digest for data in (*self.trained, *self.declared, *self.attested))

    def survey(self, context: Context) -> Survey:
        """Count and hash the rows, in one pass for each choice. Raise if too few of them count."""

        def compute() -> dict[str, Any]:
            tally, seen, passing = Tally(), list[int](), Counter[str]()
            for _, record in self._chosen(context, seen, passing, reread=False):
                tally.add([encode(record)])
            found = Sample(
                chosen_from=self.key, digest=tally.digest, rows=tally.rows, overlap=len(seen)
            )
            metric, answers = METRICS[self.check.metric], self.answers(context)
            gists = Counter(hash(metric.gist(each)) for each in answers) if metric.guess else {}
            return Survey(
                sample=found,
                unseen=passing["unseen"],
                usable=passing["usable"],
                has_a_stock_answer=max(gists.values(), default=0) + metric.gives_partial_credit > 1,
            ).plain()

        check, seen = self.check, [part.key for part in self._seen(context.store)]
        key = "survey", self.key, seen, check.metric, check.words
        found = Survey.model_validate(context.cache.memo(*key, compute=compute))
        self._require_enough(found)
        return found

    def landmarks(self, context: Context) -> list[str]:
        """Return keys of the lowest prompts, which outlast another order and a few more rows."""

        def compute() -> list[str]:
            rows = _read(parts, context.store, reread=False)
            lowest = heapq.nsmallest(_LANDMARKS, {sample.by_prompt(row)[0] for row in rows})
            return list(map(digest_bytes, lowest))

        if self.check.task:
            return [digest_json(self.check.task)]
        parts = [Part(data, self.side) for data in self.scored]
        return context.cache.memo("landmarks", [part.key for part in parts], compute=compute)

    def rows(self, context: Context, *, reread: bool = False) -> list[Row]:
        return list(self._chosen(context, [], Counter(), reread=reread))

    def training_rows(self, context: Context, *, reread: bool = False) -> Iterator[Row]:
        return _read(self._seen(context.store), context.store, reread=reread)

    def answers(self, context: Context) -> Iterator[Message]:
        """Yield the answers that were trained on or, if none is known, those that are expected."""
        parts = self._seen(context.store) or [Part(data, self.side) for data in self.scored]
        for _, record in _read(parts, context.store, reread=False):
            if record.get("label", True):
                yield from list(filter(is_trained, turns_of(record)))[-1:]

    def _chosen(
        self, context: Context, seen: list[int], passing: Counter[str], *, reread: bool
    ) -> Iterable[Row]:
        def counted(stage: str, rows: Iterable[Row]) -> Iterator[Row]:
            for row in rows:
                passing[stage] += 1
                yield row

        scored = _read(
            [Part(each, self.side) for each in self.scored], context.store, reread=reread
        )
        unseen = sample.unseen(scored, self.training_rows(context, reread=reread), seen)
        usable = METRICS[self.check.metric].narrow(self.check, counted("unseen", unseen))
        return sample.sample(counted("usable", usable), self.check.max_rows)

    def _seen(self, store: Store) -> list[Part]:
        own = [Part(dataset, "train") for dataset in (*self.trained, *self.declared)]
        return own + [part for data in self.attested for part in self._standing_for(data, store)]

    def _standing_for(self, attested: DatasetOutputs, store: Store) -> Iterator[Part]:
        """Yield the rows here that an import's attested dataset had in training."""
        if store.is_at_hand(attested.digest):
            yield Part(attested, "train")
            return
        files = set(attested.files.values())
        for data in self.scored:
            if data.train.digest == attested.train.digest:
                yield Part(data, "train")
            elif data.train.digest == attested.digest or files.intersection(data.files.values()):
                # The same file, read otherwise. A bare share splits it as it did for them.
                share = 0 if attested.holdout_marked else attested.holdout_share
                as_theirs = {"holdout_share": share, "holdout_marked": None}
                yield Part(data.model_copy(update=as_theirs), "train")
            elif attested.train.digest in (data.digest, data.holdout.digest):
                yield Part(data, "all" if data.digest == attested.train.digest else "holdout")

    def _require_enough(self, found: Survey) -> None:
        check, seen = self.check, found.sample.overlap
        if self.is_for_a_sealed_version and found.usable:
            return
        if seen > found.unseen:
            has_holdout = self.side == "all" and any(data.holdout.rows for data in self.scored)
            raise SoupError(
                f"check `{check.name}` is left with {found.unseen:,} of {seen + found.unseen:,} "
                "rows: the adapter has seen the others, or near copies of them",
                "set `split: holdout` to score only that dataset's holdout"
                if has_holdout
                else "keep copies together with `holdout: {share: ...}`, or name a `dataset` with "
                "other prompts",
            )
        if check.scores_training_rows and not found.usable:
            raise SoupError(
                f"no trained answer has {check.words:,} words, so the check could find nothing",
                "lower `words`, or remove the check",
            )
        if found.usable < (fewest := FEWEST_HELD_OUT if self.side == "holdout" else 1):
            size = count(found.usable, "row" if found.usable == found.unseen else "pair")
            raise SoupError(
                f"check `{check.name}` has {size} to score, and needs {fewest}",
                "add rows, raise the dataset's `holdout`, or name a `dataset` of chosen cases",
            )


def _attested(gate: AnyResource, store: Store) -> Iterator[DatasetOutputs]:
    for role in gate.roles("imported"):
        imported, record = gate.input(role, AdapterOutputs), gate.upstream[role].build
        yield from migrations.attested_data(imported, record, store)


def _read(parts: Sequence[Part], store: Store, *, reread: bool) -> Iterator[Row]:
    each = [read_rows(store.path(data.digest, reread=reread), data, side) for data, side in parts]
    yield from heapq.merge(*each, key=itemgetter(0))
