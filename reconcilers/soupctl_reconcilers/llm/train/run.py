"""Training a LoRA adapter by any method, and the checks that come before it."""

import gc
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
import torch
from transformers import PreTrainedModel

from soupctl_crds.adapter import Execution, Train
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.hardware import capacity
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet, within_resources
from soupctl_reconcilers.llm.data.collator import Layout
from soupctl_reconcilers.llm.data.sequence import Example, Ids
from soupctl_reconcilers.llm.kernels import in_use
from soupctl_reconcilers.llm.media import embedding
from soupctl_reconcilers.llm.media.items import with_placeholders
from soupctl_reconcilers.llm.memory.dimensions import inherited, read_dimensions
from soupctl_reconcilers.llm.memory.footprint import (
    Device,
    Footprint,
    Lengths,
    require_room_on_the_host,
)
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.model.fallback import router_loss_weight, why_config_pads, why_padded
from soupctl_reconcilers.llm.model.loading import (
    is_saved_quantized,
    load_model,
    require_bitsandbytes,
)
from soupctl_reconcilers.llm.rounds import WHOLE, Round
from soupctl_reconcilers.llm.stop_tokens import untrained_stop_notices
from soupctl_reconcilers.llm.train import audit, distributed, stopping
from soupctl_reconcilers.llm.train.checkpoints import Checkpoints, write_files
from soupctl_reconcilers.llm.train.objective import Objective, RewardFunction, objective_of
from soupctl_reconcilers.llm.train.preprocessing import Preprocessor
from soupctl_reconcilers.llm.train.sharding import shard
from soupctl_reconcilers.llm.train.stopping import Curve
from soupctl_reconcilers.llm.train.trainer import SET_ASIDE, Trainer, Validation
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.sample import Choice

_RATE = ("spec", "train", "learningRate")


@dataclass(frozen=True)
class TrainingData:
    datasets: Sequence[Iterable[Row]]
    """The training rows of each, in the spec's order."""
    holdout: Choice | None = None
    parent: Path | None = None
    reward: RewardFunction | None = None
    audit: RewardFunction | None = None


@dataclass(frozen=True)
class Preflight:
    sizes: list[int]
    """The rows of each dataset that are trained on, so without the dropped."""
    dropped: int
    steps: int
    tokens: int
    """In one pass over the rows, prompts included."""
    lengths: Lengths
    notices: list[str]

    @property
    def rows(self) -> int:
        return sum(self.sizes)


@dataclass(frozen=True)
class Trained(Preflight):
    curve: Curve
    """The loss of every step, those before a resume included."""
    validation_curve: Curve
    validation_rows: int
    stopping_curve: Curve
    """The loss on the rows that early stopping set aside."""
    set_aside_rows: int
    execution: Execution
    """With whatever was changed to make the run fit."""
    seconds: float
    """Of this call alone."""
    seconds_per_step: float
    device: str
    precision: machine.Precision
    path: Layout
    fallback_reason: str | None
    """Why the path is `padded`."""
    kernels: tuple[str, ...]
    resumed_from: int | None
    """The step of the checkpoint."""
    stopped_of: int | None
    """The steps of the whole run, if it stopped at the end of a round."""
    flop: float
    """By the usual rule of six for each parameter and token, which overstates what a LoRA takes."""

    @property
    def best_step(self) -> int | None:
        return None if self.stopped_of else stopping.best_step(self.stopping_curve)

    @property
    def kept_step(self) -> int:
        """Return the step whose weights the adapter has."""
        return self.best_step or self.steps

    @property
    def final_loss(self) -> float:
        return dict(self.curve)[self.kept_step]


@quiet()
def preflight(
    base: Base, data: TrainingData, spec: Train, execution: Execution | None = None
) -> Preflight:
    """Raises whatever `train` would about the rows, template and targets. Loads no weights."""
    return _prepare(base, data, spec, execution or Execution())[-1]


def fitted(
    base: Base, spec: Train, execution: Execution, lengths: Lengths, parent: Path | None
) -> Execution:
    """The settings with which the run fits into memory. Raises if there are none."""
    distributed.require_devices(execution.processes)
    if (dims := read_dimensions(base.folder)) is None:
        return execution
    shape = (
        inherited((parent / lora.CONFIG).read_bytes(), spec.lora.dropout) if parent else spec.lora
    )
    group = distributed.current()
    free = group.broadcast(machine.free_memory(group.size))
    is_cpu, precision = machine.device() == "cpu", machine.precision(spec.precision)
    half = "bf16" if is_cpu else machine.half_precision()
    device = Device(is_cpu, precision, free, execution.processes, half)
    require_room_on_the_host(dims, execution, device, capacity.free_memory(group.size))
    fit = Footprint(dims, spec, shape, lengths, device).fit(execution)
    changes: dict[str, object] = {}
    if fit.pack_tokens != (execution.pack_tokens or machine.pack_tokens()):
        changes["pack_tokens"] = fit.pack_tokens
    if fit.activation_checkpointing and execution.offload == "none":
        changes["activation_checkpointing"] = True
    return execution.model_copy(update=changes)


