"""Manifests in the making, and the steps that all tools' configs share."""

import posixpath
import re
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

from soupctl.convert.config import Config
from soupctl.scaffold.drafts import Draft, name_for
from soupctl_crds.dataset import HUB
from soupctl_crds.diagnostics import Diagnostic, SoupError, dotted
from soupctl_crds.training import Train
from soupctl_reconcilers.records.formats.dispatch import format_by_name

_OUR_DEFAULTS = Train.model_validate({"dataset": "any"}).model_dump(by_alias=True)
_SCHEDULERS = {name: name for name in ("linear", "cosine", "constant")} | {
    "constant_with_warmup": "constant"
}
_REASONS = {
    r"output(_dir)?|overwrite_output_dir|hub_model_id|push_to_hub": "a Release says where it goes",
    r".*(packing|multipack|flash_att|pad_to_sequence_len|group_by_length).*": (
        "soupctl packs rows and picks kernels itself"
    ),
    r".*(template|template_jinja)": "the model's own is used, or the Model's `chatTemplate` file",
    r"(training\.)?(optim|optimizer)": "the optimizer is always AdamW",
    r"(eval|test)_dataset.*|eval\..*": "declare a Dataset, and name it in a Gate's check",
    r".*(wandb|mlflow|swanlab|logging|report_to|plot_loss).*": "soupctl records the run itself",
    r"lora_model_dir|adapter_name_or_path": "`import` that adapter, and name it in `train.from`",
}


@dataclass(frozen=True)
class Omission:
    setting: str
    line: int | None
    reason: str


