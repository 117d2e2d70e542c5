"""status, show, history"""

from dataclasses import asdict
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Address, Directory, Format, Output, Selectors, scope_of
from soupctl.cli.output import emit, errors_as
from soupctl.views import resources
from soupctl_crds.diagnostics import SoupError

app = typer.Typer()
_ROWS_SHOWN = 3


@app.command()
def status(
    selectors: Selectors = None, directory: Directory = HERE, output: Output = Format.TEXT
) -> None:
    """List every resource with its state."""
    from soupctl.operations import inspection

    with errors_as(output):
        rows = inspection.status(directory, scope_of(None, selectors))
    emit(output, {"resources": [asdict(row) for row in rows]}, lambda: resources.status(rows))


@app.command()
def show(
    address: Address,
    tokens: Annotated[
        bool,
        typer.Option("--tokens", help="Print a few training rows, with the trained tokens marked."),
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Describe one resource."""
    from soupctl.operations import inspection
    from soupctl_reconcilers.adapter.training import Training

    with errors_as(output):
        if tokens and not address.startswith("adapter/"):
            raise SoupError("`--tokens` shows what an adapter trains on", "name `adapter/NAME`")
        step, survey, context = inspection.find(directory, address)
        if tokens:
            rows = Training().tokens(step.resource, context, _ROWS_SHOWN)
            emit(output, {"address": address, "tokens": rows}, lambda: resources.tokens(rows))
        else:
            shown = inspection.describe(step, survey, context)
            emit(output, shown, lambda: resources.show(shown))


@app.command()
def history(address: Address, directory: Directory = HERE, output: Output = Format.TEXT) -> None:
    """List a resource's past identities and scores, from the git log of the lock."""
    from soupctl.operations.history import history

    with errors_as(output):
        versions = history(directory, address)
    emit(
        output,
        {"history": [asdict(each) for each in versions]},
        lambda: resources.history(versions),
    )
