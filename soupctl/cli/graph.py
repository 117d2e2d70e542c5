from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from soupctl.cli.options import (
    HERE,
    Directory,
    Exclude,
    Selectors,
    Targets,
    scope_of,
)
from soupctl.cli.output import emit, errors_as
from soupctl.views import graphs


class Drawing(StrEnum):
    TREE = "tree"
    MERMAID = "mermaid"
    DOT = "dot"
    JSON = "json"


def graph(
    targets: Targets = None,
    selectors: Selectors = None,
    exclude: Exclude = None,
    directory: Directory = HERE,
    output: Annotated[
        Drawing, typer.Option("--output", "-o", help="How to draw it.")
    ] = Drawing.TREE,
) -> None:
    """Draw what depends on what, as a tree or, with -o, as Mermaid or DOT."""
    from soupctl.operations import inspection

    with errors_as(output):
        rows = inspection.status(directory, scope_of(targets, selectors, exclude))
    inputs = {row.address: row.inputs for row in rows}
    labels = {r.address: f"{r.state}, holds {r.holding}" if r.holding else r.state for r in rows}
    draw = {Drawing.MERMAID: graphs.mermaid, Drawing.DOT: graphs.dot}.get(output, graphs.tree)
    resources = [
        {"address": row.address, "state": row.state, "inputs": row.inputs}
        | ({"holding": asdict(row.holding)} if row.holding else {})
        for row in rows
    ]
    emit(output, {"resources": resources}, lambda: draw(inputs, labels))
