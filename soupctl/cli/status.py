from dataclasses import asdict

from soupctl.cli.options import (
    HERE,
    Directory,
    Format,
    Output,
    Selectors,
    scope_of,
)
from soupctl.cli.output import emit, errors_as
from soupctl.views import resources


def status(
    selectors: Selectors = None, directory: Directory = HERE, output: Output = Format.TEXT
) -> None:
    """List every resource with its state and result, where `plan` lists only the changes."""
    from soupctl.operations import inspection

    with errors_as(output):
        rows = inspection.status(directory, scope_of(None, selectors))
    emit(output, {"resources": [asdict(row) for row in rows]}, lambda: resources.status(rows))
