"""graph, report"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output, Selectors, Targets, scope_of
from soupctl.cli.output import emit, errors_as
from soupctl.views import graphs

app = typer.Typer()


class Drawing(StrEnum):
    TREE = "tree"
    MERMAID = "mermaid"
    DOT = "dot"
    JSON = "json"


@app.command()
def graph(
    targets: Targets = None,
    selectors: Selectors = None,
    directory: Directory = HERE,
    output: Annotated[
        Drawing, typer.Option("--output", "-o", help="How to draw it.")
    ] = Drawing.TREE,
) -> None:
    """Draw what depends on what, as a tree or, with -o, as Mermaid or DOT."""
    from soupctl.operations import inspection

    with errors_as(output):
        rows = inspection.status(directory, scope_of(targets, selectors))
    inputs, states = (
        {row.address: row.inputs for row in rows},
        {row.address: row.state for row in rows},
    )
    draw = {Drawing.MERMAID: graphs.mermaid, Drawing.DOT: graphs.dot}.get(output, graphs.tree)
    resources = [{"address": a, "state": states[a], "inputs": inputs[a]} for a in inputs]
    emit(output, {"resources": resources}, lambda: draw(inputs, states))


@app.command()
def report(
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the page.")] = Path(
        "report.html"
    ),
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Write one self-contained HTML page on the workspace. It quotes regressed rows."""
    from soupctl.engine.config.workspace import find_root
    from soupctl.operations.report import overview
    from soupctl.views.html import page

    with errors_as(output):
        html = page.render(find_root(directory).name, overview(directory, examined_kind="release"))
        out.write_text(html, encoding="utf-8", errors="replace")
    emit(output, {"path": str(out)}, lambda: [f"wrote {out}"])
