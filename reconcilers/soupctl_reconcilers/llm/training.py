"""Training a LoRA adapter by any method, and the checks that come before it."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
import torch
from transformers import PreTrainedModel
from trl.trainer.utils import disable_dropout_in_model

from soupctl_crds.adapter import Execution, Train
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.llm import lora, machine, team
from soupctl_reconcilers.llm.anatomy import inherited, read_anatomy
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet, within_resources
from soupctl_reconcilers.llm.checkpoints import Checkpoints, write_files
from soupctl_reconcilers.llm.fallback import router_loss_weight, why_config_pads, why_padded
from soupctl_reconcilers.llm.footprint import Device, Footprint, Lengths
from soupctl_reconcilers.llm.lessons import Course, Lesson
from soupctl_reconcilers.llm.loading import borrow, require_bitsandbytes
from soupctl_reconcilers.llm.objectives import Objective, RewardFunction
from soupctl_reconcilers.llm.packs import Layout
from soupctl_reconcilers.llm.trainer import Curve, PackedTrainer, Validation
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.sample import Choice

_RATE = ("spec", "train", "learningRate")


@dataclass(frozen=True)
class Materials:
    datasets: Sequence[Iterable[Row]]
    """The training rows of each, in the spec's order."""
    holdout: Choice | None = None
    parent: Path | None = None
    reward: RewardFunction | None = None


@dataclass(frozen=True)
class Preflight:
    sizes: list[int]
    """The rows of each dataset that are trained on, so without the dropped."""
    dropped: int
    steps: int
    tokens: int
    """In one pass over the rows, prompts included."""
    lengths: Lengths

    @property
    def rows(self) -> int:
        return sum(self.sizes)


@dataclass(frozen=True)
class Trained(Preflight):
    curve: Curve
    """The loss of every step, those before a resume included."""
    validation_curve: Curve
    validation_rows: int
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
    resumed_from: int | None
    """The step of the checkpoint."""

    @property
    def final_loss(self) -> float:
        return self.curve[-1][1]


@quiet()
def preflight(base: Base, materials: Materials, spec: Train) -> Preflight:
    """Raises whatever `train` would about the rows, template and targets. Loads no weights."""
    return _prepare(base, materials, spec)[1]


def fitted(
    base: Base, spec: Train, execution: Execution, lengths: Lengths, parent: Path | None
) -> Execution:
    """The settings with which the run fits into memory. Raises if there are none."""
    team.require_devices(execution.processes)
    if (anatomy := read_anatomy(base.folder)) is None:
        return execution
    shape = (
        inherited((parent / lora.CONFIG).read_bytes(), spec.lora.dropout) if parent else spec.lora
    )
    together = team.current()
    free = together.leaders(machine.free_memory(together.size))
    device = Device(
        machine.device() == "cpu", machine.precision(spec.precision), free, execution.processes
    )
    fit = Footprint(anatomy, spec, shape, lengths, device).fit(execution)
    changes: dict[str, object] = {}
    if fit.pack_tokens != (execution.pack_tokens or machine.pack_tokens()):
        changes["pack_tokens"] = fit.pack_tokens
    if fit.activation_checkpointing:
        changes["activation_checkpointing"] = True
    return execution.model_copy(update=changes)


@quiet()
@within_resources(
    "training", "set `execution.memoryGb` below what is free, or lower `train.maxLength`"
)
def train(
    base: Base,
    materials: Materials,
    spec: Train,
    execution: Execution,
    *,
    output: Path,
    checkpoints: Checkpoints,
    base_name: str,
    base_revision: str | None,
    progress: Progress,
) -> Trained:
    """Writes the adapter's two files into `output`. The caller removes `checkpoints` afterwards.

    Of several processes, the first does that. The others raise `Cancelled` after the last step.
    """
    started, together = time.monotonic(), team.current()
    assert together.size == execution.processes, "the executor started other processes than asked"
    datasets, planned = _prepare(base, materials, spec)
    asked, execution = execution, fitted(base, spec, execution, planned.lengths, materials.parent)
    budget = execution.pack_tokens or machine.pack_tokens()
    if execution != asked:
        recomputing = ", with activation checkpointing" * bool(execution.activation_checkpointing)
        progress.note(f"to fit into memory: packs of {budget:,} tokens{recomputing}")

    precision, course = machine.precision(spec.precision), Course(base, spec)
    model = borrow(base, precision, spec.quantization)
    fallback_reason = _why_padded(model, max(map(course.longest, datasets)))
    if fallback_reason:
        progress.note(f"training on padded batches: {fallback_reason}")
    layout: Layout = "padded" if fallback_reason else "prefix-tree"
    objective = _objective(model, course, materials, layout, budget)
    validation = _validation(objective, materials.holdout)

    if resumed_from := together.leaders(checkpoints.newest() if together.leads else None):
        progress.note(f"resuming from step {resumed_from:,}")
    progress.advance("train", resumed_from or 0, planned.steps)
    trainer = PackedTrainer(
        objective,
        datasets,
        execution,
        validation=validation,
        checkpoints=checkpoints,
        progress=progress,
    )
    stepping = time.monotonic()
    curve, validation_curve = trainer.fit(resumed_from)
    if not together.leads:
        raise Cancelled
    seconds_per_step = (time.monotonic() - stepping) / (planned.steps - (resumed_from or 0))

    config = lora.config_file(objective.model, base_name, base_revision)
    files = {lora.CONFIG: config, lora.WEIGHTS: lora.weights_file(objective.model)}
    validation_rows = len(validation.lessons) if validation else 0
    del model, objective, validation, trainer  # A quantized base is about to be loaded again.
    write_files(candidate := checkpoints.folder / "candidate", files)
    reloaded = borrow(base, precision, spec.quantization)
    _check_effect(reloaded, candidate, materials.parent, datasets[0][0], spec)
    write_files(output, files)
    return Trained(
        **vars(planned),
        curve=curve,
        validation_curve=validation_curve,
        validation_rows=validation_rows,
        execution=execution,
        seconds=time.monotonic() - started,
        seconds_per_step=seconds_per_step,
        device=machine.device(),
        precision=precision,
        path=layout,
        fallback_reason=fallback_reason,
        resumed_from=resumed_from,
    )


