"""`doctor`: what this machine is, and whether each compute path gives the plain result on it."""

from dataclasses import asdict, dataclass
from typing import Any

from soupctl_reconcilers import __version__
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.hardware import host


@dataclass(frozen=True)
class Tried:
    path: str
    precision: str
    is_kernel: bool
    agrees: bool
    error: float | None
    tolerance: float
    failure: str | None


@dataclass(frozen=True)
class Examination:
    soupctl: str
    device: str
    environment: dict[str, Any]
    paths: list[Tried]


def examine() -> Examination:
    require_extra("train", "`doctor`")
    from soupctl_reconcilers.llm import doctor, machine

    machine.require_usable(host.accelerator())
    paths = [
        Tried(
            each.path, each.precision, each.is_kernel, each.verdict.agrees, **asdict(each.verdict)
        )
        for each in doctor.examine()
    ]
    pin = host.installed({*host.STACK, "bitsandbytes"})
    return Examination(__version__, doctor.device_name(), pin.plain(), paths)
