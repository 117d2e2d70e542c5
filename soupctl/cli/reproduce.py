from dataclasses import asdict

from soupctl.cli.options import (
    HERE,
    Directory,
    Format,
    Output,
    ResourceAddress,
)
from soupctl.cli.output import emit, errors_as
from soupctl.views import maintenance, progress


def reproduce(
    address: ResourceAddress, directory: Directory = HERE, output: Output = Format.TEXT
) -> int:
    """Build an adapter again from its recorded inputs, and compare the bytes."""
    from soupctl.engine.results import Exit
    from soupctl.operations.reproduce import reproduce

    with errors_as(output), progress.listener() as listener:
        found = reproduce(directory, address, listener)
    emit(output, asdict(found), lambda: maintenance.reproduction(found))
    return Exit.OK if found.identical else Exit.DRIFT
