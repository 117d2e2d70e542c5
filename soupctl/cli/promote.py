from dataclasses import asdict
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, errors_as


def promote(
    channel: Annotated[str, typer.Argument(metavar="CHANNEL", help="As in `prod`.")],
    releases: Annotated[
        list[str] | None, typer.Argument(metavar="[RELEASE]...", help="Omitted: all of them.")
    ] = None,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Edit a channel's versions to those of the channel that it comes after. Moves nothing."""
    from soupctl.operations.promote import promote
    from soupctl.views import channels

    with errors_as(output):
        done = promote(directory, channel, releases or ())
    emit(output, asdict(done), lambda: channels.promotion(done))
