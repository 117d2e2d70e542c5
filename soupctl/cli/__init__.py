"""The command line. Commands import the engine only when they run, which keeps `--help` quick."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli import (
    building,
    ci,
    diff,
    drawing,
    drift,
    environment,
    looking,
    starting,
    state,
    verify,
)
from soupctl.cli.output import complain
from soupctl.views.text import terminal_width
from soupctl_crds.diagnostics import RefusedError, SoupError
from soupctl_reconcilers import __version__

_UNWRAPPED = 1000

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (starting, building, drift, verify, looking, drawing, diff, state):
    app.add_typer(commands.app)
app.add_typer(ci.app, name="ci")
app.add_typer(environment.app, name="env")
app.add_typer(state.store, name="store")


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
