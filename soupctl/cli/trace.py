from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, errors_as
from soupctl_crds.address import Address


def trace(
    address: Annotated[
        str | None, typer.Argument(metavar="[ADDRESS]", help="A dataset, a model or an adapter.")
    ] = None,
    digest: Annotated[
        str | None, typer.Option(metavar="D", help="Of a resource, a source file or weights.")
    ] = None,
    text: Annotated[
        str | None, typer.Option(metavar="T", help="A piece of a row, in any case.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="F", help="An image or a clip that a row may have.")
    ] = None,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Find every build, version, channel and server that something reached, past ones too."""
    from soupctl.operations.trace.reach import trace
    from soupctl.views.traces import render

    with errors_as(output):
        found = trace(directory, Address(address) if address else None, digest, text, file)
    emit(output, {**vars(found), "complete": not found.unsearched}, lambda: list(render(found)))
