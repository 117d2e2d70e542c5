"""The command line. Commands import the engine only when they run, which keeps `--help` quick."""

import io
import os
import sys
from collections.abc import Sequence
from gc import freeze, set_threshold
from importlib import import_module
from keyword import iskeyword
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from soupctl.cli.output import complain
from soupctl.views.text import terminal_width
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.refusals import RefusedError
from soupctl_reconcilers import __version__

_UNWRAPPED = 1000
_SECTIONS = {
    "Every day": ("plan", "apply", "status", "show", "try", "promote", "verify"),
    "Set up": ("init", "convert", "validate", "keygen", "schema", "doctor", "env"),
    "Run unattended": ("ci", "drift", "controller", "worker", "launch"),
    "Compare and debug": ("compare", "diff", "blame", "bisect", "reproduce"),
    "Look back": ("history", "trace", "graph", "report", "export"),
    "Maintain": ("lock", "gc", "store"),
}
"""As `--help` has them. The module of each has a function of its name, or a group as `app`."""
_COMMANDS = [name for names in _SECTIONS.values() for name in names]


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        room = formatter.width - 6 - max(map(len, _COMMANDS))
        for title, names in _SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            rows = [(n, c.get_short_help_str(room)) for n, c in commands.items() if not c.hidden]
            with formatter.section(title):
                formatter.write_dl(rows)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """A misspelt name loads them all, so that the nearest can be suggested."""
        parent = typer.Typer(rich_markup_mode=None)
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            own = f"{name}_" if iskeyword(name) else name
            module = import_module(f"{__name__}.{own}")
            if hasattr(module, "app"):
                parent.add_typer(module.app, name=name)
            else:
                parent.command(name, hidden=name in ("worker", "launch"))(getattr(module, own))
        self.commands.update(typer.main.get_group(parent).commands)
        return super().get_command(ctx, cmd_name)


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
    """Terraform for LoRA adapters: train, gate, sign and serve them from manifests in git."""


def start() -> int:
    """The process's entry. It lives for moments, so it skips work that pays off only later."""
    set_threshold(100_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    status = main()
    freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _log_if_asked()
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


def _log_if_asked() -> None:
    """Only soupctl's own records: those of an HTTP client hold URLs, which can be secrets."""
    if level := os.environ.get("SOUPCTL_LOG", "").upper():
        import logging

        if level not in ("DEBUG", "INFO"):
            raise SoupError(f"SOUPCTL_LOG cannot be `{level.lower()}`", "use `info` or `debug`")
        handler, logger = logging.StreamHandler(), logging.getLogger("soupctl")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.handlers = [handler]
        logger.setLevel(level)
