from dataclasses import asdict
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output, addresses
from soupctl.cli.output import emit, errors_as
from soupctl.views import differences

_SIDE = "`adapter/NAME` or `release/NAME`, either with `@GITREF`, or a folder."


def diff(
    first: Annotated[str, typer.Argument(metavar="A", help=_SIDE, autocompletion=addresses)],
    second: Annotated[str, typer.Argument(metavar="B", help=_SIDE, autocompletion=addresses)],
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Show how two adapters differ, in their specs, their scores and each layer."""
    from soupctl.operations.diff import diff

    with errors_as(output):
        found = diff(directory, first, second)
    emit(output, asdict(found), lambda: differences.render(found))
