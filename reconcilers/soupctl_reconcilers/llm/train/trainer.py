"""trl's training loop, given our row order, a method's objective, and our checkpoints."""

import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from statistics import fmean
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import PeftModel
from torch.optim.lr_scheduler import LambdaLR
from transformers import PrinterCallback, TrainerCallback
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from trl import SFTConfig, SFTTrainer

from soupctl_crds.adapter import Execution, Train
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.data.sequence import Example
from soupctl_reconcilers.llm.kernels import in_use
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.train import schedule
from soupctl_reconcilers.llm.train.checkpoints import Checkpoints
from soupctl_reconcilers.llm.train.distributed import ProcessGroup
from soupctl_reconcilers.llm.train.objective import Objective

Curve = list[tuple[int, float]]

_REPORTED: tuple[str, ...] = ("loss", "validation_loss", "grad_norm", "learning_rate")
_SCALER = "scaler.json"
_LEAST_SCALE = 2**-10


@dataclass(frozen=True)
class Validation:
    objective: Objective
    examples: Sequence[Example]
    digest: str
    """Of the rows, which may be edited between a stop and the resume."""

    @torch.no_grad()
    def loss(self) -> float:
        objective, size = self.objective, self.objective.spec.batch_size
        torch.manual_seed(objective.spec.seed + objective.group.rank)
        batches = [self.examples[at : at + size] for at in range(0, len(self.examples), size)]
        with objective.evaluating():
            means = [objective.group.sum(sum(map(float, objective.losses(b)))) for b in batches]
        return fmean(means, [objective.weight(batch) for batch in batches])


class Trainer(SFTTrainer):  # type: ignore[misc]
    def __init__(
        self,
        objective: Objective,
        datasets: Sequence[Sequence[Example]],
        execution: Execution,
        *,
        validation: Validation | None,
        checkpoints: Checkpoints,
        progress: Progress,
    ) -> None:
        spec, sizes = objective.spec, [len(examples) for examples in datasets]
        steps = spec.steps(spec.epoch_rows(sizes))
        self._objective, self._validation, self._checkpoints = objective, validation, checkpoints
        self._lessons = [example for examples in datasets for example in examples]
        self._weights = lora.trainable(objective.model)
        self._scaler = torch.amp.GradScaler(machine.device(), enabled=spec.precision == "fp16")
        self._order = _EpochOrder(self, sizes, spec)
        interval = execution.validation_steps or self._order.steps
        validators = [_Validator(validation, interval)] if validation else []
        super().__init__(
            objective.model,
            _arguments(spec, steps, execution, checkpoints),
            data_collator=self._collate,
            train_dataset=Dataset.from_dict({"example": np.arange(len(self._lessons))}),
            processing_class=objective.encoder.tokenizer,
            optimizers=_optimizer(objective.model, spec, steps),
            callbacks=[
                *validators,
                _Supervisor(progress, objective.group, execution.checkpoint_steps),
            ],
        )
        self.remove_callback(PrinterCallback)

    def fit(self, resume_from: int | None) -> tuple[Curve, Curve]:
        """Trains to the last step. Returns the loss of every step, and of every validation."""
        folder = None if resume_from is None else self._checkpoints.path(resume_from)
        if folder and self._scaler.is_enabled():
            self._scaler.load_state_dict(json.loads((folder / _SCALER).read_bytes()))
        self.model.train()
        self.train(folder and str(folder))
        if self.state.global_step < self.state.max_steps:
            raise Cancelled
        history = self.state.log_history
        key = self._validation.digest if self._validation else None
        return (
            [(log["step"], log["loss"]) for log in history if "loss" in log],
            [(log["step"], log[key]) for log in history if key in log],
        )

    def training_step(self, model: PeftModel, inputs: dict[str, Any], *_: object) -> torch.Tensor:
        """In fp16, a step whose gradient overflows is made again at a lower scale."""
        while True:
            loss, scale = self._accumulate(inputs["examples"]), self._scaler.get_scale()
            self._scaler.unscale_(self.optimizer)
            self._scaler.update()
            if self._scaler.get_scale() >= scale or scale < _LEAST_SCALE or not loss.isfinite():
                return loss
            model.zero_grad()

    def _accumulate(self, batch: Sequence[Example]) -> torch.Tensor:
        """The gradients of the micro-batches, whose number varies by step and by process."""
        seed, group = self._objective.spec.seed, self._objective.group
        # Seeding each step makes dropout and sampling the same after a resume.
        torch.manual_seed(seed + 1_000_003 * (self.state.global_step + 1) + group.rank)
        total = torch.zeros((), device=self.args.device)
        scale = self._scaler.scale(torch.ones_like(total))
        for loss in self._objective.losses(batch):
            torch.autograd.backward(loss, scale)
            total += loss.detach()
        group.all_reduce_gradients(self._weights)
        return group.all_reduce(total)

    def _clip_grad_norm(self, _: PeftModel) -> torch.Tensor:
        return torch.nn.utils.clip_grad_norm_(self._weights, self.args.max_grad_norm)

    def _collate(self, batch: list[dict[str, int]]) -> dict[str, Any]:
        return {"examples": [self._lessons[row["example"]] for row in batch]}

    def _get_train_sampler(self, *_: object) -> "_EpochOrder":
        return self._order

    def _save_checkpoint(self, *_: object) -> None:
        if not self._objective.group.is_main:
            return
        files = {
            lora.WEIGHTS: lora.weights_file(self.model),
            OPTIMIZER_NAME: _serialised(self.optimizer.state_dict()),
            SCHEDULER_NAME: _serialised(self.lr_scheduler.state_dict()),
            _SCALER: json.dumps(self._scaler.state_dict()).encode(),
            TRAINER_STATE_NAME: json.dumps(asdict(self.state)).encode(),
        }
        self._checkpoints.save(self.state.global_step, files)

    def _send_telemetry(self) -> None:
        """trl reports each run to the Hub."""


