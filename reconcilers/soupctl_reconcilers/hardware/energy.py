"""The energy that work takes, where the hardware reports it: RAPL for CPUs, NVML for GPUs.

The counters cover whole devices, and so include whatever else runs on them.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

POWERCAP = Path("/sys/class/powercap")
_PERIOD = 1.0


@dataclass
class _Gauge:
    device: str
    method: Literal["measured", "estimated"]
    read: Callable[[], float]
    joules_between: Callable[[float, float, float], float]
    """Of two readings, and the seconds between them."""
    joules: float = 0
    failed: bool = False
    _last: tuple[float, float] | None = None

    def sample(self) -> None:
        try:
            value, now = self.read(), time.monotonic()
        except Exception:  # No build is lost over its meter.
            self.failed = True
            return
        if self._last:
            self.joules += self.joules_between(self._last[0], value, now - self._last[1])
        self._last = value, now


@contextmanager
def metered() -> Iterator[list[dict[str, Any]]]:
    """Once the block ends, the list has a reading for each device that reported throughout."""
    gauges, readings, done = [*_cpus(), *_gpus()], list[dict[str, Any]](), threading.Event()

    def sample() -> None:
        for gauge in gauges:
            gauge.sample()

    def keep_sampling() -> None:
        while gauges and not done.wait(_PERIOD):
            sample()

    sample()
    thread = threading.Thread(target=keep_sampling, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()
    sample()
    readings += (
        {"device": gauge.device, "method": gauge.method, "joules": round(gauge.joules, 3)}
        for gauge in gauges
        if gauge.joules > 0 and not gauge.failed
    )


def _cpus() -> Iterator[_Gauge]:
    for zone in sorted(POWERCAP.glob("intel-rapl:*")):
        with suppress(OSError, ValueError):
            if (name := (zone / "name").read_text().strip()).startswith("package"):
                yield _package(name, zone)


def _package(name: str, zone: Path) -> _Gauge:
    """Its counter of microjoules wraps around within minutes."""
    wrap = int((zone / "max_energy_range_uj").read_text())
    return _Gauge(
        f"cpu {name}",
        "measured",
        lambda: int((zone / "energy_uj").read_text()),
        lambda before, after, _: (after - before + (wrap if after < before else 0)) / 1e6,
    )


def _gpus() -> Iterator[_Gauge]:
    try:
        import pynvml
    except ImportError:
        return
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = [name.strip() for name in (visible or "").split(",") if name.strip()]
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            if visible is None or str(index) in names or uuid.startswith(tuple(names)):
                yield _gpu(pynvml, handle, f"gpu {index} {pynvml.nvmlDeviceGetName(handle)}")


def _gpu(nvml: Any, handle: object, device: str) -> _Gauge:
    """An older one has no counter of millijoules, only its present milliwatts."""
    try:
        nvml.nvmlDeviceGetTotalEnergyConsumption(handle)
    except nvml.NVMLError:
        return _Gauge(
            device,
            "estimated",
            lambda: nvml.nvmlDeviceGetPowerUsage(handle),
            lambda before, after, seconds: (before + after) / 2 * seconds / 1e3,
        )
    return _Gauge(
        device,
        "measured",
        lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(handle),
        lambda before, after, _: (after - before) / 1e3,
    )
