from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import Format
from soupctl.cli.output import errors_as


def launch(
    trainer: Annotated[str, typer.Argument(help="`axolotl` or `llama-factory`.")],
    config: Annotated[Path, typer.Argument(help="Its config.")],
    base: Annotated[Path, typer.Argument(help="`{base}`.")],
    data: Annotated[Path, typer.Argument(help="`{data}`.")],
    out: Annotated[Path, typer.Argument(help="`{out}`.")],
    checkpoints: Annotated[Path, typer.Argument(help="`{checkpoints}`.")],
) -> None:
    """Run Axolotl or LLaMA-Factory as an Adapter's `command`, which `convert` writes."""
    from soupctl.convert import launching

    with errors_as(Format.TEXT):
        status = launching.launch(trainer, config, launching.Places(base, data, out, checkpoints))
    raise typer.Exit(status)
