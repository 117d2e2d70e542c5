"""A function in a workspace file. Checking it runs none of it; only `load` does."""

import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from math import isfinite
from symtable import symtable
from types import ModuleType
from typing import Any

from soupctl_crds.diagnostics import Location, SoupError
from soupctl_crds.identity import digest_bytes, short
from soupctl_reconcilers.grading.workspace_files import Loads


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
) -> Callable[[str, str, object, str], float]:
    """From the text that was hashed, whatever the file holds by now."""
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

    def call(output: str, expected: str, row: object, which: str) -> float:
        with _running(path, loads, f"on {which}", remedy):
            result = function(output, expected, deepcopy(row))
            if hasattr(result, "__float__") and isfinite(result):
                return float(result)
        given = result if isinstance(result, float | None) else f"a {type(result).__name__}"
        message = f"`{name}` returned {given} for {which}, which is no score"
        raise SoupError(message, "return a finite number or a bool", location=Location(path))

    return call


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
