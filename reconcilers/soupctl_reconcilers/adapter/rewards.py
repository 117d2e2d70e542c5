"""GRPO's rewards. Reading and checking a file runs none of it; only `compiled` does."""

import inspect
import math
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from decimal import Decimal
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from symtable import symtable
from types import ModuleType
from typing import Any, cast

import orjson

from soupctl_crds.diagnostics import FieldPath, Location, SoupError, suggest
from soupctl_crds.identity import digest_bytes, digest_json, short
from soupctl_crds.training import Reward
from soupctl_reconcilers.records.record import Record

Function = Callable[[str, str, Record], Any]

_MAX_BYTES = 1 << 20
_NUMBER = re.compile(r"(?:(?<!\w)-)?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)")


def read_sources(rewards: Sequence[Reward], root: Path) -> dict[str, bytes]:
    """The files that the rewards name, with their line ends folded."""
    sources = {}
    for index, reward in enumerate(rewards):
        if reward.function:
            sources[reward.file] = source = _read(root, reward.file, _field(index))
            if reward.name not in (defined := _defined(source, reward.file)):
                message = f"{reward.file} defines no `{reward.name}`"
                raise SoupError(message, suggest(reward.name, defined), field=_field(index))
    return sources


def code_digests(rewards: Sequence[Reward], sources: Mapping[str, bytes]) -> dict[str, str]:
    return {
        f"reward.{index}": digest_json([digest_bytes(sources[reward.file]), reward.name])
        for index, reward in enumerate(rewards)
        if reward.function
    }


def compiled(
    rewards: Sequence[Reward], sources: Mapping[str, bytes]
) -> Callable[[str, Record], float]:
    """The weighted sum of the rewards."""
    modules = {file: _run(file, source) for file, source in sources.items()}
    functions = [
        _function(reward, modules[reward.file]) if reward.function else partial(_builtin, reward)
        for reward in rewards
    ]

    def total(output: str, record: Record) -> float:
        pairs = zip(rewards, functions, strict=True)
        return sum(each.weight * _call(each, function, output, record) for each, function in pairs)

    return total


def _field(index: int) -> FieldPath:
    return ("spec", "train", "rewards", index, "function")


def _read(root: Path, file: str, field: FieldPath) -> bytes:
    path = root / file
    if not path.is_file():
        raise SoupError(f"there is no file {file}", "give a path from the workspace", field=field)
    if path.stat().st_size > _MAX_BYTES:
        raise SoupError(
            f"{file} is over the limit of 1 MiB", "move its data to kept columns", field=field
        )
    return path.read_bytes().replace(b"\r\n", b"\n")


def _defined(source: bytes, file: str) -> set[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            symbols = symtable(decode_source(source), file, "exec").get_symbols()
    except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError) as error:
        where = Location(file, getattr(error, "lineno", None))
        message = f"this is not valid Python: {getattr(error, 'msg', error)}"
        raise SoupError(message, "mend it, and save it as UTF-8", location=where) from None
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _run(file: str, source: bytes) -> ModuleType:
    """From the bytes that were hashed, never from the live file."""
    module = ModuleType(f"soupctl_reward_{short(digest_bytes(source))}")
    sys.modules[module.__name__] = module  # dataclasses look their module up.
    with _blamed_on(file, "loading the reward"):
        exec(compile(source, file, "exec"), vars(module))
    return module


def _function(reward: Reward, module: ModuleType) -> Function:
    function: Any = vars(module).get(reward.name)
    try:
        inspect.signature(function).bind("", "", {})
    except (TypeError, ValueError):
        raise SoupError(
            f"`{reward.name}` cannot be called with an answer, the expected one and the row",
            f"define it as `def {reward.name}(output, expected, row)`",
            location=Location(reward.file),
        ) from None
    return cast(Function, function)


def _call(reward: Reward, function: Function, output: str, record: Record) -> float:
    *_, expected = (turn["content"] for turn in record["messages"] if turn["role"] == "assistant")
    with _blamed_on(reward.file, f"the reward `{reward.name}`"):
        score = function(output, expected, _row(record, reward))
        if hasattr(score, "__float__") and math.isfinite(score):
            return float(score)
    shown = score if isinstance(score, float | None) else f"a {type(score).__name__}"
    raise SoupError(
        f"the reward `{reward.name}` returned {shown}",
        "return a finite number for every answer",
        location=Location(reward.file),
    )


def _row(record: Record, reward: Reward) -> Record:
    """A copy, with no kept column that is outside the adapter's identity."""
    return deepcopy(record) | {"kept": {name: record["kept"][name] for name in reward.columns}}


@contextmanager
def _blamed_on(file: str, activity: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:  # It is the user's code, and can fail in any way.
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == file), None)
        hint = "; a kept column must be in the reward's `columns`" * isinstance(error, KeyError)
        raise SoupError(
            f"{activity} raised {type(error).__name__}: {error}",
            "mend it" + hint,
            location=Location(file, line),
        ) from error


def _builtin(reward: Reward, output: str, expected: str, _: Record) -> bool:
    answer = expected.strip()
    match reward.builtin:
        case "exactMatch":
            return output.strip() == answer
        case "contains":
            return answer in output
        case "numeric":
            return (given := _last_number(output)) is not None and given == _last_number(answer)
        case "jsonValid":
            return _is_json(output)
        case _:
            return re.search(reward.pattern or "", output) is not None


def _last_number(text: str) -> Decimal | None:
    numbers = _NUMBER.findall(text)
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def _is_json(text: str) -> bool:
    try:
        return isinstance(orjson.loads(text), dict | list)
    except ValueError:
        return False
