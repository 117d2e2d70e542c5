"""The training loop. A step depends only on the spec and its number, so a resume is exact."""

import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import count, islice
from statistics import fmean
from typing import Any, NamedTuple

import safetensors.torch
import torch
from peft import PeftModel, set_peft_model_state_dict
from torch.optim.lr_scheduler import LambdaLR

from soupctl_crds.adapter import Execution, Train
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.boundary import is_out_of_memory
from soupctl_reconcilers.llm.data.sequence import Example
from soupctl_reconcilers.llm.kernels import in_use
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.train import audit, schedule, stopping
from soupctl_reconcilers.llm.train.checkpoints import Checkpoints
from soupctl_reconcilers.llm.train.objective import Objective
from soupctl_reconcilers.llm.train.retreat import Way, first_way
from soupctl_reconcilers.llm.train.stopping import Curve

_OPTIMIZER, _SCHEDULER, _SCALER = "optimizer.pt", "scheduler.pt", "scaler.json"
_STATE, _BEST = "trainer_state.json", "best.safetensors"
SET_ASIDE, _AUDIT, _WAY = "set aside", "audit", "way"
_SET_ASIDE_LOSS = "set_aside_loss"
_LEAST_SCALE = 2**-10


@dataclass(frozen=True)
class Validation:
    objective: Objective
    examples: Sequence[Example]
    digest: str
    """Of the rows, which may be edited between a stop and the resume."""

    @torch.no_grad()
    def loss(self, budget: int) -> float:
        objective, size = replace(self.objective, budget=budget), self.objective.spec.batch_size
        torch.manual_seed(objective.spec.seed + objective.group.rank)
        batches = [self.examples[at : at + size] for at in range(0, len(self.examples), size)]
        with objective.evaluating():
            means = [objective.group.sum(sum(map(float, objective.losses(b)))) for b in batches]
        return fmean(means, [objective.weight(batch) for batch in batches])


class Curves(NamedTuple):
    training: Curve
    validation: Curve
    set_aside: Curve
    is_unfinished: bool


