"""The command line. Commands import the engine only when they run, which keeps `--help` quick."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from soupctl.cli.output import complain
from soupctl.views.text import terminal_width
from soupctl_crds.diagnostics import RefusedError, SoupError
from soupctl_reconcilers import __version__

_UNWRAPPED = 1000
_COMMANDS = {
    "starting:app": None,
    "building:app": None,
    "drift:app": None,
    "verify:app": None,
    "looking:app": None,
    "drawing:app": None,
    "diff:app": None,
    "state:app": None,
    "ci:app": "ci",
    "environment:app": "env",
    "state:store": "store",
}
"""In the order of `--help`, each with the name of its group unless it is at the top level."""


class _LazyGroup(TyperGroup):
    """Reads through `_COMMANDS` only as far as the command that was asked for."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._unread = iter(_COMMANDS.items())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        self._read(until=cmd_name)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: Any) -> list[str]:
        self._read()
        return super().list_commands(ctx)

    def _read(self, until: str | None = None) -> None:
        while until not in self.commands and (unread := next(self._unread, None)):
            source, group = unread
            parent = typer.Typer(rich_markup_mode=None)
            parent.add_typer(resolve_name(f"{__name__}.{source}"), name=group)
            self.commands.update(typer.main.get_group(parent).commands)


app = typer.Typer(
    cls=_LazyGroup,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"soupctl {__version__}")
        raise typer.Exit


@app.callback(no_args_is_help=True)
def _root(
    directory: Annotated[
        Path | None, typer.Option("-C", metavar="DIR", help="The workspace.")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Terraform for LoRA adapters: plan, train, gate, sign and attest from manifests in git."""


def start() -> int:
    """The process's entry. It lives for moments, so it skips work that pays off only later."""
    gc.set_threshold(100_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        width = terminal_width() or _UNWRAPPED
        status = (
            app(arguments, prog_name="soupctl", standalone_mode=False, terminal_width=width) or 0
        )
    except (SoupError, OSError) as error:
        complain(SoupError.from_any(error).diagnostics)
        return 4 if isinstance(error, RefusedError) else 1
    except typer.Abort:
        return 1
    except typer.TyperException as error:  # Bad usage, for which Click's own status would be 2.
        getattr(error, "show", lambda: None)()
        return 1
    return 1 if status == 130 else int(status)
