"""verify"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import (
    Format,
    Output,
)
from soupctl.cli.output import emit, errors_as

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def verify(
    release: Annotated[
        Path,
        typer.Argument(
            metavar="RELEASE", help="A version's folder, or the folder that holds `current`."
        ),
    ],
    key: Annotated[Path, typer.Option(metavar="FILE", help="The public key that you trust.")],
    output: Output = Format.TEXT,
) -> int:
    """Check a release's signer, files and attestations. Needs no workspace."""
    import soupctl
    from soupctl.engine.results import Exit
    from soupctl.views import verification

    with errors_as(output):
        found = soupctl.verify(release, key=key)
    emit(output, found.to_json(), lambda: verification.render(found))
    return Exit.OK if found.verified else Exit.DRIFT