class Trainer:
    def __init__(
        self,
        objective: Objective,
        datasets: Sequence[Sequence[Example]],
        execution: Execution,
        *,
        validation: Validation | None,
        set_aside: Validation | None = None,
        checkpoints: Checkpoints,
        progress: Progress,
    ) -> None:
        self._objective, self._datasets, self._execution = objective, datasets, execution
        self._validation, self._checkpoints, self._progress = validation, checkpoints, progress
        self._model, self._spec, self._group = objective.model, objective.spec, objective.group
        rows = self._spec.epoch_rows([len(examples) for examples in datasets])
        self._steps, self._per_epoch = self._spec.steps(rows), -(-rows // self._spec.batch_size)
        self._stretch = (
            audit.stretch(self._steps, self._spec.batch_size, rows) if objective.audit else 0
        )
        self._weights = lora.trainable(self._model)
        self._optimizer, self._scheduler = _optimizer(self._model, self._spec, self._steps)
        self._scaler = torch.amp.GradScaler(
            machine.device(), enabled=self._spec.precision == "fp16"
        )
        self._history: list[dict[str, Any]] = []
        self._set_aside, self._best = set_aside, b""
        self._way = self._first_way = first_way(self._model, execution, objective.budget)

    @property
    def execution(self) -> Execution:
        """With whatever was changed after memory ran out."""
        way, first, changes = self._way, self._first_way, dict[str, object]()
        if way.pack_tokens != first.pack_tokens:
            changes["pack_tokens"] = way.pack_tokens
        if way.recomputes != first.recomputes:
            changes["activation_checkpointing"] = True
        return self._execution.model_copy(update=changes)

    def fit(self, resume_from: int | None, last: int) -> Curves:
        """Train to `last` or, with early stopping, end on the weights of the best step.

        If `last` is before the run's end, it leaves a checkpoint from which the run can go on.
        """
        if resume_from:
            self._restore(resume_from)
        self._model.config.use_cache = False
        self._go(next((Way(*way) for _, way in reversed(self._curve(_WAY))), self._way))
        self._model.train()
        is_unfinished = False
        for step, batch in self._batches(after=resume_from or 0):
            values = self._step(step, batch) | self._audit(step) | self._validate(step, last)
            self._progress.advance("train", step, last, f"loss {values['loss']:.3f}", **values)
            may_stop = 2 * self._stretch <= step < self._steps  # An audit needs two stretches.
            if may_stop and _SET_ASIDE_LOSS in values and self._is_out_of_patience():
                self._require_honest()
                self._progress.note(f"stopping early, at step {step:,}")
                break
            if step < self._steps:
                self._checkpoint_if_due(step, last)
                if is_unfinished := step == last:
                    break
        if self._best and not is_unfinished:
            set_peft_model_state_dict(self._model, safetensors.torch.load(self._best))
        validated = self._curve(self._validation.digest) if self._validation else []
        return Curves(self._curve("loss"), validated, self._curve(SET_ASIDE), is_unfinished)

    def _batches(self, after: int) -> Iterator[tuple[int, list[Example]]]:
        """Yield each step that is still to take, counted from 1, with its rows."""
        examples = [example for each in self._datasets for example in each]
        sizes, size = list(map(len, self._datasets)), self._spec.batch_size
        first, done = divmod(after, self._per_epoch)
        orders = (schedule.epoch_order(sizes, self._spec, epoch) for epoch in count(first))
        batches = (order[at : at + size] for order in orders for at in range(0, len(order), size))
        for step, rows in enumerate(islice(batches, done, done + self._steps - after), after + 1):
            yield step, [examples[row] for row in rows]

    def _step(self, step: int, batch: Sequence[Example]) -> dict[str, float]:
        loss = self._within_memory(step, lambda: float(self._backward(step, batch)))
        most = self._spec.max_grad_norm or math.inf
        norm = float(torch.nn.utils.clip_grad_norm_(self._weights, most))
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise _diverged("the loss or its gradient", step)
        rate = float(self._scheduler.get_last_lr()[0])
        self._optimizer.step()
        self._scheduler.step()
        self._optimizer.zero_grad()
        self._history.append({"step": step, "loss": loss})
        return {"loss": loss, "grad_norm": norm, "learning_rate": rate}

    def _within_memory(self, step: int, work: Callable[[], float]) -> float:
        """Do it again in a smaller way while memory runs out. Several processes could not agree."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                smaller = self._way.smaller(self._execution)
                if not (smaller and is_out_of_memory(error) and self._group.size == 1):
                    raise
            self._progress.note(f"out of memory at step {step:,}; going on with {smaller}")
            self._history.append({"step": step, _WAY: smaller})
            self._optimizer.zero_grad()
            self._go(smaller)
            machine.release_memory()

    def _go(self, way: Way) -> None:
        self._way, self._objective = way, replace(self._objective, budget=way.pack_tokens)
        way.impose(self._model)

    def _backward(self, step: int, batch: Sequence[Example]) -> torch.Tensor:
        """Return the batch's loss. In fp16, a gradient that overflows is made at a lower scale."""
        while True:
            loss, scale = self._accumulate(step, batch), self._scaler.get_scale()
            self._scaler.unscale_(self._optimizer)
            self._scaler.update()
            if self._scaler.get_scale() >= scale or scale < _LEAST_SCALE or not loss.isfinite():
                return loss
            self._optimizer.zero_grad()

    def _accumulate(self, step: int, batch: Sequence[Example]) -> torch.Tensor:
        """Add up the gradients of the micro-batches, whose number varies by step and process."""
        # Seeding each step makes dropout and sampling the same after a resume.
        torch.manual_seed(self._spec.seed + 1_000_003 * step + self._group.rank)
        total = torch.zeros((), device=machine.device())
        self._objective.audited.clear()
        scale = self._scaler.scale(torch.ones_like(total))
        for loss in self._objective.losses(batch):
            torch.autograd.backward(loss, scale)
            total += loss.detach()
        self._group.all_reduce_gradients(self._weights)
        return self._group.all_reduce(total)

    def _audit(self, step: int) -> dict[str, float]:
        if not self._objective.audit:
            return {}
        sums = list(map(self._group.sum, audit.sums_of(self._objective.audited)))
        self._history.append({"step": step, _AUDIT: sums})
        if step % self._stretch == 0 or step == self._steps:
            self._require_honest()
        rows, reward, _, audited, _ = sums
        return {"reward": reward / rows, "audit": audited / rows}

    def _require_honest(self) -> None:
        if self._stretch:
            audit.require_honest([each for _, each in self._curve(_AUDIT)], self._stretch)

    def _validate(self, step: int, last: int) -> dict[str, float]:
        """The holdout is scored whenever the rows set aside are, so that the best step has both."""

        def is_due(interval: int) -> bool:
            return step % interval == 0 or step == self._steps

        values = {}
        if self._set_aside and is_due(stopping.interval(self._steps, self._per_epoch)):
            values[_SET_ASIDE_LOSS] = self._loss_on(self._set_aside, step)
            if stopping.best_step(self._curve(SET_ASIDE)) == step:
                self._best = lora.weights_file(self._model)
        interval = self._execution.validation_steps or self._per_epoch
        if self._validation and (values or step == last or is_due(interval)):
            values["validation_loss"] = self._loss_on(self._validation, step)
        return values

    def _loss_on(self, rows: Validation, step: int) -> float:
        loss = self._within_memory(step, lambda: rows.loss(self._way.pack_tokens))
        if not math.isfinite(loss):
            raise _diverged("the validation loss", step)
        self._history.append({"step": step, rows.digest: loss})
        return loss

    def _is_out_of_patience(self) -> bool:
        early = self._spec.early_stopping
        return bool(early and stopping.has_run_out(early.patience, self._curve(SET_ASIDE)))

    def _curve(self, key: str) -> list[tuple[int, Any]]:
        return [(logged["step"], logged[key]) for logged in self._history if key in logged]

    def _checkpoint_if_due(self, step: int, last: int) -> None:
        """Save now and then, and before stopping, which all processes do if one is asked to."""
        stop = self._group.sum(self._progress.stop_requested()) > 0
        is_due = stop or step == last or step % self._execution.checkpoint_steps == 0
        if self._group.is_main and is_due:
            files = {
                lora.WEIGHTS: lora.weights_file(self._model),
                _OPTIMIZER: _serialised(self._optimizer.state_dict()),
                _SCHEDULER: _serialised(self._scheduler.state_dict()),
                _SCALER: json.dumps(self._scaler.state_dict()).encode(),
                _STATE: json.dumps({"log_history": self._history}).encode(),
            }
            self._checkpoints.save(step, files | ({_BEST: self._best} if self._best else {}))
        if stop:
            raise Cancelled

    def _restore(self, step: int) -> None:
        folder = self._checkpoints.path(step)
        set_peft_model_state_dict(self._model, safetensors.torch.load_file(folder / lora.WEIGHTS))
        self._optimizer.load_state_dict(torch.load(folder / _OPTIMIZER, "cpu", weights_only=True))
        self._scheduler.load_state_dict(torch.load(folder / _SCHEDULER, weights_only=True))
        if self._scaler.is_enabled():
            self._scaler.load_state_dict(json.loads((folder / _SCALER).read_bytes()))
        self._history = json.loads((folder / _STATE).read_bytes())["log_history"]
        self._best = (folder / _BEST).read_bytes() if self._curve(SET_ASIDE) else b""


def _diverged(what: str, step: int) -> SoupError:
    return SoupError(
        f"training diverged: {what} is not finite at step {step:,}",
        "lower `learningRate`, or set `precision: fp32`",
        field=("spec", "train", "learningRate"),
    )


def _optimizer(model: PeftModel, spec: Train, steps: int) -> tuple[torch.optim.Optimizer, LambdaLR]:
    adamw: Callable[..., torch.optim.Optimizer] = partial(
        torch.optim.AdamW, fused="fused-adamw" in in_use(model)
    )
    if spec.optimizer == "adamw8bit":
        adamw = import_module("bitsandbytes.optim").AdamW8bit
    optimizer = adamw(
        lora.trainable(model),
        lr=spec.learning_rate,
        betas=(spec.adam_beta1, spec.adam_beta2),
        eps=spec.adam_epsilon,
        weight_decay=spec.weight_decay,
    )
    return optimizer, LambdaLR(optimizer, lambda step: schedule.rate_factor(step, steps, spec))


def _serialised(state: dict[str, Any]) -> bytes:
    """Writing to a file, torch would report a full disk as a corrupt archive."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()
