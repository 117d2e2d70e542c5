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
    inputs, states = (
        {row.address: row.inputs for row in rows},
        {row.address: row.state for row in rows},
    )
    draw = {Drawing.MERMAID: graphs.mermaid, Drawing.DOT: graphs.dot}.get(output, graphs.tree)
    resources = [{"address": a, "state": states[a], "inputs": inputs[a]} for a in inputs]
    emit(output, {"resources": resources}, lambda: draw(inputs, states))
