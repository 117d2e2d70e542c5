from typing import Annotated

import typer

from soupctl.cli.options import (
    HERE,
    Directory,
    Format,
    LockTimeout,
    Output,
    addresses,
)
from soupctl.cli.output import emit, errors_as
from soupctl.views import maintenance, progress
from soupctl_crds.diagnostics import SoupError


def lock(
    update: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="Pin this model, dataset or environment as it is now.",
            autocompletion=addresses,
        ),
    ] = None,
    reason: Annotated[
        str,
        typer.Option(metavar="TEXT", help="Why; it is kept in the lockfile.", show_default=False),
    ] = "",
    lock_timeout: LockTimeout = 0,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Edit soupctl.lock: resolve its merge conflict or, with --update, accept a changed source.

    It locks nothing, and builds nothing. `apply` writes the lockfile by itself.
    """
    from soupctl.operations.conflicts import resolve_conflicts
    from soupctl.operations.repin import repin

    with errors_as(output):
        if update:
            with progress.listener() as listener:
                pins = repin(directory, update, reason, lock_timeout, listener)
            updated = [{"address": address, **pin.plain()} for address, pin in pins.items() if pin]
            emit(output, {"updated": updated}, lambda: maintenance.repinned(pins))
        elif reason:
            raise SoupError("`--reason` explains an update", "add `--update ADDRESS`")
        else:
            kept = resolve_conflicts(directory, lock_timeout)
            emit(
                output,
                {"conflicted": kept is not None, "kept": kept or {}},
                lambda: maintenance.resolved(kept),
            )
