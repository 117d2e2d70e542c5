from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import (
    HERE,
    AutoApprove,
    Directory,
    Exclude,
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
from soupctl.cli.signals import interruptible

if TYPE_CHECKING:
    from soupctl.engine.results import Plan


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
    exclude: Exclude = None,
    replace: Replace = None,
    no_release: NoRelease = False,
    parallelism: Parallelism = None,
    lock_timeout: LockTimeout = 0,
    directory: Directory = HERE,
    output: ReportOutput = ReportFormat.TEXT,
) -> int:
    """Train, gate, sign and publish what the plan shows, and record it in the lockfile."""
    from soupctl.operations.apply import apply
    from soupctl.views import plans, progress

    shown: Plan | None = None

    def approve(found: "Plan") -> bool:
        nonlocal shown
        shown = found
        say([*plans.render(found), ""], aside=output != "text")
        question = "Apply this plan?" if found.resource_changes else "Repair from recorded copies?"
        return confirm(question, auto_approve or saved is not None)

    with errors_as(output), interruptible(), progress.listener() as listener:
        outcome = apply(
            directory,
            scope_of(targets, selectors, exclude, replace, no_release),
            approve=approve,
            listener=listener,
            saved=saved,
            repair=repair,
            lock_timeout=lock_timeout,
            parallelism=parallelism,
        )
    emit_report(output, outcome, above=shown)
    return outcome.exit_code
