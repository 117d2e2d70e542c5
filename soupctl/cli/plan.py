from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import (
    HERE,
    Directory,
    Exclude,
    NoRelease,
    Replace,
    ReportFormat,
    ReportOutput,
    Selectors,
    Targets,
    scope_of,
)
from soupctl.cli.output import emit_report, errors_as


def plan(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan for `apply FILE`.")
    ] = None,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 2 if changes are pending or waiting.")
    ] = False,
    no_refresh: Annotated[
        bool, typer.Option("--no-refresh", help="Compare the checkout with the lockfile alone.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Count only what this branch changes since REF."),
    ] = None,
    targets: Targets = None,
    selectors: Selectors = None,
    exclude: Exclude = None,
    replace: Replace = None,
    no_release: NoRelease = False,
    directory: Directory = HERE,
    output: ReportOutput = ReportFormat.TEXT,
) -> int:
    """Show what `apply` would do, and why. Changes nothing."""
    from soupctl.engine.results import Exit
    from soupctl.operations.plan import plan

    with errors_as(output):
        scope = scope_of(targets, selectors, exclude, replace, no_release)
        found = plan(directory, scope, refresh=not no_refresh, out=out, since=since)
    emit_report(output, found)
    pending = detailed_exitcode and (found.resource_changes or found.waiting)
    return found.exit_code or (Exit.CHANGES if pending else Exit.OK)
