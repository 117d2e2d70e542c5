"""Options that several commands share."""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError

if TYPE_CHECKING:
    from soupctl.engine.config.scope import Scope


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def _or_the_global_one(context: typer.Context, directory: Path) -> Path:
    return Path(context.find_root().params.get("directory") or "") / directory


def addresses(context: typer.Context) -> list[str]:
    """For shell completion, which has nowhere to show an error."""
    from soupctl.engine.config.workspace import Workspace
    from soupctl.engine.state.lockfile import Lock

    found: set[str] = set()
    with suppress(SoupError, OSError):
        workspace = Workspace.read(Path(context.params.get("directory") or ""))
        found |= workspace.graph.nodes.keys()
        found |= Lock.read(workspace.root).entries.keys()
    return sorted(found)


HERE = Path()
Directory = Annotated[
    Path,
    typer.Option(
        "-C", metavar="DIR", help="The workspace.", callback=_or_the_global_one, show_default=False
    ),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
ReportOutput = Annotated[
    ReportFormat, typer.Option("--output", "-o", help="How to print the result.")
]
ResourceAddress = Annotated[
    Address,
    typer.Argument(
        metavar="ADDRESS", parser=Address, help="As in `adapter/router`.", autocompletion=addresses
    ),
]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="ADDRESS",
        help="Only this resource and what it depends on.",
        autocompletion=addresses,
    ),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ADDRESS",
        help="Leave out this resource, or this kind, and all that depends on it.",
        autocompletion=addresses,
    ),
]
Parallelism = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Train and score this many at once. Omitted: 1, or 10 on a cluster."
    ),
]
Selectors = Annotated[
    list[str] | None,
    typer.Option("--selector", "-l", metavar="KEY=VALUE", help="Only resources with these labels."),
]
Replace = Annotated[
    list[str] | None,
    typer.Option(
        "--replace",
        metavar="ADDRESS",
        help="Build this resource anew, reusing nothing.",
        autocompletion=addresses,
    ),
]
NoRelease = Annotated[bool, typer.Option("--no-release", help="Train and gate, but sign nothing.")]
AutoApprove = Annotated[bool, typer.Option("--auto-approve", help="Do not ask.")]
LockTimeout = Annotated[
    float,
    typer.Option(
        "--lock-timeout", metavar="SECONDS", min=0, help="How long to wait for another soupctl."
    ),
]


def scope_of(
    targets: Targets,
    selectors: Selectors,
    exclude: Exclude = None,
    replace: Replace = None,
    no_release: bool = False,
) -> "Scope":
    from soupctl.engine.config.scope import Scope
    from soupctl_reconcilers.registry import PUBLISHING

    excluded = (*(exclude or ()), *(PUBLISHING if no_release else ()))
    return Scope(tuple(targets or ()), tuple(selectors or ()), excluded, tuple(replace or ()))
