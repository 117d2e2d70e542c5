"""An adapter that is trained."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_json, identity
from soupctl_crds.refusals import Code
from soupctl_crds.training import Lora
from soupctl_reconcilers.contract import Built, Context, Finding, Proposal, Work
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.formats import limits
from soupctl_reconcilers.grading.workspace_files import Loads
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.kinds.adapter.details import details_of
from soupctl_reconcilers.kinds.adapter.facts import Facts, reward_facts, shortcuts_of
from soupctl_reconcilers.kinds.adapter.inputs import (
    base_of,
    datasets_of,
    parent_of,
    require_a_row_for_each_process,
    require_encoders,
    require_rows,
    rows_of,
    train_of,
    validation_rows,
)
from soupctl_reconcilers.kinds.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.llm.rounds import WHOLE, Round
from soupctl_reconcilers.outputs import (
    CONFIG,
    WEIGHTS,
    AdapterOutputs,
    DatasetOutputs,
    EnvironmentOutputs,
    ModelOutputs,
)
from soupctl_reconcilers.outputs.adapter import Stop
from soupctl_reconcilers.sources import loaded

if TYPE_CHECKING:
    from soupctl_reconcilers.kinds.adapter.estimates import Estimator
    from soupctl_reconcilers.llm.train.run import TrainingData


@dataclass(frozen=True)
class Training(Recipe[Facts]):
    upto: Round = WHOLE

    def resolve(self, resource: Adapter, context: Context) -> Facts:
        require_a_row_for_each_process(resource)
        facts = reward_facts(resource, context) if train_of(resource).rewards else Facts()
        if datasets_of(resource):
            require_rows(resource)
            require_encoders(resource, context)
        if facts.sources:
            revision = loaded.revision(resource, self.identify(resource, facts), context)
            facts = replace(facts, digests={**facts.digests, **revision})
        return facts

    def identify(self, resource: Adapter, facts: Facts) -> Mapping[str, str | None]:
        spec, model = train_of(resource), resource.known("model", ModelOutputs)
        inputs = {"model": model.digest if model else None}
        for role in spec.datasets:
            dataset = resource.known(role, DatasetOutputs)
            inputs[role] = dataset.train.digest if dataset else None
        if any(portion.weight != 1 for portion in spec.dataset):
            inputs["weights"] = digest_json([portion.weight for portion in spec.dataset])
        if spec.parent:
            parent = parent_of(resource)
            inputs["from"] = parent.digest if parent else None
        return {**inputs, **facts.digests}

    def observe(self, resource: Adapter, facts: Facts) -> tuple[Finding, ...]:
        return facts.findings

    def propose(self, resource: Adapter, facts: Facts) -> Proposal:
        processes = resource.spec.execution.processes
        flaws = tuple(
            f"{resource.node.inputs[role]} has {flaw}"
            for role in train_of(resource).datasets
            if (dataset := resource.known(role, DatasetOutputs))
            for flaw in dataset.flaws or ()
        )
        needs, refusals = tuple(resource.upstream), Code.BAD_DATA.because(*flaws)
        return Proposal(Work.TRAIN, needs=needs, refusals=refusals, processes=processes)

    def estimate(self, resource: Adapter, proposal: Proposal, context: Context) -> Proposal:
        if not datasets_of(resource):
            return proposal
        estimate = _estimator(resource, context).estimate(self.upto)
        return replace(
            proposal, summary=estimate.summary, estimate=estimate.figures, notices=estimate.notices
        )

    def preflight(self, resource: Adapter, facts: Facts, context: Context) -> None:
        from soupctl_reconcilers.llm.machine import require_usable
        from soupctl_reconcilers.llm.train.run import fitted, preflight

        require_usable(host.accelerator())
        if not datasets_of(resource):
            return  # A teacher is still to write its rows.
        spec = train_of(resource)
        training_data = _training_data(resource, facts, loaded.watch(context), context)
        base = base_of(resource, context)
        found = preflight(base, training_data, spec, resource.spec.execution)
        parent = parent_of(resource)
        exists = parent and all(map(context.store.has, parent.files.values()))
        folder = context.store.checkout(parent.files) if parent and exists else None
        _estimator(resource, context).note_lengths(found)
        fitted(base, spec, resource.spec.execution, found.lengths, folder)

    def build(self, resource: Adapter, facts: Facts, context: Context) -> Built:
        from soupctl_reconcilers.kinds.adapter.resuming import open_checkpoints
        from soupctl_reconcilers.llm.train.run import train

        spec, model = train_of(resource), resource.input("model", ModelOutputs)
        pinned = resource.input("environment", EnvironmentOutputs).pins.get(host.platform_name())
        packages = {*(pinned.packages if pinned else host.STACK)}
        pin = host.installed(packages | {"bitsandbytes"} if spec.needs_bitsandbytes else packages)
        inputs = {role: str(digest) for role, digest in self.identify(resource, facts).items()}
        own = identity(resource.spec, inputs)
        parent, loads = parent_of(resource), loaded.watch(context)
        training_data = replace(
            _training_data(resource, facts, loads, context),
            holdout=validation_rows(resource, context),
            parent=context.store.checkout(parent.files) if parent else None,
        )
        lazy = shortcuts_of(resource, facts, context) if spec.rewards else []
        for words in lazy:
            context.progress.note(words)
        run = digest_json([own, pin.digest, *loads.files.values()])
        checkpoints = open_checkpoints(run, [own, *inputs.values()], context)
        with context.cache.scratch() as folder:
            folder.mkdir()
            trained = train(
                base := base_of(resource, context),
                training_data,
                spec,
                resource.spec.execution,
                output=folder,
                checkpoints=checkpoints,
                base_name=model.public_name,
                base_revision=model.commit,
                progress=context.progress,
                upto=self.upto,
            )
            config = json.loads((folder / CONFIG).read_bytes())
            files = {name: context.store.put_file(folder / name) for name in (CONFIG, WEIGHTS)}
        _estimator(resource, context).note_rate(trained)
        validated = dict(trained.validation_curve).get(trained.kept_step)
        outputs = AdapterOutputs(
            digest=digest_json(files),
            files=files,
            rank=parent.rank if parent else spec.lora.rank,
            variant=parent.variant if parent else _variant(spec.lora, config),
            loaded=loads.files or None,
            tools=base.tools,
            steps=trained.steps,
            rows=trained.rows,
            dropped_rows=trained.dropped,
            loss=round(trained.final_loss, 6),
            validation_loss=None if validated is None else round(validated, 6),
            best_step=trained.best_step,
        )
        if parent:
            outputs = outputs.model_copy(update=_inherited(parent, config))
        if trained.stopped_of:
            stop = Stop(round=self.upto.number, of_steps=trained.stopped_of, checkpoint=run)
            outputs = outputs.model_copy(update={"stop": stop})
        details = {"environment": pin.plain(), **details_of(trained), "shortcuts": lazy or None}
        return Built(outputs, details, None if outputs.stop else checkpoints.folder)

    def tokens(self, resource: Adapter, context: Context, rows: int) -> list[dict[str, Any]]:
        """The first training rows as the model sees them, in pieces that are trained or not."""
        require_extra("train", "running a model")
        from soupctl_reconcilers.llm.data.encoder import token_spans
        from soupctl_reconcilers.llm.train.preprocessing import Preprocessor

        if resource.known("model", ModelOutputs) is None:
            raise SoupError(
                "its model is not downloaded yet",
                f"run `soupctl apply --target {resource.node.inputs['model']}`",
            )
        base = base_of(resource, context)
        preprocessor = Preprocessor(base, train_of(resource))
        shown = [
            row for data in datasets_of(resource) for row in islice(rows_of(data, context), rows)
        ]
        return [
            {
                "row": number,
                "pieces": [
                    {"text": text, "trained": on}
                    for text, on in token_spans(
                        base, record, lambda r: preprocessor.example(r).sequences
                    )
                ],
            }
            for number, record in shown
        ]


def _variant(lora: Lora, config: dict[str, Any]) -> str | None:
    if lora.use_dora or lora.modules_to_save:
        return limits.DORA if lora.use_dora else limits.TRAINED_WHOLE
    return limits.EXPERTS if config.get("target_parameters") else None


def _inherited(parent: AdapterOutputs, config: dict[str, Any]) -> dict[str, list[str] | None]:
    """Return what formats and servers must know of a shape that the spec does not give."""
    changed = [*(parent.vocabulary_layers or ()), *(config.get("modules_to_save") or ())]
    return {
        "vocabulary_layers": limits.vocabulary_layers(changed) or None,
        "scaling": limits.scaling(config) or None,
    }


def _training_data(
    resource: Adapter, facts: Facts, loads: Loads, context: Context
) -> "TrainingData":
    from soupctl_reconcilers.llm.train.run import TrainingData
    from soupctl_reconcilers.sources.rewards import compiled

    rewards, audit = train_of(resource).rewards, train_of(resource).audit
    return TrainingData(
        [rows_of(dataset, context) for dataset in datasets_of(resource)],
        reward=compiled(rewards, facts.sources, loads) if rewards else None,
        audit=compiled(audit, facts.sources, loads) if audit else None,
    )


def _estimator(resource: Adapter, context: Context) -> "Estimator":
    from soupctl_reconcilers.kinds.adapter.estimates import Estimator

    spec, model = resource.spec, resource.known("model", ModelOutputs)
    return Estimator(
        train_of(resource),
        spec.execution,
        model,
        datasets_of(resource),
        parent_of(resource),
        context,
    )
