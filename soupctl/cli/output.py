"""Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import typer

from soupctl.views import problems
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers import JSON_FORMAT

if TYPE_CHECKING:
    from soupctl.engine.results import Report


def say(lines: Iterable[str], *, aside: bool = False) -> None:
    if text := "\n".join(lines):
        typer.echo(text, err=aside)


def complain(diagnostics: Iterable[Diagnostic]) -> None:
    say(problems.render(diagnostics), aside=True)


def emit(output: str, document: dict[str, Any], lines: Callable[[], Iterable[str]]) -> None:
    if output == "json":
        json.dump({"format_version": JSON_FORMAT} | document, sys.stdout, indent=2)
        print(flush=True)
    else:
        say(lines())


def emit_report(output: str, report: "Report", above: "Report | None" = None) -> None:
    complain(report.errors)
    if output == "markdown":
        from soupctl.views import markdown

        say(markdown.render(report))
    else:
        from soupctl.views import plans

        emit(output, report.to_json(), lambda: plans.render(report, above))


@contextmanager
def errors_as(output: str) -> Iterator[None]:
    """A program that asked for JSON gets JSON, also when the command fails."""
    try:
        yield
    except (SoupError, OSError) as error:
        diagnostics = SoupError.from_any(error).diagnostics
        emit(output, {"errors": [asdict(found) for found in diagnostics]}, list)
        raise


def confirm(question: str, auto_approve: bool) -> bool:
    if auto_approve:
        return True
    if not (sys.stdin and sys.stdin.isatty()):
        raise SoupError("there is no terminal to ask for approval on", "add `--auto-approve`")
    return typer.confirm(f"\n{question}", err=True)
