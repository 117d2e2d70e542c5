from typing import Annotated

import typer

from soupctl.cli.options import (
    HERE,
    Directory,
    Format,
    LockTimeout,
    Output,
)
from soupctl.cli.output import emit, errors_as
from soupctl.views import progress
from soupctl_crds.address import Address

app = typer.Typer(help="Look after the store.", no_args_is_help=True)


@app.command()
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
    """Copy a store into another, such as a bucket. The lockfile stays valid as it is."""
    from soupctl.engine.state.hold import hold
    from soupctl.operations.load import load
    from soupctl.views.text import size
    from soupctl_reconcilers.events import Progress
    from soupctl_reconcilers.store.copying import copy_store
    from soupctl_reconcilers.store.store import open_store

    with errors_as(output), progress.listener() as listener:
        workspace = load(directory)
        places = source, destination or workspace.store.location
        origin, target = (open_store(place, workspace.root, workspace.cache) for place in places)
        with hold(workspace.root, lock_timeout):
            blobs, count = copy_store(origin, target, Progress(Address("store"), listener))
    lines = [f"Copied {blobs:,} blobs ({size(count)}) to {places[1]}. {source} is left as it was."]
    emit(output, {"destination": places[1], "blobs": blobs, "bytes": count}, lambda: lines)


@app.command()
def endorse(directory: Directory = HERE, output: Output = Format.TEXT) -> None:
    """Sign, as one of the `builders`, the builds and scores that the lockfile has."""
    from soupctl.operations.endorse import endorse

    with errors_as(output):
        endorsed = endorse(directory)
    lines = [f"Endorsed {address}." for address in endorsed]
    emit(
        output,
        {"endorsed": endorsed},
        lambda: lines or ["Nothing in this store lacks a signature."],
    )
