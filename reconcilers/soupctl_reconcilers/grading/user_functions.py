"""A function in a workspace file. Checking it runs none of it; only `load` does."""

import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from itertools import starmap
from math import isfinite
from symtable import symtable
from types import ModuleType
from typing import Any, NamedTuple

from soupctl_crds.diagnostics import Location, SoupError
from soupctl_crds.identity import digest_bytes, short
from soupctl_reconcilers.grading.workspace_files import Loads

MAX_FIGURES, _LONGEST_NAME = 100, 80


class Marks(NamedTuple):
    score: float
    figures: dict[str, float]
    """The other keys of a mapping, but for those that are None in this row."""


def require_function(source: str, path: str, name: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            symbols = symtable(source, path, "exec").get_symbols()
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        where = Location(path, getattr(error, "lineno", None))
        message = f"this is not Python: {getattr(error, 'msg', type(error).__name__)}"
        raise SoupError(message, "mend it", location=where) from None
    if name not in {each.get_name() for each in symbols if each.is_local()}:
        raise _unfit(path, name)


def load(
    source: str, path: str, name: str, loads: Loads, remedy: str = "mend it"
) -> Callable[[str, str, object, str], Marks]:
    """Load the function from the text that was hashed, whatever the file holds by now."""
    module = ModuleType(f"soupctl_workspace_{short(digest_bytes(source.encode()))}")
    module.__file__ = str(loads.root / path)
    sys.modules[module.__name__] = module  # dataclasses look their module up.
    with _running(path, loads, "as it was loaded", "mend it"):
        loads.note_named_in(source)
        exec(compile(source, path, "exec"), vars(module))
    function: Any = vars(module).get(name)
    try:
        inspect.signature(function).bind("", "", {})
    except (TypeError, ValueError):
        raise _unfit(path, name) from None

    def call(output: str, expected: str, row: object, which: str) -> Marks:
        with _running(path, loads, f"on {which}", remedy):
            result = function(output, expected, deepcopy(row))
            named = dict(result) if isinstance(result, Mapping) else {"score": result}
            given: dict[str, Any] = {"score": None} | {
                key: v for key, v in named.items() if v is not None
            }
            if not (fault := next(filter(None, starmap(_fault, given.items())), None)):
                figures = {key: float(value) for key, value in given.items()}
                return Marks(figures.pop("score"), figures)
        advice = "return a finite number or a bool, or a mapping of them with a `score`"
        message = f"`{name}` returned {fault} for {which}, which is no score"
        raise SoupError(message, advice, location=Location(path))

    return call


def _fault(key: object, value: Any) -> str | None:
    if not (isinstance(key, str) and 0 < len(key) <= _LONGEST_NAME):
        return f"a key that is not a name of up to {_LONGEST_NAME} characters"
    if hasattr(value, "__float__") and isfinite(value):
        return None
    what = str(value) if isinstance(value, float | None) else f"a {type(value).__name__}"
    return what if key == "score" else f"{what} as `{key}`"


def _unfit(path: str, name: str) -> SoupError:
    message = f"{path} has no function `{name}` of three arguments"
    return SoupError(message, f"define `{name}(output, expected, row)`")


@contextmanager
def _running(path: str, loads: Loads, when: str, remedy: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr), loads.running(loads.root / path):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == path), None)
        message = f"{path} raised {type(error).__name__} {when}: {str(error)[:200]}"
        raise SoupError(message, remedy, location=Location(path, line)) from None
