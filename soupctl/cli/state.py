"""lock, gc, reproduce, store copy"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import (
    HERE,
    Address,
    AutoApprove,
    Directory,
    Format,
    LockTimeout,
    Output,
    addresses,
)
from soupctl.cli.output import confirm, emit, errors_as, say
from soupctl.views import maintenance, progress
from soupctl_crds.diagnostics import SoupError

if TYPE_CHECKING:
    from soupctl.operations.gc import Garbage

app = typer.Typer()
store = typer.Typer(help="Look after the store.", no_args_is_help=True)


@app.command()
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
        str, typer.Option(metavar="TEXT", help="Why; it is kept in the lock.", show_default=False)
    ] = "",
    lock_timeout: LockTimeout = 0,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Resolve a merge conflict in the lock or, with --update, accept drift in a source."""
    from soupctl.operations.conflicts import resolve_conflicts
    from soupctl.operations.repin import repin

    with errors_as(output):
        if update:
            with progress.reporter() as reporter:
                pins = repin(directory, update, reason, lock_timeout, reporter)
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


@app.command()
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


@app.command()
def reproduce(address: Address, directory: Directory = HERE, output: Output = Format.TEXT) -> int:
    """Build an adapter again from its recorded inputs, and compare the bytes."""
    from soupctl.engine.results import Exit
    from soupctl.operations.reproduce import reproduce

    with errors_as(output), progress.reporter() as reporter:
        found = reproduce(directory, address, reporter)
    emit(output, asdict(found), lambda: maintenance.reproduction(found))
    return Exit.OK if found.identical else Exit.DRIFT


@store.command()
def copy(
    destination: Annotated[
        str | None,
        typer.Argument(metavar="[DESTINATION]", help="Omitted: the Workspace's `store`."),
    ] = None,
    source: Annotated[
        str, typer.Option("--from", metavar="STORE", help="The store to copy.")
    ] = ".soupctl/store",
    lock_timeout: LockTimeout = 0,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Copy a store into another, such as a bucket. The lock stays valid as it is."""
    from soupctl.engine.reporting import Interruption, ResourceProgress
    from soupctl.engine.state.hold import hold
    from soupctl.operations.loop import load
    from soupctl.views.text import size
    from soupctl_reconcilers.store.copying import copy_store
    from soupctl_reconcilers.store.store import open_store

    with errors_as(output), progress.reporter() as reporter:
        workspace = load(directory)
        places = source, destination or workspace.store.location
        origin, target = (open_store(place, workspace.root, workspace.cache) for place in places)
        with hold(workspace.root, lock_timeout):
            blobs, count = copy_store(
                origin, target, ResourceProgress("store", reporter, Interruption())
            )
    lines = [f"Copied {blobs:,} blobs ({size(count)}) to {places[1]}. {source} is left as it was."]
    emit(output, {"destination": places[1], "blobs": blobs, "bytes": count}, lambda: lines)
