"""Puts the rows to the adapter, its base and the last release, where the store has no score."""

from dataclasses import replace
from pathlib import Path

from soupctl_crds.diagnostics import count
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.gate import baseline, scores, tasks, versions
from soupctl_reconcilers.gate.analysis import analyse, slices
from soupctl_reconcilers.gate.baseline import Gate
from soupctl_reconcilers.gate.lookup import Measurement, setting_of
from soupctl_reconcilers.gate.metrics import METRICS
from soupctl_reconcilers.gate.metrics.metric import Scored, Subject, Task
from soupctl_reconcilers.gate.nodes import execution_of, subject_of
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.inputs.bases import open_base
from soupctl_reconcilers.outputs import WEIGHTS, EnvironmentOutputs, ModelOutputs
from soupctl_reconcilers.outputs.gate import Readings, Score
from soupctl_reconcilers.store.evidence import Evidence


class Evaluation:
    def __init__(self, gate: Gate, context: Context) -> None:
        self.gate, self.context = gate, context
        self.model = gate.input("model", ModelOutputs)
        self.base = open_base(self.model, context)
        self._subjects: dict[str | None, Subject] = {}

    def rehearse(self, due: Measurement) -> None:
        """Fails if the check is bound to. It needs no adapter, and loads no weights."""
        from soupctl_reconcilers.llm.machine import require_usable

        require_usable(host.accelerator())
        task = self._task(due, reread=False)
        if due.baseline and not self._from_another_base(due):
            baseline.checkout(self.gate, due.baseline, self.model.digest, self.context)
        if rehearse := METRICS[due.check.metric].rehearse:
            rehearse(task)

    def measure(self, due: Measurement) -> Readings:
        task, store = self._task(due, reread=True), self.context.store
        adapter = subject_of(self.gate)
        assert adapter is not None
        # Gates that run side by side share the base's score, so only one of them computes it.
        with store.lease(due.key_for(self.model.digest, None), (), self.context.progress):
            base = self._score(due, task, "base", None)
        ours = self._score(
            due, task, "adapter", (adapter.digest, store.checkout(adapter.files)), base
        )
        release = self._from_another_base(due)
        if due.baseline and not release:
            weights = baseline.checkout(self.gate, due.baseline, self.model.digest, self.context)
            release = self._score(due, task, "release", (due.baseline.adapter, weights), base)
        return analyse(due.check, store, ours, base, release)

    def _task(self, due: Measurement, *, reread: bool) -> Task:
        from soupctl_reconcilers.llm.data.encoder import encoder_for

        assert due.pool is not None
        rows = due.pool.choose(self.context, reread=reread).rows
        is_chat = any("messages" in record for _, record in rows)
        markers = encoder_for(self.base).chat.markers if is_chat else Markers()
        task = Task(due.check, rows, self.base, due.file, self.context.progress, markers)
        if due.check.task:
            task = replace(
                task, definition=(self.context.root, tasks.definition(due.check.task, self.context))
            )
        METRICS[due.check.metric].admit(task)
        slices(due.check, (record for _, record in rows))
        return task

    def _from_another_base(self, due: Measurement) -> Score | None:
        """That base is not at hand, so only the score from the release's own gate will do."""
        if due.baseline is None or due.baseline.model == self.model.digest:
            return None
        return next(iter(due.release_scores(self.context)), None)

    def _score(
        self,
        due: Measurement,
        task: Task,
        who: str,
        adapter: tuple[str, Path] | None,
        base: Score | None = None,
    ) -> Score:
        from soupctl_reconcilers.llm.inference.scoring import Scorer

        assert due.pool is not None
        digest, folder = adapter or (None, None)
        store, progress, metric = self.context.store, task.progress, METRICS[due.check.metric]
        model = self.base
        if digest and folder and not (folder / WEIGHTS).exists():
            model, folder = replace(model, folder=folder, digest=digest), None
        scorer = Scorer(model, folder, execution=execution_of(self.gate))
        subject = self._subjects.setdefault(digest, Subject(scorer, progress))
        pin = self.gate.input("environment", EnvironmentOutputs).pins[host.platform_name()]
        key = due.key_for(self.model.digest, digest)
        version = versions.version_for(task)
        for known in () if self.gate.replace else due.stored(key, self.context):
            if setting_of(known) == (pin.digest, subject.scorer.precision, version):
                return known
        rows = due.check.task or count(len(task.rows), "row")
        progress.note(f"{due.check.name}: scoring the {who} on {rows}")
        scored = metric.score(task, subject)
        if metric.above_base:
            scored = _above(scored, Evidence.read(store, base.evidence) if base else None)
        invocation = {
            "device": subject.scorer.device,
            "precision": subject.scorer.precision,
            "metricVersion": version,
            "derivedFrom": [*(data.digest for data in due.pool.scored), *filter(None, [digest])],
        }
        return scores.record(self.context, key, task, scored, pin, invocation)


def _above(scored: Scored, base: Evidence | None) -> Scored:
    """With no `base`, these are the base's own rows."""
    floors = [row["measured"] for row in base.rows] if base else [row.score for row in scored.rows]
    rows = [
        replace(row, score=row.score - floor, shown=row.shown | {"measured": row.score})
        for row, floor in zip(scored.rows, floors, strict=True)
    ]
    return replace(scored, rows=rows)
