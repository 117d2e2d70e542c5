from dataclasses import asdict
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output, Selectors, addresses, scope_of
from soupctl.cli.output import emit, errors_as


def compare(
    adapters: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[ADDRESS]...",
            help="Adapters, or a ManifestSet. Omitted: all that have the check.",
            autocompletion=addresses,
        ),
    ] = None,
    check: Annotated[
        str | None,
        typer.Option(metavar="GATE/CHECK", help="What to rank by. Omitted: their only check."),
    ] = None,
    selectors: Selectors = None,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Rank adapters by a check, and say which are tied with the best. Scores nothing."""
    from soupctl.operations.compare import compare
    from soupctl.views import ranking

    with errors_as(output):
        found = compare(directory, scope_of(adapters, selectors), check)
    emit(output, asdict(found), lambda: ranking.render(found))
