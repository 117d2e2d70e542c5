"""init, keygen, validate"""

from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import complain, emit, errors_as
from soupctl_crds.diagnostics import SoupError, count

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", show_default=False)] = HERE,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Write a small working workspace and a key pair."""
    from soupctl.cli.starter import write_starter

    root = directory / folder
    with errors_as(output):
        files, private = write_starter(root)
    lines = [
        *(f"wrote {root / name}" for name in files),
        f"The private key is {private}. Back it up; it is not in the workspace.",
        "",
        "Next: "
        + (f"cd {root}, then " if root != HERE else "")
        + "`soupctl plan` and `soupctl apply`.",
    ]
    emit(output, {"files": files, "private_key": str(private)}, lambda: lines)


@app.command()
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
    from soupctl.engine.workspace import find_root
    from soupctl_reconcilers.release.signing import keys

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


@app.command()
def validate(directory: Directory = HERE, output: Output = Format.TEXT) -> int:
    """Check the manifests and local data, and report every problem."""
    from soupctl.engine import operations
    from soupctl.views.text import plain

    with errors_as(output):
        report = operations.validate(directory)
    complain(report.errors)
    problems = len(report.errors) + len(report.blocked)
    verdict = (
        f"{count(problems, 'problem')}."
        if problems
        else f"Valid: {count(report.up_to_date, 'resource')}."
    )
    blocked = [plain(f"{remark.address}: {remark.detail}") for remark in report.blocked]
    document = {key: report.to_json()[key] for key in ("errors", "blocked")}
    emit(output, {"valid": not problems, **document}, lambda: [*blocked, verdict])
    return report.exit_code
