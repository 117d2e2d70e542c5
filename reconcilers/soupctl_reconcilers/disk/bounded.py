"""The one way in for files that are read whole. Each has a limit that is far above any real one."""

import json
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError

_MIB = 1 << 20
MAX_JSON_DEPTH = 100
_MAX_JSON, _MAX_HEADER = 64 * _MIB, 100_000_000
"""The second is safetensors' own."""


def read_bytes(path: Path, limit: int) -> bytes:
    if path.stat().st_size > limit:
        raise SoupError(
            f"{path.name} is over the limit of {limit // _MIB:,} MiB",
            "check that it is the right file",
        )
    return path.read_bytes()


def read_json(path: Path) -> Any:
    """Raise ValueError if it is no JSON."""
    return _parsed(read_bytes(path, _MAX_JSON), path.name)


def read_header(shard: Path) -> tuple[dict[str, Any], int]:
    """Return a safetensors file's tensors, and where their bytes begin."""
    with shard.open("rb") as file:
        [length] = struct.unpack("<Q", file.read(8).ljust(8, b"\xff"))
        if length > min(_MAX_HEADER, shard.stat().st_size - 8):
            message = (
                f"{shard.name} claims a header that is past its end, or over the limit of 100 MB"
            )
            raise SoupError(message, "it is damaged, or a Git LFS pointer: fetch it again")
        try:
            tensors = dict(_parsed(file.read(length), shard.name))
        except (ValueError, TypeError):
            raise SoupError(f"{shard.name} is not a safetensors file", "fetch it again") from None
    tensors.pop("__metadata__", None)
    return tensors, 8 + length


def _parsed(data: bytes, name: str) -> Any:
    with suppress(RecursionError):
        level = [value := json.loads(data)]
        for _ in range(MAX_JSON_DEPTH):
            nested = (
                each.values() if isinstance(each, dict) else each
                for each in level
                if isinstance(each, dict | list)
            )
            if not (level := [item for items in nested for item in items]):
                return value
    raise SoupError(
        f"{name} is nested deeper than the limit of {MAX_JSON_DEPTH} levels",
        "check that it is the right file",
    )