@quiet()
@within_resources(
    "training", "set `execution.memoryGb` below what is free, or lower `train.maxLength`"
)
def train(
    base: Base,
    data: TrainingData,
    spec: Train,
    execution: Execution,
    *,
    output: Path,
    checkpoints: Checkpoints,
    base_name: str,
    base_revision: str | None,
    progress: Progress,
    upto: Round = WHOLE,
) -> Trained:
    """Writes the adapter's two files into `output`. The caller removes `checkpoints` afterwards.

    Of several processes, the first does that. The others raise `Cancelled` after the last step.
    """
    started, group = time.monotonic(), distributed.current()
    assert group.size == execution.processes, "the executor started other processes than asked"
    datasets, aside, planned = _prepare(base, data, spec, execution)
    for notice in planned.notices:
        progress.note(notice)
    asked, execution = (
        execution,
        fitted(base, spec, execution, planned.lengths, data.parent),
    )
    budget = execution.pack_tokens or machine.pack_tokens()
    if execution != asked:
        recomputing = ", with activation checkpointing" * bool(execution.activation_checkpointing)
        progress.note(f"to fit into memory: packs of {budget:,} tokens{recomputing}")

    precision, preprocessor = machine.precision(spec.precision), Preprocessor(base, spec)
    offload = "disk" if execution.shard else execution.offload
    model = load_model(base, precision, spec.quantization, offload)
    examples = [example for each in (*datasets, aside) for example in each]
    fallback_reason = _why_padded(model, preprocessor.longest(examples))
    objective = _objective(model, preprocessor, data, "prefix-tree", budget)
    # Only with its adapter is it known whether the model's encoders are frozen.
    fallback_reason = fallback_reason or embedding.why_padded(objective.model, _ids_of(examples))
    if fallback_reason:
        progress.note(f"training on padded batches: {fallback_reason}")
        objective = replace(objective, layout="padded")
    layout = objective.layout
    if execution.shard:
        objective = replace(objective, group=shard(model, group))
    validation = _validation(objective, preprocessor, data.holdout)

    last = upto.steps(planned.steps)[-1]
    if last < planned.steps and not validation:
        message = "a race ranks by validation loss, and no held-out row is left to measure it on"
        raise SoupError(message, "raise the dataset's `holdout`", field=("spec", "trial"))
    if resumed_from := group.broadcast(checkpoints.newest(last) if group.is_main else None):
        progress.note(f"resuming from step {resumed_from:,}")
    progress.advance("train", resumed_from or 0, last)
    trainer = Trainer(
        objective,
        datasets,
        execution,
        validation=validation,
        set_aside=Validation(objective, aside, SET_ASIDE) if aside else None,
        checkpoints=checkpoints,
        progress=progress,
    )
    stepping = time.monotonic()
    curves = trainer.fit(resumed_from, last)
    if not group.is_main:
        raise Cancelled
    stopped_of = planned.steps if curves.is_unfinished else None
    planned = replace(planned, steps=len(curves.training))
    seconds_per_step = (time.monotonic() - stepping) / (planned.steps - (resumed_from or 0))

    config = lora.config_file(objective.model, base_name, base_revision)
    files = {lora.CONFIG: config, lora.WEIGHTS: lora.weights_file(objective.model)}
    validation_rows = len(validation.examples) if validation else 0
    kernels, execution = in_use(model), trainer.execution
    per_row = planned.tokens / planned.rows
    if spec.method == "grpo":
        per_row = spec.generations * (per_row + spec.max_new_tokens)
    flop = 6 * model.num_parameters() * per_row * min(spec.batch_size, planned.rows) * planned.steps
    del model, objective, validation, trainer  # A quantized base is about to be loaded again.
    if "graphed-training" in kernels:
        gc.collect()  # The graphs hold their memory for as long as the model lives.
    write_files(candidate := checkpoints.folder / "candidate", files)
    reloaded = load_model(base, precision, spec.quantization, offload)
    _check_effect(reloaded, candidate, data.parent, datasets[0][0], spec)
    write_files(output, files)
    return Trained(
        **vars(planned),
        curve=curves.training,
        validation_curve=curves.validation,
        stopping_curve=curves.set_aside,
        set_aside_rows=len(aside),
        validation_rows=validation_rows,
        execution=execution,
        seconds=time.monotonic() - started,
        seconds_per_step=seconds_per_step,
        device=machine.device(),
        precision=precision,
        path=layout,
        fallback_reason=fallback_reason,
        kernels=kernels,
        resumed_from=resumed_from,
        stopped_of=stopped_of,
        flop=flop,
    )


