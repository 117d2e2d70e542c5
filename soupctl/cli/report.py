from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import complain, emit, errors_as
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import DriftError, SoupError


def report(
    release: Annotated[
        Address | None,
        typer.Argument(
            metavar="[ADDRESS]",
            parser=Address,
            help="As in `release/router`, for an auditor's page on one version.",
        ),
    ] = None,
    version: Annotated[
        str | None,
        typer.Option(
            "--version", metavar="VERSION", help="Of that release. Omitted: the lockfile's."
        ),
    ] = None,
    key: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="An earlier public key of it to trust. May be repeated."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path(
        "report.html"
    ),
    rows: Annotated[
        bool, typer.Option("--rows", help="Quote the rows on which an adapter got worse.")
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> int:
    """Write one self-contained HTML page on the workspace, or on one version of a release."""
    from soupctl.engine.results import Exit

    try:
        with errors_as(output):
            if release and rows:
                raise SoupError("a release attests no rows to quote", "remove `--rows`")
            if not release and (version or key):
                raise SoupError(
                    "`--version` and `--key` are about a release", "name `release/NAME`"
                )
            html = (
                _audit(directory, release, version, key) if release else _overview(directory, rows)
            )
            out.write_text(html, encoding="utf-8", errors="replace")
    except DriftError as error:
        complain(error.diagnostics)
        return Exit.DRIFT
    emit(output, {"path": str(out)}, lambda: [f"wrote {out}"])
    return Exit.OK


def _overview(directory: Path, rows: bool) -> str:
    from soupctl.engine.config.workspace import find_root
    from soupctl.operations.report import overview
    from soupctl.views.html import page

    return page.render(find_root(directory).name, overview(directory, rows=rows))


def _audit(directory: Path, release: Address, version: str | None, keys: list[Path] | None) -> str:
    from soupctl.operations.audit import audit
    from soupctl.operations.verify import named_signers
    from soupctl.views.html.audit import render

    return render(audit(directory, release, version, named_signers(keys or (), None, None, None)))
