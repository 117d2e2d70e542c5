"""Puts the rows to the adapter, its base and the last release, where the store has no score."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.identity import digest_json
from soupctl_reconcilers import migrations
from soupctl_reconcilers.answers import Answers
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.contract.lineage import MERGED
from soupctl_reconcilers.grading.constraints import Constraint
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.kinds.gate import baseline, credit, prompt_search, rivals
from soupctl_reconcilers.kinds.gate.lookup import Measurement, setting_of
from soupctl_reconcilers.kinds.gate.nodes import execution_of, subject_of
from soupctl_reconcilers.kinds.gate.sealed import Gate
from soupctl_reconcilers.outputs import (
    WEIGHTS,
    AdapterOutputs,
    EnvironmentOutputs,
    ModelOutputs,
    Pin,
)
from soupctl_reconcilers.outputs.gate import Readings, Score
from soupctl_reconcilers.records.seen import Seen
from soupctl_reconcilers.releases.layout import WHOLE_GGUF
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.responders.memory import Given, Memory
from soupctl_reconcilers.scoring import first_tokens, harness_tasks, scores
from soupctl_reconcilers.scoring.analysis import analyse, slices
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import Scored, Task
from soupctl_reconcilers.sources import loaded
from soupctl_reconcilers.store.builds import Build
from soupctl_reconcilers.store.evidence import Evidence


class Evaluation:
    def __init__(self, gate: Gate, context: Context) -> None:
        self.gate, self.context = gate, context
        self.model = gate.input("model", ModelOutputs)
        self.base = open_base(self.model, context)
        self._models: dict[str | None, Local] = {}

    def preflight(self, due: Measurement) -> None:
        """Fail if the check is bound to. This needs no adapter, and loads no weights."""
        from soupctl_reconcilers.llm.machine import require_usable

        require_usable(host.accelerator())
        task = self._task(due, reread=False)
        if due.baseline and not self._from_another_base(due):
            baseline.checkout(self.gate, due.baseline, self.model.digest, self.context)
        if preflight := METRICS[due.check.metric].preflight:
            preflight(task)
        if (whole := self.gate.node.inputs.get(MERGED)) and whole.key != MERGED:
            from soupctl_reconcilers.scoring.llama_server import require_program

            require_program()
        if due.constraint and due.is_constrained:
            _require_guidable(task, due.constraint)
        if due.check.rival:
            self._try_the_rival(due, task)

    def measure(self, due: Measurement) -> Readings:
        task, store = self._task(due, reread=True), self.context.store
        adapter = subject_of(self.gate)
        assert adapter is not None
        # Gates that run side by side share these scores, so only one of them computes them.
        with store.lease(due.key_for(self.model.digest, None), (), self.context.progress):
            base = self._score(due, task, "base", None)
            commonest = self._guess(due, task) if due.commonest else None
        ours = self._score(
            due, task, "adapter", (adapter.digest, store.checkout(adapter.files)), base
        )
        release = self._from_another_base(due)
        if due.baseline and not release:
            weights = baseline.checkout(self.gate, due.baseline, self.model.digest, self.context)
            release = self._score(due, task, "release", (due.baseline.adapter, weights), base)
        rival = self._rival(due, task) if due.rival else None
        others = {"base": base, "release": release, "rival": rival, "commonest answer": commonest}
        return analyse(due.check, store, {"adapter": ours, **others})

    def _task(self, due: Measurement, *, reread: bool) -> Task:
        from soupctl_reconcilers.llm.data.encoder import encoder_for

        assert due.pool is not None
        check, context = due.check, self.context
        rows = [] if check.task else due.pool.rows(context, reread=reread)
        is_chat = any("messages" in record for _, record in rows)
        task = Task(
            check,
            rows,
            self.base,
            due.file,
            context.progress,
            encoder_for(self.base).chat.markers if is_chat else Markers(),
            loaded.watch(context),
            harness_tasks.definition(check.task, context) if check.task else None,
            blobs=context.store.path,
        )
        METRICS[check.metric].admit(task)
        slices(check, (record for _, record in rows))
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
        digest, folder = adapter or (None, None)
        metric, pool = METRICS[due.check.metric], due.pool
        model = self._models.setdefault(digest, self._model(due, who, digest, folder))

        def score(task: Task) -> Scored:
            model.memory = self._memory(due, model, digest)
            rows = due.check.task or count(len(task.rows), "row")
            task.progress.note(f"{due.check.name}: scoring the {who} on {rows}")
            scored = metric.score(task, model)
            if who == "adapter":
                scored = replace(scored, header=_for_the_probe(model))
            of_the_base = Evidence.read(self.context.store, base.evidence) if base else None
            if scored.records and pool and of_the_base:
                seen = Seen(record for _, record in pool.training_rows(self.context))
                return credit.as_the_base_where_seen(scored, of_the_base, seen)
            if due.baseline and digest == due.baseline.adapter:
                build = self._build_of_the_baseline(due)
                trained = build.training_data() if build else ()
                scored = credit.marked_where_seen(scored, task, trained, self.context.store)
            return _above(scored, of_the_base) if metric.above_base else scored

        return self._stored_or_new(due, task, digest, model, [*filter(None, [digest])], score)

    def _model(self, due: Measurement, who: str, digest: str | None, folder: Path | None) -> Local:
        """Each adapter is prompted with as much of its tools as it was trained with."""
        base, settings = self.base, (self.context.progress, execution_of(self.gate), due.constraint)
        if who == "adapter":
            base = replace(base, tools=self.gate.input("adapter", AdapterOutputs).tools)
        elif who == "release" and (build := self._build_of_the_baseline(due)):
            base = replace(base, tools=build.adapter.tools)
        if not (digest and folder) or (folder / WEIGHTS).exists():
            return Local(base, folder, *settings)
        if (folder / WHOLE_GGUF).exists():
            from soupctl_reconcilers.scoring.llama_server import GgufModel

            return GgufModel(base, None, *settings, file=folder / WHOLE_GGUF)
        return Local(replace(base, folder=folder, digest=digest), None, *settings)

    def _memory(self, due: Measurement, model: Local, adapter: str | None) -> Memory:
        """Answers are told apart by all that could change one. Each dataset has its own."""
        from soupctl_reconcilers.llm.code import code_digest

        if self.gate.replace or type(model) is not Local:
            return model.memory
        assert due.pool is not None
        who = self.model.digest, adapter, model.base.tools and model.base.tools.plain()
        code = code_digest(), migrations.METRIC_VERSION
        how = self._pin.digest, code, model.scorer.device, model.scorer.precision
        rows = due.check.dataset or list(self.gate.roles("holdout"))
        # In a schema, the order of the keys counts.
        key = digest_json([*who, *how, json.dumps(model.constraint), rows])
        sources = [*(data.digest for data in due.pool.scored), *filter(None, [adapter])]
        return Answers(Given, key, self.context, sources)

    def _build_of_the_baseline(self, due: Measurement) -> Build | None:
        versions, baseline = Versions(self.context.store), due.baseline
        seal = versions.stored(baseline.release, baseline.version) if baseline else None
        return versions.build_of(seal) if seal else None

    def _try_the_rival(self, due: Measurement, task: Task) -> None:
        """Ask an endpoint one row. Its answer is kept, so that this costs nothing."""
        assert due.pool is not None
        rival = rivals.Prompted.of(self.gate, due.pool, self.context)
        if ready := prompt_search.found(rival, task):
            rival = ready
        else:
            rival, task = prompt_search.first_requests(rival, task)
        if not rival.rival.url:
            return rival.require_room(task)
        unasked = (row for row in task.rows if rival.unasked(replace(task, rows=[row])))
        first = replace(task, rows=list(islice(unasked, 1)))
        rival.answers(list(METRICS[due.check.metric].questions(first)), 0)
        return None

    def _rival(self, due: Measurement, task: Task) -> Score:
        pool, spec, store = due.pool, due.check.rival, self.context.store
        assert pool is not None
        assert spec is not None
        # Gates that run side by side take turns with a rival, so that only one pays for a row.
        with store.lease(rivals.answers_key(self.gate, spec), (), self.context.progress):
            for known in () if self.gate.replace else due.stored(due.rival_key, self.context):
                return known
            task = replace(task, loads=loaded.watch(self.context))
            plain = rivals.Prompted.of(self.gate, pool, self.context)
            rival = prompt_search.found(plain, task) or prompt_search.search(plain, task)
            further: dict[str, Any] = {"answers": rival.kept.key}
            scored = rival.score(task)
            trained = rivals.trained_on(self.gate, spec, store)
            scored = credit.marked_where_seen(scored, task, trained, store)
            if requests := rival.requests():
                further |= {
                    "requests": requests.plain(),
                    "device": "endpoint",
                    "precision": "unknown",
                }
            return self._record(
                due, due.rival_key, task, scored, rivals.sources(self.gate, pool), further
            )

    def _guess(self, due: Measurement, task: Task) -> Score:
        """Score always giving the commonest answer, which takes no model."""
        pool, guess = due.pool, METRICS[due.check.metric].guess
        assert pool is not None
        assert guess is not None

        def score(task: Task) -> Scored:
            return Scored(guess(task, list(pool.answers(self.context))))

        trained = [data.digest for data in (*pool.trained, *pool.declared)]
        return self._stored_or_new(due, task, due.commonest, self._models[None], trained, score)

    def _stored_or_new(
        self,
        due: Measurement,
        task: Task,
        who: str | None,
        model: Local,
        sources: list[str],
        score: Callable[[Task], Scored],
    ) -> Score:
        key, precision = due.key_for(self.model.digest, who), model.scorer.precision
        for known in () if self.gate.replace else due.stored(key, self.context):
            is_alike = setting_of(known) == (self._pin.digest, precision)
            if is_alike and migrations.version_of(known) >= migrations.oldest_usable(task):
                return known
        task = replace(task, loads=loaded.watch(self.context))
        scored, further = score(task), {} if type(model) is Local else {"device": "llama.cpp"}
        if isinstance(model.memory, Answers) and not (who and who == due.commonest):
            further["answers"] = model.memory.key
        return self._record(due, key, task, scored, sources, further)

    def _record(
        self,
        due: Measurement,
        key: str,
        task: Task,
        scored: Scored,
        sources: list[str],
        further: dict[str, Any],
    ) -> Score:
        assert due.pool is not None
        scorer = self._models[None].scorer
        invocation = {
            "device": scorer.device,
            "precision": scorer.precision,
            "metricVersion": migrations.METRIC_VERSION,
            "derivedFrom": list(dict.fromkeys([*(d.digest for d in due.pool.scored), *sources])),
        }
        return scores.record(self.context, key, task, scored, self._pin, invocation | further)

    @property
    def _pin(self) -> Pin:
        return self.gate.input("environment", EnvironmentOutputs).pins[host.platform_name()]


def _require_guidable(task: Task, constraint: Constraint) -> None:
    from soupctl_reconcilers.llm.data.encoder import encode_rows, encoder_for
    from soupctl_reconcilers.llm.inference.guide import Guide, require_plain

    rows, encoder = list(METRICS[task.check.metric].questions(task)), encoder_for(task.model)
    require_plain([row for _, row in rows], [each for _, each in encode_rows(rows, encoder.prompt)])
    Guide(constraint, encoder)


def _for_the_probe(model: Local) -> dict[str, Any]:
    from soupctl_reconcilers.llm.data.encoder import encoder_for
    from soupctl_reconcilers.llm.data.template import UnusableRowError

    has_template = model.base.chat_template or encoder_for(model.base).tokenizer.chat_template
    prompts = first_tokens.prompts(as_chat=bool(has_template))
    with suppress(UnusableRowError, SoupError):  # A template may demand more than a user's turn.
        return {first_tokens.KEY: model.first_tokens(prompts, first_tokens.LIKELIEST)}
    return {}


def _above(scored: Scored, base: Evidence | None) -> Scored:
    """With no `base`, the rows are the base's own."""
    floors = [row["measured"] for row in base.rows] if base else [row.score for row in scored.rows]
    rows = [
        replace(row, score=row.score - floor, shown=row.shown | {"measured": row.score})
        for row, floor in zip(scored.rows, floors, strict=True)
    ]
    return replace(scored, rows=rows)
