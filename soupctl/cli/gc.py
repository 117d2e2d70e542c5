from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import (
    HERE,
    AutoApprove,
    Directory,
    Format,
    LockTimeout,
    Output,
)
from soupctl.cli.output import confirm, emit, errors_as, say
from soupctl.views import maintenance

if TYPE_CHECKING:
    from soupctl.operations.gc import Garbage


def gc(
    keep_days: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Keep whatever is younger than this.")
    ] = 14,
    purge: Annotated[
        str | None,
        typer.Option(metavar="DIGEST", help="Erase a dataset snapshot and all derived from it."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would be deleted.")
    ] = False,
    auto_approve: AutoApprove = False,
    lock_timeout: LockTimeout = 0,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Delete from the store what no branch, tag or release needs."""
    from soupctl.operations.gc import collect

    def approve(garbage: "Garbage") -> bool:
        say(maintenance.garbage(garbage), aside=output != "text")
        return not dry_run and confirm("Delete these?", auto_approve)

    with errors_as(output):
        garbage, deleted = collect(
            directory, keep_days=keep_days, purge=purge, approve=approve, timeout=lock_timeout
        )
    emit(
        output,
        {"deleted": deleted, **asdict(garbage)},
        lambda: ["Deleted." if deleted else "Nothing was deleted."],
    )