class Conversion:
    def __init__(self, tool: str, config: Config) -> None:
        self.tool, self.config = tool, config
        self.model = Draft("Model", "base")
        self.datasets: list[Draft] = []
        self.adapter = Draft("Adapter", name_for(config.path.name, "main"), {"model": "base"})
        self.notes: list[str] = []
        """Where the run will differ although no setting was left out."""
        self._reasons: dict[str, str] = {}
        self._origins: dict[str, str] = {}

    def drafts(self) -> list[Draft]:
        """Raises, at the setting that it came from, if a value is one that we refuse."""
        drafts = [self.model, *self.datasets, self.adapter]
        problems: list[Diagnostic] = []
        for draft in drafts:
            try:
                draft.check()
            except SoupError as error:
                problems += error.diagnostics
        if problems:
            raise SoupError.of(
                replace(
                    found, location=self.config.locate(self._origins.get(dotted(found.field), ""))
                )
                for found in problems
            )
        return drafts

    def omissions(self) -> list[Omission]:
        reasons = {key: _reason(key) for key in self.config.unread()} | self._reasons
        found = (Omission(key, self.config.locate(key).line, why) for key, why in reasons.items())
        return sorted(found, key=lambda omission: omission.line or 0)

    def omit(self, key: str, reason: str) -> None:
        self._reasons[key] = reason

    def put(self, field: str, value: object, key: str, default: object = None) -> None:
        """Sets a field of `train` to what `key` gave, or to a default that is not ours."""
        self._origins[f"train.{field}"] = key
        if value is not None:
            self.adapter.put(f"train.{field}", value)
        elif default not in (None, reduce(dict.__getitem__, field.split("."), _OUR_DEFAULTS)):
            self.adapter.put(f"train.{field}", default, f"{self.tool}'s default.")

    def number(self, field: str, key: str, default: float | None = None) -> None:
        self.put(field, self.config.number(key), key, default)

    def switch(self, field: str, key: str) -> None:
        self.put(field, self.config.flag(key) or None, key)

    def find(self, path: str) -> Path | None:
        """The tool ran in the current folder, or in one that holds the config."""
        folders = (Path(), *self.config.path.resolve().parents)
        return next((found for folder in folders if (found := folder / path).exists()), None)

    def base(self, key: str) -> None:
        source = self.config.needed(key)
        self.model.name = self.adapter.spec["model"] = name_for(source, "base")
        self.model.put("source", f"hf://{source}" if self._is_on_hub(source) else _place(source))

    def pin(self, revision: str) -> None:
        if self.model.spec["source"].startswith("hf://") and (at := self.config.text(revision)):
            self.model.put("revision", at)
        if self.config.flag("trust_remote_code"):
            self.model.put("trustRemoteCode", True)

    def source(self, path: str, files: list[str] | None = None) -> list[str]:
        """A dataset's files, from a path or a Hub id and perhaps the files within it."""
        if not format_by_name(path) and self._is_on_hub(path):
            return self.on_hub(path, files)
        if files:
            return [_place(posixpath.join(path, file)) for file in files]
        found = self.find(path)
        return [_place(posixpath.join(path, "*") if found and found.is_dir() else path)]

    def on_hub(self, repository: str, files: list[str] | None = None) -> list[str]:
        if not files:
            self.notes.append(
                f"Unless {repository} has one data file, add its training files to `source`; "
                "`soupctl plan` lists them."
            )
        return [f"{HUB}{repository}/{file}".rstrip("/") for file in files or [""]]

    def dataset(self, called: str, sources: list[str]) -> Draft:
        stem, taken = name_for(called, "data"), {draft.name for draft in self.datasets}
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        spec: dict[str, Any] = {"source": sources[0] if len(sources) == 1 else sources}
        self.datasets.append(Draft("Dataset", next(n for n in names if n not in taken), spec))
        mixture = [draft.name for draft in self.datasets]
        self.adapter.put("train.dataset", mixture if taken else mixture[0])
        return self.datasets[-1]

    def holdout(self, key: str, default: float = 0) -> None:
        self._origins["holdout"] = key
        given = self.config.number(key)
        if (share := default if given is None else given) >= 1:
            return self.omit(key, "`holdout` is a share of the rows, not a count")
        for draft in self.datasets if share else ():
            draft.put("holdout", share, f"{self.tool}'s default." if given is None else None)
        return None

    def length(self, epochs: str, default: float) -> None:
        if (steps := self.config.number("max_steps") or 0) <= 0:
            return self.number("epochs", epochs, default)
        if epochs in self.config:
            self.omit(epochs, "`max_steps` overrides it")
        return self.put("maxSteps", steps, "max_steps")

    def batch(self, key: str, rows: float, accumulation: str, default: int) -> None:
        self._origins["train.batchSize"] = key
        passes = default if (given := self.config.number(accumulation)) is None else given
        why = f"{rows} at a time x {passes} accumulated, on one device."
        self.adapter.put("train.batchSize", rows * passes, why)

    def schedule(self, key: str, default: str, ratio: str, warmup: float) -> None:
        name = self.config.text(key)
        if name and name not in _SCHEDULERS:
            self.omit(key, "`scheduler` is `linear`, `cosine` or `constant`")
        self.put("scheduler", _SCHEDULERS.get(name or ""), key, default)
        steps, total = self.config.number("warmup_steps"), self.config.number("max_steps") or 0
        if name == "constant":  # transformers' `constant` ignores any warm-up.
            self.put("warmup", 0, key)
            if steps:
                self.omit("warmup_steps", "`constant` has no warm-up")
        elif steps and (steps < 1 or steps < total):
            self.put("warmup", steps if steps < 1 else round(steps / total, 6), "warmup_steps")
        elif steps:
            self.omit("warmup_steps", "set `warmup` to their share of the steps that `plan` shows")
        elif steps == 0 and ratio not in self.config:
            self.put("warmup", 0, "warmup_steps")
        else:
            self.number("warmup", ratio, warmup)

    def precision(self) -> None:
        if self.config.text("bf16") != "auto" and self.config.flag("bf16"):
            self.put("precision", "bf16", "bf16")
        if self.config.flag("fp16"):
            self.omit("fp16", "`precision` is `bf16` or `fp32`")

    def execution(self, prefix: str = "") -> None:
        for key, field in (("save_steps", "checkpointSteps"), ("eval_steps", "validationSteps")):
            if (steps := self.config.number(prefix + key) or 0) >= 1:
                self.adapter.put(f"execution.{field}", steps)
            elif steps:
                self.omit(prefix + key, f"`execution.{field}` is a count of steps")
        if (self.config.text(prefix + "gradient_checkpointing") or "false").lower() != "false":
            self.adapter.put("execution.activationCheckpointing", True)

    def cuts_long_rows(self) -> None:
        if self.adapter.spec["train"].get("method") != "pretrain":
            self.notes.append(
                f"{self.tool} cuts long rows short. soupctl refuses them, unless `overflow: drop`."
            )

    def _is_on_hub(self, name: str) -> bool:
        return bool(re.fullmatch(r"\w[\w.-]{0,95}(/[\w.-]{1,96})?", name)) and not self.find(name)


def _place(path: str) -> str:
    if "://" in path:
        return path
    return posixpath.normpath(posixpath.expanduser(path.replace("\\", "/")))


def _reason(key: str) -> str:
    known = (why for pattern, why in _REASONS.items() if re.fullmatch(pattern, key))
    return next(known, "soupctl has no such setting for this run")
