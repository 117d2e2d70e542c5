from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output, ResourceAddress
from soupctl.cli.output import emit, errors_as
from soupctl.views import resources
from soupctl_crds.diagnostics import SoupError

_ROWS_SHOWN = 3


def show(
    address: ResourceAddress,
    tokens: Annotated[
        bool,
        typer.Option("--tokens", help="Print a few training rows, with the trained tokens marked."),
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Describe one resource, or print the manifests that a ManifestSet yields."""
    from soupctl.operations import inspection
    from soupctl_reconcilers.adapter.training import Training

    with errors_as(output):
        if tokens and address.kind != "adapter":
            raise SoupError("`--tokens` shows what an adapter trains on", "name `adapter/NAME`")
        if address.kind == "manifestset":
            found = inspection.yielded(directory, address)
            emit(
                output, {"address": address, "manifests": found}, lambda: resources.manifests(found)
            )
            return
        step, planned, context = inspection.find(directory, address)
        if tokens:
            if errors := [error for each in planned.steps.values() for error in each.errors]:
                raise SoupError.of(errors)
            rows = Training().tokens(step.resource, context, _ROWS_SHOWN)
            emit(output, {"address": address, "tokens": rows}, lambda: resources.tokens(rows))
        else:
            shown = inspection.describe(step, planned, context)
            emit(output, shown, lambda: resources.show(shown))
