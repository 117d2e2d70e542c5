"""What the processor and its memory can do, found out without torch."""

import os
import re
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def free_memory(processes: int = 1) -> int | None:
    """What so many running processes like this one may grow to, within their container's limit."""
    bounds = _container_limits()
    if available := _kilobytes("/proc/meminfo", "MemAvailable"):
        bounds.append(available + processes * _kilobytes("/proc/self/status", "RssAnon"))
    with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf.
        bounds.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(bounds, default=None)


def has_bf16() -> bool:
    return bool(re.search(r"\b(amx|avx512)_bf16\b", _text(Path("/proc/cpuinfo"))))


def _container_limits() -> list[int]:
    files: list[Path] = []
    for controller, group in re.findall(
        r"^\d+:(memory|):/(.*)", _text(Path("/proc/self/cgroup")), re.M
    ):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        files += (_CGROUPS / controller / level / name for level in (group, *Path(group).parents))
    return [int(limit) for file in files if (limit := _text(file).strip()).isdecimal()]


def _kilobytes(file: str, name: str) -> int:
    found = re.search(rf"^{name}:\s*(\d+) kB", _text(Path(file)), re.M)
    return 1024 * int(found[1]) if found else 0


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
