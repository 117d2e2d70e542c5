"""`python`: a function in a workspace file. Only `apply` ever runs it."""

import ast
import copy
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from math import isfinite
from numbers import Real
from types import ModuleType
from typing import Any

from soupctl_crds.diagnostics import Location, SoupError
from soupctl_reconcilers.gate.metrics.generated import Answers
from soupctl_reconcilers.gate.metrics.metric import RowScore, Task, expected
from soupctl_reconcilers.records.record import Row

_REMEDY = "define `score(output, expected, row)`, which returns a finite number or a bool"


def check_syntax(source: str, path: str) -> None:
    try:
        ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        where = Location(path, getattr(error, "lineno", None))
        message = f"this is not Python: {getattr(error, 'msg', type(error).__name__)}"
        raise SoupError(message, "mend it", location=where) from None


def grader(task: Task) -> Callable[[Answers], list[RowScore]]:
    path = task.check.scorer
    assert path is not None
    function = _load(task.file, path)

    def mark(answer: str, row: Row) -> RowScore:
        import numpy as np

        number, record = row
        with _running(path, f"on row {number}"):
            result = function(answer, expected(record), copy.deepcopy(record))
        if not (isinstance(result, Real | np.bool_) and isfinite(result)):
            given = result if isinstance(result, Real) else type(result).__name__
            message = f"the scorer returned {given} for row {number}, which is no score"
            raise SoupError(message, _REMEDY, location=Location(path))
        return RowScore(float(result))

    return lambda answers: list(map(mark, (a.text for a in answers), task.conversations))


def _load(source: str, path: str) -> Callable[..., Any]:
    """From the text that was hashed, whatever the file holds by now."""
    module = sys.modules["soupctl_scorer"] = ModuleType("soupctl_scorer")
    with _running(path, "as it was loaded"):
        exec(compile(source, path, "exec"), vars(module))
    try:
        function: Callable[..., Any] = module.score
        inspect.signature(function).bind("", "", {})
    except (AttributeError, TypeError, ValueError):
        message = "the scorer has no function `score` of three arguments"
        raise SoupError(message, _REMEDY, location=Location(path)) from None
    return function


@contextmanager
def _running(path: str, when: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == path), None)
        message = f"the scorer raised {type(error).__name__} {when}: {str(error)[:200]}"
        raise SoupError(message, "mend it", location=Location(path, line)) from None
