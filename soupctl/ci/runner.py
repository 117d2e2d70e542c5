"""A machine that starts empty, has only so much time, and takes its disk with it."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Timer

from soupctl.engine.config.workspace import Workspace
from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.environment import EnvironmentSpec
from soupctl_crds.gate import GateSpec
from soupctl_reconcilers.events import CancelToken
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.outputs import Pin
from soupctl_reconcilers.sources.pins import requirements
from soupctl_reconcilers.store import mirror


@dataclass(frozen=True)
class Install:
    python: str
    extras: str
    requirements: str


def install_for(
    workspace: Workspace, spec: EnvironmentSpec, pins: dict[str, Pin], platform: str, *, repin: bool
) -> Install:
    """Without a pin of its own it takes another's versions, but not its builds or Python patch."""
    pin = own = pins.get(platform)
    if own is None and (other := next(iter(pins.values()), None)):
        versions = {name: version.partition("+")[0] for name, version in other.packages.items()}
        pin = other.model_copy(update={"platform": platform, "packages": versions})
    python = (pin or host.installed(())).python
    return Install(
        python if own and not repin else python.rpartition(".")[0],
        ",".join(_extras(workspace)),
        requirements(spec, pin),
    )


def platform_name() -> str:
    """As `host.platform_name` will have it, once torch is there."""
    system, _, accelerator = host.platform_name().rpartition("-")
    lister = shutil.which("nvidia-smi")
    if lister and subprocess.run([lister, "-L"], capture_output=True).stdout.startswith(b"GPU"):
        return f"{system}-cuda"
    return f"{system}-{'hip' if Path('/dev/kfd').exists() else accelerator}"


@contextmanager
def time_limit(minutes: float | None, tell: Callable[[str], None]) -> Iterator[CancelToken]:
    """Meanwhile checkpoints go to the store, where the next runner finds them."""
    token = CancelToken()

    def stop() -> None:
        tell(f"Stopping after {minutes:g} minutes. Run it again to resume.")
        token.cancel()

    with ExitStack() as afterwards:
        if mirror.SWITCH not in os.environ:
            os.environ[mirror.SWITCH] = "1"
            afterwards.callback(os.environ.pop, mirror.SWITCH)
        if minutes is not None:
            (timer := Timer(60 * minutes, stop)).start()
            afterwards.callback(timer.cancel)
        yield token


def _extras(workspace: Workspace) -> list[str]:
    specs = [manifest.spec for manifest in workspace.manifests.valid.values()]
    trainings = [spec.train for spec in specs if isinstance(spec, AdapterSpec) and spec.train]
    checks = [check for spec in specs if isinstance(spec, GateSpec) for check in spec.checks]
    is_needed = {
        "train": True,
        "qlora": any(t.quantization or t.optimizer == "adamw8bit" for t in trainings),
        "lm-eval": any(check.task for check in checks),
        "optimize": any(check.rival and check.rival.optimize for check in checks),
    }
    for tracker in workspace.manifests.settings.trackers:
        is_needed |= {name: True for name, settings in tracker if settings is not None}
    return [extra for extra, needed in is_needed.items() if needed]
