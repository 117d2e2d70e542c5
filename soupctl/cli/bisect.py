from dataclasses import asdict
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, errors_as


def bisect(
    adapter: Annotated[str, typer.Argument(metavar="ADAPTER", help="Its name.")],
    check: Annotated[str, typer.Option(metavar="GATE/CHECK", help="As it is declared today.")],
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Find the commit whose build first fails a check. It trains nothing."""
    from soupctl.operations.bisect import bisect
    from soupctl.views import diagnosis, progress

    with errors_as(output), progress.listener() as listener:
        found = bisect(directory, adapter, check, listener)
    emit(output, asdict(found), lambda: list(diagnosis.bisection(found)))