class _EpochOrder(torch.utils.data.Sampler[int]):
    def __init__(self, trainer: SFTTrainer, sizes: list[int], spec: Train) -> None:
        self._trainer, self._sizes, self._spec = trainer, sizes, spec
        self.steps = math.ceil(len(self) / spec.batch_size)

    def __len__(self) -> int:
        return self._spec.epoch_rows(self._sizes)

    def __iter__(self) -> Iterator[int]:
        epoch = self._trainer.state.global_step // self.steps
        return iter(schedule.epoch_order(self._sizes, self._spec, epoch))


class _Validator(TrainerCallback):  # type: ignore[misc]
    """Adds to the trainer's history, which a checkpoint keeps."""

    def __init__(self, validation: Validation, interval: int) -> None:
        self._validation, self._interval = validation, interval

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        step = state.global_step
        if math.isfinite(logs.get("loss", math.nan)) and (
            step % self._interval == 0 or step == state.max_steps
        ):
            loss = self._validation.loss()
            if not math.isfinite(loss):
                raise _diverged("the validation loss", step)
            state.log_history.append({"step": step, self._validation.digest: loss})
            logs["validation_loss"] = loss


class _Supervisor(TrainerCallback):  # type: ignore[misc]
    """After each step: refuses a diverged run, reports, and decides to save or to stop."""

    def __init__(self, progress: Progress, group: ProcessGroup, checkpoint_steps: int) -> None:
        self._progress, self._group, self._checkpoint_steps = progress, group, checkpoint_steps

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" not in logs:
            return
        step, loss = state.global_step, logs["loss"]
        if not (math.isfinite(loss) and math.isfinite(logs.get("grad_norm", 0))):
            raise _diverged("the loss or its gradient", step)
        values = {key: logs[key] for key in _REPORTED if key in logs}
        self._progress.advance("train", step, state.max_steps, f"loss {loss:.3f}", **values)
        if step < state.max_steps:
            stop = self._group.sum(self._progress.stop_requested()) > 0
            control.should_training_stop = stop
            control.should_save = stop or step % self._checkpoint_steps == 0


def _diverged(what: str, step: int) -> SoupError:
    return SoupError(
        f"training diverged: {what} is not finite at step {step:,}",
        "lower `learningRate`, or set `precision: fp32`",
        field=("spec", "train", "learningRate"),
    )


def _arguments(
    spec: Train, steps: int, execution: Execution, checkpoints: Checkpoints
) -> SFTConfig:
    arguments = SFTConfig(
        output_dir=str(checkpoints.folder),
        max_steps=steps,
        per_device_train_batch_size=spec.batch_size,
        max_grad_norm=spec.max_grad_norm,
        seed=spec.seed,
        use_cpu=machine.device() == "cpu",
        bf16=False,
        # An offloaded layer sees to that itself.
        activation_checkpointing=bool(execution.activation_checkpointing)
        and execution.offload == "none",
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    # With several GPUs in sight the trainer would reach for DataParallel, which trl refuses.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments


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
