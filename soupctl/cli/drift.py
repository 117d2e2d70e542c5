"""drift"""

from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import (
    HERE,
    Directory,
    ReportFormat,
    ReportOutput,
    Selectors,
    Targets,
    scope_of,
)
from soupctl.cli.output import emit_report, errors_as

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def drift(
    skip: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Waive what cannot be checked here.")
    ] = None,
    targets: Targets = None,
    selectors: Selectors = None,
    directory: Directory = HERE,
    output: ReportOutput = ReportFormat.TEXT,
) -> int:
    """Read every byte again, and compare it with the lock. Changes nothing."""
    from soupctl.engine import operations

    with errors_as(output):
        kinds = [kind for listed in skip or () for kind in listed.split(",")]
        report = operations.drift(directory, scope_of(targets, selectors), kinds)
    emit_report(output, report)
    return report.exit_code