def _prepare(
    base: Base, data: TrainingData, spec: Train, execution: Execution
) -> tuple[list[list[Example]], list[Example], Preflight]:
    """Return each dataset's examples, those that early stopping sets aside, and their figures."""
    if setting := spec.needs_bitsandbytes:
        require_bitsandbytes(setting)
    spread = execution.spreads_the_base
    if (spec.quantization or spread) and is_saved_quantized(base):
        part, key = ("execution", spread) if spread else ("train", "quantization")
        done = "divided" if spread else "quantized again"
        raise SoupError(
            f"the model is saved quantized, and cannot be {done}",
            f"remove `{key}`, or use the model's unquantized weights",
            field=("spec", part, key),
        )
    notices = [] if spec.parent else untrained_stop_notices(base, spec.lora)
    if not spec.parent:
        lora.check_saved_modules(base, spec.lora, quantized=bool(spec.quantization), spread=spread)
        notices += lora.check_targets(base, spec.lora)
    preprocessor = Preprocessor(base, spec)
    early = spec.early_stopping
    trained, apart = (
        stopping.set_aside(data.datasets, early.share) if early else (data.datasets, [])
    )
    encoded = [preprocessor.to_train_on(rows, index) for index, rows in enumerate(trained)]
    aside = preprocessor.to_validate_on(apart)
    if spec.early_stopping and not aside:
        raise SoupError(
            "no row can be set aside: they are too few, or all ask the same",
            "add rows, raise `share`, or remove `earlyStopping`",
            field=("spec", "train", "earlyStopping"),
        )
    datasets = [kept for kept, _ in encoded]
    notices += sorted(preprocessor.notices)
    examples, sizes = [example for kept in datasets for example in kept], list(map(len, datasets))
    steps = spec.steps(spec.epoch_rows(sizes))
    if spec.audit:
        audit.stretch(steps, spec.batch_size, spec.epoch_rows(sizes))
    return (
        datasets,
        aside,
        Preflight(
            sizes=sizes,
            dropped=sum(dropped for _, dropped in encoded),
            steps=steps,
            tokens=sum(len(sequence) for example in examples for sequence in example.sequences),
            lengths=preprocessor.lengths(examples),
            notices=notices,
        ),
    )


def _why_padded(model: PreTrainedModel, longest: int) -> str | None:
    if router_loss_weight(model):
        return "the model's router loss counts every token of every row"
    return why_padded(model, longest)


def _ids_of(examples: Sequence[Example]) -> Iterator[Ids]:
    return (sequence.ids for example in examples for sequence in example.sequences)


def _objective(
    model: PreTrainedModel,
    preprocessor: Preprocessor,
    data: TrainingData,
    layout: Layout,
    budget: int,
) -> Objective:
    spec = preprocessor.spec
    has_reference = preprocessor.objective.has_reference and spec.beta > 0
    if has_reference:  # The base's own dropout would set the model apart from its reference.
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0
    if data.parent:
        adapted = lora.continue_from(model, data.parent, spec.lora.dropout)
    else:
        adapted = lora.attach(model, spec.lora, spec.seed)
    follows_parent = has_reference and data.parent
    reference = lora.snapshot(adapted) if follows_parent else lora.switch_off(adapted)
    return preprocessor.objective(
        adapted,
        spec,
        preprocessor.encoder,
        preprocessor.limit,
        layout,
        budget,
        reference,
        data.reward,
        distributed.current(),
        data.audit,
    )


def _validation(
    objective: Objective, preprocessor: Preprocessor, holdout: Choice | None
) -> Validation | None:
    if not (holdout and (examples := preprocessor.to_validate_on(holdout.rows))):
        return None
    model, longest = objective.model, preprocessor.longest(examples)
    if why_config_pads(model, longest) or embedding.why_padded(model, _ids_of(examples)):
        objective = replace(objective, layout="padded")
    return Validation(objective, examples, holdout.digest)


@torch.no_grad()
def _check_effect(
    model: PreTrainedModel, adapter: Path, parent: Path | None, example: Example, spec: Train
) -> None:
    start = with_placeholders(example.sequences[0].ids[:16])
    ids = torch.as_tensor(start, dtype=torch.long, device=model.device)[None]
    before = model(ids, use_cache=False).logits
    after = lora.load(model, adapter)(ids, use_cache=False).logits
    if not after.isfinite().all():
        raise SoupError("the adapter's logits are not finite", "lower `learningRate`", field=_RATE)
    if torch.equal(before, after) or (parent and _same_weights(adapter, parent)):
        remedy = objective_of(spec.method).to_learn_more
        raise SoupError("the training changes nothing in the model's output", remedy, field=_RATE)


def _same_weights(*adapters: Path) -> bool:
    ours, theirs = (safetensors.torch.load_file(folder / lora.WEIGHTS) for folder in adapters)
    return all(torch.equal(weight, theirs[name].to(weight.dtype)) for name, weight in ours.items())
