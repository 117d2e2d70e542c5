"""An adapter that is trained."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from math import ceil
from typing import TYPE_CHECKING, Any

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.identity import canonical, digest_json, identity
from soupctl_crds.refusals import Code
from soupctl_crds.training import Lora, Train
from soupctl_reconcilers.bases.model_files import cannot_take, open_base
from soupctl_reconcilers.contract import Built, Context, Finding, Proposal, State, Work
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.formats import limits
from soupctl_reconcilers.grading.workspace_files import Loads
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.kinds.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.methods import METHODS
from soupctl_reconcilers.llm.rounds import WHOLE, Round
from soupctl_reconcilers.outputs import (
    CONFIG,
    WEIGHTS,
    AdapterOutputs,
    DatasetOutputs,
    EnvironmentOutputs,
    ModelOutputs,
)
from soupctl_reconcilers.outputs.adapter import LearntTools, Stop
from soupctl_reconcilers.records import catalogue
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.snapshot import Tally, read_rows
from soupctl_reconcilers.sources import loaded
from soupctl_reconcilers.store.store import BlobError

if TYPE_CHECKING:
    from soupctl_reconcilers.kinds.adapter.estimates import Estimator
    from soupctl_reconcilers.llm.train.run import Trained, TrainingData
    from soupctl_reconcilers.records.sample import Choice

_CURVE_POINTS = 500
_HOLDS = {
    "conversation": "prompts with answers",
    "preference": "preference pairs",
    "labelled": "answers labelled good or bad",
    "text": "raw text",
    "prompts": "prompts with no answers",
}


@dataclass(frozen=True)
class Facts:
    sources: Mapping[str, str] = field(default_factory=dict)
    """The files of its reward functions."""
    digests: Mapping[str, str | None] = field(default_factory=dict)
    """Of those functions, and of the kept columns and the files that they read."""
    findings: tuple[Finding, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """The digest of each file that its `command` is given."""


@dataclass(frozen=True)
class Training(Recipe[Facts]):
    upto: Round = WHOLE

    def resolve(self, resource: Adapter, context: Context) -> Facts:
        _require_a_row_for_each_process(resource)
        facts = _reward_facts(resource, context) if train_of(resource).rewards else Facts()
        if datasets_of(resource):
            _require_rows(resource)
            _require_encoders(resource, context)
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
        base = _base_of(resource, context)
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
            holdout=_holdout(resource, context),
            parent=context.store.checkout(parent.files) if parent else None,
        )
        lazy = _shortcuts(resource, facts, context) if spec.rewards else []
        for words in lazy:
            context.progress.note(words)
        run = digest_json([own, pin.digest, *loads.files.values()])
        checkpoints = open_checkpoints(run, [own, *inputs.values()], context)
        with context.cache.scratch() as folder:
            folder.mkdir()
            trained = train(
                base := _base_of(resource, context),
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
        details = {"environment": pin.plain(), **_details(trained), "shortcuts": lazy or None}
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
        base = _base_of(resource, context)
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


def train_of(resource: Adapter) -> Train:
    assert resource.spec.train is not None
    return resource.spec.train


def datasets_of(resource: Adapter) -> list[DatasetOutputs]:
    """Return all the datasets, or none while any is unknown."""
    known = [resource.known(role, DatasetOutputs) for role in train_of(resource).datasets]
    return [dataset for dataset in known if dataset] if all(known) else []


def parent_of(resource: Adapter) -> AdapterOutputs | None:
    return resource.known("from", AdapterOutputs) if train_of(resource).parent else None


def _base_of(resource: Adapter, context: Context) -> Base:
    """Return the base, to be prompted with as much of the tools as the training asks."""
    base, shown = (
        open_base(resource.input("model", ModelOutputs), context),
        train_of(resource).tools,
    )
    if shown == "full":
        return base
    first: dict[str | None, str] = {}
    for role, data in zip(train_of(resource).datasets, datasets_of(resource), strict=True):
        for number, record in rows_of(data, context):
            digest = catalogue.digest_of(record["tools"]) if record.get("tools") else None
            first.setdefault(digest, f"row {number:,} of {resource.node.inputs[role]}")
    at, (learnt, *others) = ("spec", "train", "tools"), first
    if others:
        message = f"{' and '.join(list(first.values())[:2])} have different tools"
        raise SoupError(
            message, "give every row the same catalogue, or set `tools: full`", field=at
        )
    if learnt is None:
        raise SoupError("the rows have no `tools` to learn", "remove `tools`", field=at)
    return replace(base, tools=LearntTools(catalogue=learnt, shown=shown))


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


def _require_a_row_for_each_process(resource: Adapter) -> None:
    processes, rows = resource.spec.execution.processes, train_of(resource).batch_size
    if processes > rows:
        raise SoupError(
            f"{processes:,} processes cannot share a batch of {count(rows, 'row')}",
            "lower `processes`: `batchSize` counts the rows of all of them together",
            field=("spec", "execution", "processes"),
        )


def _require_rows(resource: Adapter) -> None:
    spec = train_of(resource)
    for index, (portion, dataset) in enumerate(
        zip(spec.dataset, datasets_of(resource), strict=True)
    ):
        at, holds = ("spec", "train", "dataset", index), _HOLDS[dataset.layout]
        methods = [name for name, traits in METHODS.items() if dataset.layout in traits.layouts]
        if not dataset.train.rows:
            message = f"dataset/{portion.name} has no rows outside its holdout"
            raise SoupError(message, "lower its `holdout`", field=at)
        if spec.method not in methods and not spec.command:
            raise SoupError(
                f"dataset/{portion.name} holds {holds}, which `{spec.method}` cannot learn from",
                "use " + " or ".join(f"`method: {method}`" for method in methods)
                if methods
                else "have a teacher answer them, in a Dataset with `generate`",
                field=at,
            )


def _require_encoders(resource: Adapter, context: Context) -> None:
    spec, model = train_of(resource), resource.known("model", ModelOutputs)
    for index, data in enumerate(datasets_of(resource)):
        at = "spec", "train", "dataset", index
        if words := cannot_take(model, data, context):
            message = f"dataset/{spec.dataset[index].name} has {data.media}, and {words}"
            raise SoupError(message, "name a base that does", field=at)
        if data.media and resource.spec.execution.shard:
            message = "a base that is sharded cannot encode media"
            raise SoupError(message, "use `offload`", field=("spec", "execution", "shard"))


def rows_of(dataset: DatasetOutputs, context: Context, *, held_out: bool = False) -> Iterator[Row]:
    snapshot = context.store.path(dataset.digest, reread=True)
    return read_rows(snapshot, dataset, "holdout" if held_out else "train")


def _holdout(resource: Adapter, context: Context) -> "Choice | None":
    from soupctl_reconcilers.records.sample import choose

    datasets, most = datasets_of(resource), resource.spec.execution.validation_rows
    if not (most and any(dataset.holdout.rows for dataset in datasets)):
        return None
    held = chain.from_iterable(rows_of(dataset, context, held_out=True) for dataset in datasets)
    trained = chain.from_iterable(rows_of(dataset, context) for dataset in datasets)
    # Numbered afresh, since two datasets have the same numbers.
    return choose(enumerate(record for _, record in held), trained, most)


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


def _shortcuts(resource: Adapter, facts: Facts, context: Context) -> list[str]:
    from soupctl_reconcilers.sources.rewards import shortcuts

    rows = (record for data in datasets_of(resource) for _, record in rows_of(data, context))
    return list(shortcuts(train_of(resource).rewards, facts.sources, loaded.watch(context), rows))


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


def _reward_facts(resource: Adapter, context: Context) -> Facts:
    from soupctl_reconcilers.sources.rewards import code_digests, read_sources

    rewards, audit = train_of(resource).rewards, train_of(resource).audit
    sources = read_sources(rewards, context.root)
    sources |= read_sources(audit, context.root, ("spec", "train", "audit"))
    facts = Facts(sources, code_digests(rewards, sources) | code_digests(audit, sources, "audit"))
    if not any(reward.columns for reward in (*rewards, *audit)):
        return facts
    try:
        digests = [_kept_digest(resource, data, context) for data in datasets_of(resource)]
        digest = digest_json(digests) if digests else None
    except BlobError:
        # Only a pinned dataset goes unread, and its pin stands for its rows.
        digest = resource.prior.inputs.get("columns") if resource.prior else None
        unread = Finding(State.UNCHECKED, "the columns that its rewards use were not read")
        facts = replace(facts, findings=(unread,))
    return replace(facts, digests={**facts.digests, "columns": digest})


def _kept_digest(resource: Adapter, dataset: DatasetOutputs, context: Context) -> str:
    """Digest the training rows' values in the columns that rewards read."""
    readers = {
        column: (key, index)
        for key, rewards in train_of(resource).all_rewards.items()
        for index, reward in enumerate(rewards)
        for column in reward.columns
    }
    columns = sorted(readers)

    def compute() -> str:
        tally = Tally()
        for _, record in rows_of(dataset, context):
            kept = record.get("kept", {})
            if missing := next((column for column in columns if column not in kept), None):
                raise SoupError(
                    f"a dataset of this adapter does not keep `{missing}`",
                    "add it to the dataset's `keep`",
                    field=("spec", "train", *readers[missing], "columns"),
                )
            tally.add([canonical([kept[column] for column in columns])])
        return tally.digest

    key = dataset.digest, dataset.holdout_share, columns
    return context.cache.memo("kept columns", *key, compute=compute)


