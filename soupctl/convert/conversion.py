"""Manifests in the making, and the steps that all tools' configs share."""

from dataclasses import replace
from functools import reduce
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from soupctl.convert.chat_formats import ChatFormat
from soupctl.convert.config import Config
from soupctl.convert.datasets import Dataset
from soupctl.convert.launching import LEFT_OUT, UNTRACKED
from soupctl.convert.omissions import Omission, explain
from soupctl.convert.places import model_source
from soupctl.scaffold.drafts import Draft, name_for
from soupctl_crds.diagnostics import Diagnostic, Location, SoupError, dotted
from soupctl_crds.training import Train

_OUR_DEFAULTS = Train.model_validate({"dataset": "any"}).model_dump(by_alias=True)
_SCHEDULERS = {name: name for name in ("linear", "cosine", "constant")} | {
    "constant_with_warmup": "constant"
}
_ADAMW = ("adamw", "adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused")
_OPTIMIZERS = {
    **dict.fromkeys((*_ADAMW, "paged_adamw_32bit"), "adamw"),
    **dict.fromkeys(
        ("adamw_8bit", "adamw_bnb_8bit", "adamw_torch_8bit", "paged_adamw_8bit"), "adamw8bit"
    ),
}

_MOST_DATASETS = 200


class Conversion:
    def __init__(self, tool: str, config: Config, *, fetch: bool = False) -> None:
        self.tool, self.config, self._fetch = tool, config, fetch
        self.model = Draft("Model", "base")
        self.datasets: list[Dataset] = []
        self.adapter = Draft("Adapter", name_for(config.path.name, "main"), {"model": "base"})
        self.notes: list[str] = []
        """Where the run will differ although no setting was left out."""
        self.has_media = False
        self._reasons: dict[str, tuple[str, bool]] = {}
        self._origins: dict[str, str] = {}

    def drafts(self) -> list[Draft]:
        """Raises, at the setting that it came from, if a value is one that we refuse."""
        drafts = [self.model, *(dataset.draft for dataset in self.datasets), self.adapter]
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
        reasons = {key: explain(key) for key in self.config.unread()} | self._reasons
        found = (Omission(key, self.config.locate(key).line, *why) for key, why in reasons.items())
        return sorted(found, key=lambda omission: omission.line or 0)

    def omit(self, key: str, reason: str, *, changes_result: bool = True) -> None:
        self._reasons[key] = reason, changes_result

    def is_omitted(self, key: str) -> bool:
        return key in self._reasons

    def keep_trainer(self, trainer: str, share: str, *files: str | None) -> None:
        """Have the tool itself train. `share` names a setting of its own."""
        if self.has_media:
            message = f"soupctl cannot hand images or audio to {self.tool}"
            raise SoupError(message, "convert without `--keep-trainer`")
        for key in (k for k in UNTRACKED if k in self.config or self.config.under(f"{k}[")):
            message = f"`{key}` brings in {UNTRACKED[key]} that would be missing from the lineage"
            raise self.config.error(key, message, "remove it, or convert without `--keep-trainer`")
        if unused := [f"`{key}`" for key in self.config.unread() if key in LEFT_OUT]:
            self.notes.append(f"{self.tool} is not given {', '.join(unused)}.")
        if not (path := self.config.path.resolve()).is_relative_to(Path.cwd().resolve()):
            message = f"{self.config.path} is outside this folder, which becomes the workspace"
            raise SoupError(message, "copy it here, or convert in the folder that the tool runs in")
        name = path.relative_to(Path.cwd().resolve()).as_posix()
        places = ("{base}", "{data}", "{out}", "{checkpoints}")
        self.adapter.spec["train"] = {
            "dataset": self.adapter.spec["train"]["dataset"],
            "command": ["soupctl", "launch", trainer, name, *places],
            "files": [name, *(each for each in files if each and not Path(each).is_absolute())],
        }
        self.adapter.comments.clear()
        self.notes.append(
            f"{self.tool} trains by {name}, but on the Model and the Datasets below, whatever "
            "that names. List its variables under `env`, and its lockfile under `files`."
        )
        if any("holdout" in dataset.draft.spec for dataset in self.datasets):
            self.notes.append(
                f"It never gets the `holdout`, and takes its `{share}` from the rest."
            )

    def leave_to_the_trainer(self, but: tuple[str, ...]) -> None:
        """Count every setting as carried over, except those that begin like these."""
        for key in self.config.unread():
            if not key.startswith(but):
                self.config.take(key)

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

    def base(self, key: str) -> None:
        source = self.config.needed(key)
        self.model.name = self.adapter.spec["model"] = name_for(source, "base")
        self.model.put("source", model_source(source, self.config.path))

    def pin(self, revision: str) -> None:
        if self.model.spec["source"].startswith("hf://") and (at := self.config.text(revision)):
            self.model.put("revision", at)
        if self.config.flag("trust_remote_code"):
            self.model.put("trustRemoteCode", True)

    def chat_format(self, written: ChatFormat) -> None:
        self.model.put("chatTemplate", written.jinja())
        self.stop_at(*filter(None, [written.stop]))

    def stop_at(self, *tokens: str) -> None:
        if stops := list(dict.fromkeys([*self.model.spec.get("stopTokens", ()), *tokens])):
            self.model.put("stopTokens", stops)

    def dataset(self, called: str, sources: list[str]) -> Dataset:
        if len(self.datasets) == _MOST_DATASETS:
            message = f"this config has more than the limit of {_MOST_DATASETS} datasets"
            raise SoupError(message, "join their files", location=Location(str(self.config.path)))
        stem, taken = name_for(called, "data"), [each.draft.name for each in self.datasets]
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        spec: dict[str, Any] = {"source": sources[0] if len(sources) == 1 else sources}
        draft = Draft("Dataset", next(name for name in names if name not in taken), spec)
        self.datasets.append(Dataset(draft, self.config.path, self.notes, fetch=self._fetch))
        self.adapter.put("train.dataset", [*taken, draft.name] if taken else draft.name)
        return self.datasets[-1]

    def holdout(self, key: str, default: float = 0) -> None:
        self._origins["holdout"] = key
        given = self.config.number(key)
        if (share := default if given is None else given) >= 1:
            return self.omit(key, "`holdout` is a share of the rows, not a count")
        for dataset in self.datasets if share else ():
            dataset.draft.put(
                "holdout", share, f"{self.tool}'s default." if given is None else None
            )
        return None

    def length(self, epochs: str, default: float) -> None:
        if (steps := self.config.number("max_steps") or 0) <= 0:
            return self.number("epochs", epochs, default)
        if epochs in self.config:
            self.omit(epochs, "`max_steps` overrides it", changes_result=False)
        return self.put("maxSteps", steps, "max_steps")

    def batch(self, key: str, rows: float, accumulation: str, default: int) -> None:
        self._origins["train.batchSize"] = key
        passes = default if (given := self.config.number(accumulation)) is None else given
        why = f"{rows} at a time x {passes} accumulated, on one device."
        if workers := self.config.number("ray_num_workers"):
            rows, why = rows * workers, why.replace("one device", f"each of {workers} workers")
        self.adapter.put("train.batchSize", rows * passes, why)

    def count_packs_in_rows(self, key: str) -> None:
        """Where the tool's batch counts packs of `maxLength` tokens, and ours counts rows."""
        train = self.adapter.spec["train"]
        packs, room = train["batchSize"], train.get("maxLength", _OUR_DEFAULTS["maxLength"])
        samples = [dataset.row_tokens() for dataset in self.datasets]
        if not all(samples) or room < 1:
            reason = "`batchSize` counts packs, so it is too low: multiply it by the rows in a "
            return self.omit(key, reason + "pack, or convert with the data at hand or `--fetch`")
        mean = fmean(min(tokens, room) for sample in samples for tokens in sample)
        why = f"An estimate: {packs} packs of {room} tokens, at about {mean:.0f} tokens a row."
        self.adapter.put("train.batchSize", round(packs * room / mean), why)
        return self.notes.append(f"{self.tool}'s batch counts packs. `batchSize` is in rows. {why}")

    def optimizer(self, key: str) -> None:
        name = self.config.text(key) or "adamw"
        if name not in _OPTIMIZERS:
            self.omit(key, "`optimizer` is `adamw` or `adamw8bit`")
        if _OPTIMIZERS.get(name) == "adamw8bit" or name == "adamw_torch_4bit":
            self.put("optimizer", "adamw8bit", key)
        for part in ("beta1", "beta2", "epsilon"):
            self.number(f"adam{part.title()}", f"adam_{part}")

    def schedule(self, key: str, default: str, ratio: str, warmup: float) -> None:
        name = self.config.text(key)
        if name and name not in _SCHEDULERS:
            self.omit(key, "`scheduler` is `linear`, `cosine` or `constant`")
        self.put("scheduler", _SCHEDULERS.get(name or ""), key, default)
        steps = self.config.number("warmup_steps")
        if name == "constant":  # transformers' `constant` ignores any warm-up.
            self.put("warmup", 0, key)
            for idle in filter(self.config.__contains__, ("warmup_steps", ratio)):
                self.omit(idle, "`constant` has no warm-up", changes_result=False)
        elif steps:
            self.put("warmup" if steps < 1 else "warmupSteps", steps, "warmup_steps")
            if ratio in self.config:
                self.omit(ratio, "`warmup_steps` overrides it", changes_result=False)
        elif steps == 0 and ratio not in self.config:
            self.put("warmup", 0, "warmup_steps")
        else:
            self.number("warmup", ratio, warmup)

    def precision(self) -> None:
        is_auto = self.config.text("bf16") == "auto"
        if not is_auto and self.config.flag("bf16"):
            self.put("precision", "bf16", "bf16")
            if self.config.flag("fp16"):
                self.omit("fp16", "`bf16` is set too")
        elif self.config.flag("fp16"):
            self.put("precision", "fp16", "fp16")

    def execution(self, prefix: str = "") -> None:
        for key, field in (("save_steps", "checkpointSteps"), ("eval_steps", "validationSteps")):
            if (steps := self.config.number(prefix + key) or 0) >= 1:
                self.adapter.put(f"execution.{field}", steps)
            elif steps:
                reason = f"`execution.{field}` is a count of steps"
                self.omit(prefix + key, reason, changes_result=False)
        if (self.config.text(prefix + "gradient_checkpointing") or "false").lower() != "false":
            self.adapter.put("execution.activationCheckpointing", True)

    def cuts_long_rows(self) -> None:
        if self.adapter.spec["train"].get("method") != "pretrain":
            self.notes.append(
                f"{self.tool} cuts long rows short. soupctl refuses them, unless `overflow: drop`."
            )
