"""Supervised fine-tuning of a LoRA adapter, and the checks that come before it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import PreTrainedModel

from soupctl_crds.adapter import Execution, Train
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm import lora, machine, schedule
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet, within_resources
from soupctl_reconcilers.llm.checkpoints import Checkpoints, write_files
from soupctl_reconcilers.llm.fallback import router_loss_weight, why_padded
from soupctl_reconcilers.llm.loading import borrow, context_length
from soupctl_reconcilers.llm.packs import Layout
from soupctl_reconcilers.llm.sequence import Example
from soupctl_reconcilers.llm.tokens import encode_rows, encoder_for, name_rows
from soupctl_reconcilers.llm.trainer import PackedTrainer
from soupctl_reconcilers.progress import Progress
from soupctl_reconcilers.records.record import Row

_DATASET = ("spec", "train", "dataset")


@dataclass(frozen=True)
class Preflight:
    rows: int
    """Those that are trained on, so without the dropped."""
    dropped: int
    steps: int
    tokens: int
    """In one pass over the rows, prompts included."""


@dataclass(frozen=True)
class Trained(Preflight):
    final_loss: float
    curve: list[tuple[int, float]]
    """The loss of every step, those before a resume included."""
    seconds: float
    """Of this call alone."""
    device: str
    precision: machine.Precision
    path: Layout
    fallback_reason: str | None
    """Why the path is `padded`."""
    resumed_from: int | None
    """The step of the checkpoint."""


@quiet()
def preflight(base: Base, rows: Iterable[Row], spec: Train) -> Preflight:
    """Raises whatever `train` would about the rows, template and targets. Loads no weights."""
    return _prepare(base, rows, spec)[1]


@quiet()
@within_resources(
    "training", "lower `execution.packTokens` or `train.maxLength`, or set `precision: bf16`"
)
def train(
    base: Base,
    rows: Iterable[Row],
    spec: Train,
    execution: Execution,
    *,
    output: Path,
    checkpoints: Path,
    base_name: str,
    base_revision: str | None,
    progress: Progress,
) -> Trained:
    """Writes the adapter's two files into `output`. The caller removes `checkpoints` afterwards."""
    started = time.monotonic()
    examples, planned = _prepare(base, rows, spec)

    precision = machine.precision(spec.precision)
    model = borrow(base, precision)
    fallback_reason = _why_padded(model, examples)
    layout: Layout = "padded" if fallback_reason else "prefix-tree"
    if fallback_reason:
        progress.note(f"training on padded batches: {fallback_reason}")

    saved = Checkpoints(checkpoints)
    if resumed_from := saved.newest():
        progress.note(f"resuming from step {resumed_from:,}")
    progress.advance("train", resumed_from or 0, planned.steps)
    adapted = lora.attach(model, spec.lora, spec.seed)
    curve = PackedTrainer(
        adapted,
        encoder_for(base).tokenizer,
        examples,
        spec,
        execution,
        layout=layout,
        checkpoints=saved,
        progress=progress,
    ).fit(resumed_from)

    config = lora.config_file(adapted, base_name, base_revision)
    files = {lora.CONFIG: config, lora.WEIGHTS: lora.weights_file(adapted)}
    write_files(checkpoints / "candidate", files)
    _check_effect(borrow(base, precision), checkpoints / "candidate", examples[0])
    write_files(output, files)
    return Trained(
        **vars(planned),
        final_loss=curve[-1][1],
        curve=curve,
        seconds=time.monotonic() - started,
        device=machine.device(),
        precision=precision,
        path=layout,
        fallback_reason=fallback_reason,
        resumed_from=resumed_from,
    )


def _prepare(base: Base, rows: Iterable[Row], spec: Train) -> tuple[list[Example], Preflight]:
    lora.check_targets(base, spec.lora)
    encoded = encode_rows(rows, encoder_for(base).example, _DATASET)
    if not encoded:
        raise SoupError(
            "there are no rows to train on", "add rows, or lower the `holdout`", field=_DATASET
        )
    examples = _that_fit(encoded, spec, context_length(base))
    return examples, Preflight(
        rows=len(examples),
        dropped=len(encoded) - len(examples),
        steps=schedule.total_steps(len(examples), spec),
        tokens=sum(len(sequence) for example in examples for sequence in example),
    )


def _that_fit(encoded: list[tuple[int, Example]], spec: Train, context: int) -> list[Example]:
    limit = min(spec.max_length, context)
    kept = [example for _, example in encoded if _length(example) <= limit]
    if len(kept) == len(encoded) or (kept and spec.overflow == "drop"):
        return kept
    over = [number for number, example in encoded if _length(example) > limit]
    longest = max(_length(example) for _, example in encoded)
    bound = "`maxLength`" if limit == spec.max_length else "the model's context"
    remedy = f"raise `maxLength` to {longest}" if longest <= context else "shorten them"
    raise SoupError(
        f"{name_rows(over)}: up to {longest:,} tokens, over {bound} of {limit:,}",
        remedy + (", or set `overflow: drop` to leave them out" if kept else ""),
        field=("spec", "train", "maxLength"),
    )


def _length(example: Example) -> int:
    return max(map(len, example))


def _why_padded(model: PreTrainedModel, examples: list[Example]) -> str | None:
    if router_loss_weight(model):
        return "the model's router loss counts every token of every row"
    return why_padded(model, max(map(_length, examples)))


@torch.no_grad()
def _check_effect(model: PreTrainedModel, adapter: Path, example: Example) -> None:
    ids = torch.as_tensor(example[0].ids[:16], dtype=torch.long, device=model.device)[None]
    before = model(ids, use_cache=False).logits
    after = lora.load(model, adapter)(ids, use_cache=False).logits
    field = ("spec", "train", "learningRate")
    if not after.isfinite().all():
        raise SoupError("the adapter's logits are not finite", "lower `learningRate`", field=field)
    if torch.equal(before, after):
        raise SoupError(
            "the trained adapter changes nothing in the model's output",
            "raise `learningRate`, or train for more steps",
            field=field,
        )
