from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import (
    HERE,
    Directory,
    Exclude,
    ReportFormat,
    ReportOutput,
    Selectors,
    Targets,
    scope_of,
)
from soupctl.cli.output import complain, emit_report, errors_as
from soupctl_crds.diagnostics import SoupError

if TYPE_CHECKING:
    from soupctl.engine.results import DriftReport
    from soupctl.views.webhooks import Webhook


def drift(
    skip: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Waive what cannot be checked here.")
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            envvar="SOUPCTL_NOTIFY",
            help="Unless all is well, post the findings to a Slack, Discord or plain webhook.",
        ),
    ] = None,
    targets: Targets = None,
    selectors: Selectors = None,
    exclude: Exclude = None,
    directory: Directory = HERE,
    output: ReportOutput = ReportFormat.TEXT,
) -> int:
    """Look for what was altered behind soupctl's back, by reading every byte. Changes nothing."""
    from soupctl.engine.results import DriftReport
    from soupctl.operations.drift import drift
    from soupctl.views.webhooks import Webhook

    with errors_as(output):
        webhooks = [Webhook(url) for url in notify or ()]
        kinds = [kind for listed in skip or () for kind in listed.split(",")]
        try:
            report = drift(directory, scope_of(targets, selectors, exclude), kinds)
        except (SoupError, OSError) as error:
            _notify(webhooks, DriftReport(errors=SoupError.from_any(error).diagnostics))
            raise
    emit_report(output, report)
    if report.exit_code:
        _notify(webhooks, report)
    return report.exit_code


def _notify(webhooks: "list[Webhook]", report: "DriftReport") -> None:
    """A failure to post never hides the findings, whose exit code stands."""
    for webhook in webhooks:
        try:
            webhook.post(report)
        except SoupError as error:
            complain(error.diagnostics)
