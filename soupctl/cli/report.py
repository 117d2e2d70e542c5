from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, errors_as


def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path(
        "report.html"
    ),
    rows: Annotated[
        bool, typer.Option("--rows", help="Quote the rows on which an adapter got worse.")
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Write one self-contained HTML page on the workspace."""
    from soupctl.engine.config.workspace import find_root
    from soupctl.operations.report import overview
    from soupctl.views.html import page

    with errors_as(output):
        html = page.render(find_root(directory).name, overview(directory, rows=rows))
        out.write_text(html, encoding="utf-8", errors="replace")
    emit(output, {"path": str(out)}, lambda: [f"wrote {out}"])
