"""Will it fit, and how long will it take? Answered without torch or a tokenizer."""

import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from math import ceil
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.execution import Execution
from soupctl_crds.training import Lora, Train
from soupctl_reconcilers.bases.model_files import base_at, model_folder
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.llm.memory.dimensions import inherited, read_dimensions
from soupctl_reconcilers.llm.memory.footprint import Device, Footprint, Lengths, gigabytes
from soupctl_reconcilers.llm.rounds import Round
from soupctl_reconcilers.llm.targets import fusion_notices
from soupctl_reconcilers.outputs import CONFIG, AdapterOutputs, DatasetOutputs, ModelOutputs

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.train.run import Preflight, Trained


@dataclass(frozen=True)
class Estimate:
    summary: str
    figures: Mapping[str, float] = field(default_factory=dict)
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Estimator:
    """It learns from each preflight and each run, through the cache."""

    spec: Train
    execution: Execution
    model: ModelOutputs | None
    datasets: list[DatasetOutputs]
    parent: AdapterOutputs | None
    context: Context

    def estimate(self, part: Round) -> Estimate:
        tokenised = self.context.cache.recall(*self._lengths_key)
        sizes = tokenised["sizes"] if tokenised else [data.train.rows for data in self.datasets]
        if (early := self.spec.early_stopping) and not tokenised:
            sizes = [max(1, rows - ceil(early.share * rows)) for rows in sizes]
        lengths = Lengths(**tokenised["lengths"]) if tokenised else None
        taken = part.steps(total := self.spec.steps(self.spec.epoch_rows(sizes)))
        figures: dict[str, float] = {"steps": (steps := len(taken))}
        extent = f"{'up to ' if early else ''}{count(steps, 'step')}"
        if steps < total:
            extent = f"steps {taken[0]:,} to {taken[-1]:,} of {total:,}"
        words = [f"{extent} over {count(sum(sizes), 'row')}"]
        if (processes := self.execution.processes) > 1:
            words[0] += f" in {processes:,} processes"

        footprint = self._footprint(lengths or Lengths.bound(self.spec))
        if footprint is None:
            return Estimate(words[0], figures)
        fit, notices = next(footprint.candidates(self.execution)), self._notices(footprint)
        try:
            found = replace(footprint, lengths=lengths or Lengths.least()).fit(self.execution)
            fit = found if lengths else fit
        except SoupError as error:
            notices.append(f"it will not fit here: {error}; {error.diagnostics[0].remedy}")

        if per_step := self._seconds_per_step(lengths, fit.activation_checkpointing):
            figures["seconds"] = seconds = ceil(steps * per_step)
            words.append(f"about {_duration(seconds)} here")
            if (price := self.execution.price_per_hour) is not None:
                figures["cost"] = round(cost(seconds, price), 4)
                words.append(f"costing {figures['cost']:,.2f}")
        figures["peak_bytes"] = fit.peak
        size = gigabytes(fit.peak)
        words.append(
            size if lengths else f"up to {size} for rows of {self.spec.max_length:,} tokens"
        )
        return Estimate(", ".join(words), figures, tuple(notices))

    def note_lengths(self, found: "Preflight") -> None:
        value = {"sizes": found.sizes, "lengths": asdict(found.lengths)}
        self.context.cache.remember(*self._lengths_key, value=value)

    def note_rate(self, run: "Trained") -> None:
        self.note_lengths(run)
        per_row = run.seconds_per_step / self._rows_per_step(run.sizes)
        row_bytes = self._row_bytes()
        rate = {
            "token": per_row / self._tokens_per_row(run.lengths),
            "byte": per_row / row_bytes if row_bytes else None,
        }
        recomputed = run.execution.activation_checkpointing or run.execution.offload != "none"
        key = self._rate_key(recomputed)
        self.context.cache.remember(*key, value=rate)

    def _footprint(self, lengths: Lengths) -> Footprint | None:
        if self.model is None or self.context.purpose is Purpose.OFFLINE:
            return None
        if self.context.site is Site.CLIENT:  # Its memory and speed say nothing of a worker's.
            return None
        dims = read_dimensions(
            model_folder(self.model.source, self.model.commit, self.context.root)
        )
        if dims is None:
            return None
        return Footprint(dims, self.spec, self._shape(), lengths, self._device())

    def _notices(self, footprint: Footprint) -> list[str]:
        """Predict the notices that training will give, as far as they need no torch."""
        from soupctl_reconcilers.llm.stop_tokens import untrained_stop_notices

        assert self.model is not None
        lora, folder = (
            footprint.lora,
            model_folder(self.model.source, self.model.commit, self.context.root),
        )
        notices = list(fusion_notices(lora, footprint.dims.linear))
        with suppress(SoupError):  # The template of a model that is not applied yet.
            base = base_at(folder, self.model, self.context.store)
            key = "untrained stops", base.digest, lora.modules_to_save
            notices += self.context.cache.memo(
                *key, compute=lambda: untrained_stop_notices(base, lora)
            )
        return notices

    def _shape(self) -> Lora:
        """A parent that is not built yet is taken to have the default shape."""
        with suppress(SoupError):
            if self.parent:
                config = self.context.store.read(self.parent.files[CONFIG])
                return inherited(config, self.spec.lora.dropout)
        return self.spec.lora

    def _device(self) -> Device:
        return Device.here(self.spec.precision, self.execution.processes)

    def _seconds_per_step(self, lengths: Lengths | None, checkpointing: bool) -> float | None:
        """Rows that are not tokenised yet are measured by their size instead."""
        if (rate := self.context.cache.recall(*self._rate_key(checkpointing))) is None:
            return None
        rows = self._rows_per_step([data.train.rows for data in self.datasets])
        if lengths:
            return float(rows * rate["token"] * self._tokens_per_row(lengths))
        return float(rows * (rate["byte"] or 0) * self._row_bytes())

    def _rows_per_step(self, sizes: list[int]) -> float:
        rows = self.spec.epoch_rows(sizes)
        return rows / ceil(rows / self.spec.batch_size)

    def _tokens_per_row(self, lengths: Lengths) -> float:
        """What all rows share is computed once for the batch."""
        own = lengths.per_row * (lengths.mean - lengths.shared)
        return own + lengths.shared / self.spec.batch_size

    def _row_bytes(self) -> float:
        try:
            size = sum(
                self.context.cache.blob(data.digest).stat().st_size for data in self.datasets
            )
        except OSError:
            return 0
        return size / sum(data.rows for data in self.datasets)

    @property
    def _lengths_key(self) -> tuple[object, ...]:
        spec, rows = self.spec, [data.train.digest for data in self.datasets]
        settings = spec.method, spec.max_length, spec.overflow, spec.max_new_tokens
        aside = spec.early_stopping.share if spec.early_stopping else None
        return "lengths", self.model and self.model.digest, rows, settings, aside

    def _rate_key(self, checkpointing: bool) -> tuple[object, ...]:
        spec, processes = self.spec, self.execution.processes
        # Several processes are given their threads by the executor, which `plan` cannot see.
        threads = os.environ.get("OMP_NUM_THREADS") if processes == 1 else None
        machine = platform.node(), host.platform_name(), processes, threads
        work = spec.method, spec.generations, spec.max_new_tokens, self._shape().use_dora
        numbers = self._device().precision, spec.quantization, self.execution.spreads_the_base
        return (
            "rate",
            self.model and self.model.files_digest,
            machine,
            work,
            numbers,
            checkpointing,
        )


def cost(seconds: float, price_per_hour: float) -> float:
    return seconds / 3600 * price_per_hour


def _duration(seconds: int) -> str:
    if seconds < 90:
        return f"{seconds} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"
