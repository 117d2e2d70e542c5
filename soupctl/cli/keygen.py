from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, errors_as
from soupctl_crds.diagnostics import SoupError


def keygen(
    public_key: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="The public key's path in the workspace.")
    ] = Path("keys/release.pub"),
    encrypt: Annotated[
        bool,
        typer.Option(
            "--encrypt", help="Protect it with SOUPCTL_SIGNING_PASSWORD, or ask for a password."
        ),
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Make a signing key pair. The private key goes to your config folder."""
    from soupctl.engine.config.workspace import find_root
    from soupctl_reconcilers.releases.signing import keys

    try:
        root = find_root(directory)
    except SoupError:
        root = directory
    with errors_as(output):
        private = keys.generate(root / public_key, root, encrypt=encrypt)
    lines = [
        f"public key:  {root / public_key} (commit it)",
        f"private key: {private} (back it up; in CI, put it in {keys.VARIABLE})",
    ]
    emit(output, {"public_key": str(root / public_key), "private_key": str(private)}, lambda: lines)