def _details(trained: "Trained") -> dict[str, Any]:
    from soupctl_reconcilers.kinds.adapter.estimates import cost
    from soupctl_reconcilers.llm.code import code_digest

    price = trained.execution.price_per_hour
    return {
        "execution": trained.execution.model_dump(by_alias=True, exclude_none=True),
        "device": trained.device,
        "precision": trained.precision,
        "path": trained.path,
        "fallbackReason": trained.fallback_reason,
        "kernels": list(trained.kernels),
        "code": code_digest(),
        "tokens": trained.tokens,
        "flop": float(f"{trained.flop:.2g}"),
        "seconds": round(trained.seconds, 1),
        "cost": None if price is None else round(cost(trained.seconds, price), 4),
        "resumedFromStep": trained.resumed_from,
        "validationRows": trained.validation_rows or None,
        "curve": _curve(trained.curve),
        "validationCurve": _curve(trained.validation_curve) if trained.validation_curve else None,
        "setAsideRows": trained.set_aside_rows or None,
        "stoppingCurve": _curve(trained.stopping_curve) if trained.stopping_curve else None,
    }


def _curve(losses: list[tuple[int, float]]) -> list[list[float]]:
    stride = ceil(len(losses) / _CURVE_POINTS)
    return [[step, round(loss, 6)] for step, loss in losses[::-stride][::-1]]