def _prepare(base: Base, materials: Materials, spec: Train) -> tuple[list[list[Lesson]], Preflight]:
    if spec.quantization:
        require_bitsandbytes()
    if not spec.parent:
        lora.check_saved_modules(base, spec.lora, quantized=bool(spec.quantization))
        lora.check_targets(base, spec.lora)
    course = Course(base, spec)
    encoded = [course.to_train_on(rows, index) for index, rows in enumerate(materials.datasets)]
    datasets = [kept for kept, _ in encoded]
    lessons, sizes = [lesson for kept in datasets for lesson in kept], list(map(len, datasets))
    return datasets, Preflight(
        sizes=sizes,
        dropped=sum(dropped for _, dropped in encoded),
        steps=spec.steps(spec.epoch_rows(sizes)),
        tokens=sum(len(sequence) for lesson in lessons for sequence in lesson.sequences),
        lengths=course.lengths(lessons),
    )


def _why_padded(model: PreTrainedModel, longest: int) -> str | None:
    if router_loss_weight(model):
        return "the model's router loss counts every token of every row"
    return why_padded(model, longest)


def _objective(
    model: PreTrainedModel, course: Course, materials: Materials, layout: Layout, budget: int
) -> Objective:
    spec = course.spec
    has_reference = spec.method in ("dpo", "kto", "grpo") and spec.beta > 0
    if has_reference:  # The base's own dropout would set the model apart from its reference.
        disable_dropout_in_model(model)
    if materials.parent:
        adapted = lora.continue_from(model, materials.parent, spec.lora.dropout)
    else:
        adapted = lora.attach(model, spec.lora, spec.seed)
    follows_parent = has_reference and materials.parent
    reference = lora.as_it_is_now(adapted) if follows_parent else adapted.disable_adapter
    return Objective(
        adapted, spec, course, layout, budget, reference, materials.reward, team.current()
    )


def _validation(objective: Objective, holdout: Choice | None) -> Validation | None:
    if not (holdout and (lessons := objective.course.to_validate_on(holdout.rows))):
        return None
    if why_config_pads(objective.model, objective.course.longest(lessons)):
        objective = replace(objective, layout="padded")
    return Validation(objective, lessons, holdout.digest)


@torch.no_grad()
def _check_effect(
    model: PreTrainedModel, adapter: Path, parent: Path | None, lesson: Lesson, spec: Train
) -> None:
    ids = torch.as_tensor(lesson.sequences[0].ids[:16], dtype=torch.long, device=model.device)[None]
    before = model(ids, use_cache=False).logits
    after = lora.load(model, adapter)(ids, use_cache=False).logits
    if not after.isfinite().all():
        raise SoupError("the adapter's logits are not finite", "lower `learningRate`", field=_RATE)
    if torch.equal(before, after) or (parent and _same_weights(adapter, parent)):
        remedy = "raise `learningRate`, or train for more steps"
        if spec.method == "grpo":
            remedy = (
                "it learns only where a row's answers differ in reward: ease the reward, or "
                + remedy
            )
        raise SoupError("the training changes nothing in the model's output", remedy, field=_RATE)


def _same_weights(*adapters: Path) -> bool:
    ours, theirs = (safetensors.torch.load_file(folder / lora.WEIGHTS) for folder in adapters)
    return all(torch.equal(weight, theirs[name].to(weight.dtype)) for name, weight in ours.items())
