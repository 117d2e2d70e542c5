from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output, ResourceAddress
from soupctl.cli.output import emit, errors_as
from soupctl.views import resources

_ROWS_SHOWN = 3


def show(
    address: ResourceAddress,
    tokens: Annotated[
        bool,
        typer.Option("--tokens", help="Print a few training rows, with the trained tokens marked."),
    ] = False,
    failures: Annotated[
        bool, typer.Option("--failures", help="Print every row that a gate's adapter got wrong.")
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Describe one resource, or print the manifests that a ManifestSet yields."""
    from soupctl.operations import inspection

    with errors_as(output):
        if failures:
            shown = inspection.with_failures(directory, address)
            emit(output, shown, lambda: resources.failures(shown["failures"]))
        elif tokens:
            rows = inspection.tokens(directory, address, _ROWS_SHOWN)
            emit(output, {"address": address, "tokens": rows}, lambda: resources.tokens(rows))
        elif inspection.is_a_set(address):
            found = inspection.yielded(directory, address)
            emit(
                output, {"address": address, "manifests": found}, lambda: resources.manifests(found)
            )
        else:
            shown = inspection.describe(*inspection.find(directory, address))
            emit(output, shown, lambda: resources.show(shown))
