"""trl's SFT trainer, given our row order, packs, loss and checkpoints."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from peft import PeftModel
from torch.optim.lr_scheduler import LambdaLR
from transformers import PreTrainedTokenizerBase, PrinterCallback, TrainerCallback
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from trl import SFTConfig, SFTTrainer

from soupctl_crds.adapter import Execution, Train
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm import lora, machine, schedule
from soupctl_reconcilers.llm.checkpoints import Checkpoints
from soupctl_reconcilers.llm.fallback import router_loss_weight
from soupctl_reconcilers.llm.packs import Layout, Pack, cross_entropy, forward, packs
from soupctl_reconcilers.llm.sequence import Example
from soupctl_reconcilers.progress import Progress, Stopped


class PackedTrainer(SFTTrainer):  # type: ignore[misc]
    def __init__(
        self,
        model: PeftModel,
        tokenizer: PreTrainedTokenizerBase,
        examples: Sequence[Example],
        spec: Train,
        execution: Execution,
        *,
        layout: Layout,
        checkpoints: Checkpoints,
        progress: Progress,
    ) -> None:
        steps = schedule.total_steps(len(examples), spec)
        self._spec, self._examples, self._checkpoints = spec, examples, checkpoints
        self._layout, self._budget = layout, execution.pack_tokens or machine.pack_tokens()
        super().__init__(
            model,
            _arguments(spec, steps, checkpoints),
            data_collator=self._collate,
            train_dataset=Dataset.from_dict({"example": np.arange(len(examples))}),
            processing_class=tokenizer,
            optimizers=_optimizer(model, spec, steps),
            callbacks=[_Supervisor(progress, execution.checkpoint_steps)],
        )
        self.remove_callback(PrinterCallback)

    def fit(self, resume_from: int | None) -> list[tuple[int, float]]:
        """Trains to the last step, and returns the loss of every step."""
        self.train(None if resume_from is None else str(self._checkpoints.path(resume_from)))
        if self.state.global_step < self.state.max_steps:
            raise Stopped
        return [(log["step"], log["loss"]) for log in self.state.log_history if "loss" in log]

    def training_step(self, model: PeftModel, inputs: dict[str, Any], *_: object) -> torch.Tensor:
        """Accumulates over the batch's packs, whose number varies from step to step."""
        model.train()
        # Seeding each step makes dropout the same after a resume, with no state to save.
        torch.manual_seed(self._spec.seed + 1_000_003 * (self.state.global_step + 1))
        sequences = inputs["sequences"]
        labels = sum(int(sequence.trained.sum()) for sequence in sequences)
        total = torch.zeros((), device=self.args.device)
        for pack in packs(model, sequences, self._layout, self._budget):
            loss = self._summed_loss(model, pack) / labels
            self.accelerator.backward(loss)
            total += loss.detach()
        return total

    def _summed_loss(self, model: PeftModel, pack: Pack) -> torch.Tensor:
        if not (weight := router_loss_weight(model)):
            return cross_entropy(forward(model, pack.inputs, pack.sources), pack).sum()
        outputs = forward(model, {**pack.inputs, "output_router_logits": True}, pack.sources)
        balance: torch.Tensor = weight * outputs.aux_loss
        return (cross_entropy(outputs, pack) + balance).sum()

    def _collate(self, batch: list[dict[str, int]]) -> dict[str, Any]:
        return {"sequences": [s for row in batch for s in self._examples[row["example"]]]}

    def _get_train_sampler(self, *_: object) -> "_EpochOrder":
        return _EpochOrder(self, len(self._examples), self._spec)

    def _save_checkpoint(self, *_: object) -> None:
        files = {
            lora.WEIGHTS: lora.weights_file(self.model),
            OPTIMIZER_NAME: _serialised(self.optimizer.state_dict()),
            SCHEDULER_NAME: _serialised(self.lr_scheduler.state_dict()),
            TRAINER_STATE_NAME: json.dumps(asdict(self.state)).encode(),
        }
        self._checkpoints.save(self.state.global_step, files)

    def _send_telemetry(self) -> None:
        """trl reports each run to the Hub."""


class _EpochOrder(torch.utils.data.Sampler[int]):
    def __init__(self, trainer: SFTTrainer, rows: int, spec: Train) -> None:
        self._trainer, self._rows, self._spec = trainer, rows, spec

    def __len__(self) -> int:
        return self._rows

    def __iter__(self) -> Iterator[int]:
        epoch = self._trainer.state.global_step // schedule.steps_per_epoch(self._rows, self._spec)
        return iter(schedule.row_order(self._rows, self._spec.seed, epoch))


class _Supervisor(TrainerCallback):  # type: ignore[misc]
    """After each step: refuses a diverged run, reports, and decides to save or to stop."""

    def __init__(self, progress: Progress, checkpoint_steps: int) -> None:
        self._progress, self._checkpoint_steps = progress, checkpoint_steps

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" not in logs:
            return
        step, loss = state.global_step, logs["loss"]
        if not (math.isfinite(loss) and math.isfinite(logs.get("grad_norm", 0))):
            raise SoupError(
                f"training diverged: the loss or its gradient is not finite at step {step:,}",
                "lower `learningRate`, or set `precision: fp32`",
                field=("spec", "train", "learningRate"),
            )
        self._progress.advance("train", step, state.max_steps, f"loss {loss:.3f}")
        if step < state.max_steps:
            stop = control.should_training_stop = self._progress.stop_requested()
            control.should_save = stop or step % self._checkpoint_steps == 0


def _arguments(spec: Train, steps: int, checkpoints: Checkpoints) -> SFTConfig:
    arguments = SFTConfig(
        output_dir=str(checkpoints.folder),
        max_steps=steps,
        per_device_train_batch_size=spec.batch_size,
        max_grad_norm=spec.max_grad_norm,
        seed=spec.seed,
        use_cpu=machine.device() == "cpu",
        bf16=False,
        activation_checkpointing=False,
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
    optimizer = torch.optim.AdamW(
        [parameter for parameter in model.parameters() if parameter.requires_grad],
        lr=spec.learning_rate,
        weight_decay=spec.weight_decay,
        fused=True,
    )
    return optimizer, LambdaLR(optimizer, lambda step: schedule.rate_factor(step, steps, spec))


def _serialised(state: dict[str, Any]) -> bytes:
    """Writing to a file, torch would report a full disk as a corrupt archive."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()
