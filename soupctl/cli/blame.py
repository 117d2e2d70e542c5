from dataclasses import asdict
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, errors_as
from soupctl_crds.address import Address


def blame(
    gate: Annotated[str, typer.Argument(metavar="ADDRESS", help="As in gate/quality/router.")],
    check: Annotated[
        str | None, typer.Option(metavar="NAME", help="Omitted: those that failed.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many rows.")] = 20,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Name the training rows most behind a gate's wrong answers."""
    from soupctl.operations.blame import blame
    from soupctl.views import diagnosis, progress

    with errors_as(output), progress.listener() as listener:
        rows = blame(directory, Address(gate), check, top, listener)
    emit(output, {"rows": list(map(asdict, rows))}, lambda: list(diagnosis.blamed(rows)))
