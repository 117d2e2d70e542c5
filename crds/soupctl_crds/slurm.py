"""`Workspace.spec.executor.slurm`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.fields import FieldError, OneOrMore, Place, Schema, provenance

_TIME = re.compile(r"(?:(\d{1,4})-)?(\d{1,6})(?::([0-5]?\d))?(?::([0-5]?\d))?")
_FEWEST_MINUTES = 5
"""A job is told to stop two or three minutes before its limit."""
_OURS = (
    *("array", "chdir", "clusters", "error", "export", "export-file", "get-user-env", "job-name"),
    *("no-requeue", "nodes", "open-mode", "output", "signal", "test-only", "wait", "wrap"),
)
_FIELDS = ("account", "partition", "time")


def _word(text: str) -> str:
    if re.fullmatch(r"\w[\w.,@+-]*", text, re.ASCII):
        return text
    raise FieldError(f"`{text}` is not a name that Slurm would have", "give the name alone")


def _time(text: str) -> str:
    if not (found := _TIME.fullmatch(text)):
        raise FieldError(f"`{text}` is not a time limit", "write `HH:MM:SS` or `DAYS-HH:MM:SS`")
    days, first, second, third = found.groups()
    in_hours = days is not None or third is not None
    minutes = 60 * (24 * int(days or 0) + int(first)) + int(second or 0) if in_hours else int(first)
    if minutes < _FEWEST_MINUTES:
        message = f"Slurm reads this as under {_FEWEST_MINUTES} minutes, in which nothing is saved"
        raise FieldError(message, "write `HH:MM:SS`")
    return text


def _option(text: str) -> str:
    if not (found := re.fullmatch(r"--([a-z][a-z-]*)(=[^\0]*)?", text)):
        raise FieldError("this is not one long option of sbatch", "write it as `--qos=high`")
    if (name := found[1]) in _FIELDS:
        raise FieldError(f"`--{name}` has a field of its own", f"use `{name}`")
    if any(each.startswith(name) for each in _OURS):  # sbatch takes abbreviations.
        raise FieldError(f"soupctl decides `--{name}` itself", "remove it")
    return text


Word = Annotated[str, AfterValidator(_word)]


class Slurm(Schema):
    partition: Word | None = provenance("Omitted: the cluster's default.", None)
    account: Word | None = provenance("Omitted: your default.", None)
    gpus: int = provenance("For each of `execution.processes`.", 0, ge=0)
    gpu_type: Word | None = provenance("As in `a100`. Omitted: any.", None)
    time: Annotated[str, AfterValidator(_time)] | None = provenance(
        "Of one turn, after which a job saves and queues again. Omitted: the partition's.",
        None,
    )
    setup: OneOrMore[str] = provenance(
        "Lines of bash to run first, such as `module load cuda`.", ()
    )
    options: OneOrMore[Annotated[str, AfterValidator(_option)]] = provenance(
        "Other long options of sbatch, as in `--mem=32G`.", ()
    )
    logs: Place | None = provenance(
        "A folder that the nodes share with this machine. Omitted: `~/.local/state/soupctl`.", None
    )

    @model_validator(mode="after")
    def _asks_for_gpus_once(self) -> Self:
        if self.gpu_type and not self.gpus:
            raise FieldError("no GPU is asked for", "add `gpus: 1`", "gpuType")
        if self.gpus and any(each.startswith(("--gres=", "--gpus")) for each in self.options):
            raise FieldError("`options` ask for GPUs too", "keep one of the two", "gpus")
        return self
