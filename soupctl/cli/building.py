"""plan, apply, and the worker of an apply"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import (
    HERE,
    AutoApprove,
    Directory,
    LockTimeout,
    NoRelease,
    Parallelism,
    Replace,
    ReportFormat,
    ReportOutput,
    Selectors,
    Targets,
    scope_of,
)
from soupctl.cli.output import confirm, emit_report, errors_as, say

if TYPE_CHECKING:
    from soupctl.engine.results import Plan

app = typer.Typer()


@app.command()
def plan(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the plan for `apply FILE`.")
    ] = None,
    detailed_exitcode: Annotated[
        bool, typer.Option("--detailed-exitcode", help="Exit 2 if changes are pending.")
    ] = False,
    no_refresh: Annotated[
        bool, typer.Option("--no-refresh", help="Compare the checkout with the lock alone.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="REF", help="Count only what this branch changes since REF."),
    ] = None,
    targets: Targets = None,
    selectors: Selectors = None,
    replace: Replace = None,
    no_release: NoRelease = False,
    directory: Directory = HERE,
    output: ReportOutput = ReportFormat.TEXT,
) -> int:
    """Show what would be built, and why. Changes nothing."""
    from soupctl.engine.results import Exit
    from soupctl.operations import loop

    with errors_as(output):
        scope = scope_of(targets, selectors, replace, no_release)
        found = loop.plan(directory, scope, refresh=not no_refresh, out=out, since=since)
    emit_report(output, found)
    pending = detailed_exitcode and found.resource_changes
    return found.exit_code or (Exit.CHANGES if pending else Exit.OK)


@app.command()
def apply(
    saved: Annotated[
        Path | None,
        typer.Argument(metavar="[PLANFILE]", help="A saved plan, applied without asking."),
    ] = None,
    auto_approve: AutoApprove = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="Put back altered or missing artifacts first.")
    ] = False,
    targets: Targets = None,
    selectors: Selectors = None,
    replace: Replace = None,
    no_release: NoRelease = False,
    parallelism: Parallelism = None,
    lock_timeout: LockTimeout = 0,
    directory: Directory = HERE,
    output: ReportOutput = ReportFormat.TEXT,
) -> int:
    """Train, gate, sign and publish what the plan shows, and record it in the lock."""
    from soupctl.operations import loop
    from soupctl.views import plans, progress

    shown: Plan | None = None

    def approve(found: "Plan") -> bool:
        nonlocal shown
        shown = found
        say([*plans.render(found), ""], aside=output != "text")
        question = "Apply this plan?" if found.resource_changes else "Repair from recorded copies?"
        return confirm(question, auto_approve or saved is not None)

    with errors_as(output), progress.reporter() as reporter:
        outcome = loop.apply(
            directory,
            scope_of(targets, selectors, replace, no_release),
            approve=approve,
            reporter=reporter,
            saved=saved,
            repair=repair,
            lock_timeout=lock_timeout,
            parallelism=parallelism,
        )
    emit_report(output, outcome, above=shown)
    return outcome.exit_code


@app.command(hidden=True)
def worker(store: str, order: str) -> int:
    """What a Job's pod runs."""
    from soupctl.executors.kubernetes.worker import carry_out

    return carry_out(store, order)
