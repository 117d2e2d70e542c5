import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory
from soupctl.cli.output import say
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, count


def try_(
    adapter: Annotated[
        str, typer.Argument(metavar="ADAPTER", help="Its name, or a release as NAME@VERSION.")
    ],
    prompt: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="Omitted: a chat, a line at a time.")
    ] = None,
    base: Annotated[bool, typer.Option("--base", help="Show the base model's answer too.")] = False,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Omitted: that of its training rows.")
    ] = None,
    max_new_tokens: Annotated[
        int, typer.Option(metavar="N", min=1, help="Where an answer is cut off.")
    ] = 256,
    image: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Show it first. May be repeated.")
    ] = None,
    audio: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Play it first. May be repeated.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="F", help="Answer each prompt in this file.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's column of prompts.")
    ] = None,
    least_sure: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Keep the N most worth labelling.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Where those go.")] = None,
    directory: Directory = HERE,
) -> None:
    """Ask an adapter, prompted as its gates prompt it. Only the answer goes to standard output."""
    from soupctl.operations.built import here
    from soupctl.operations.load import load
    from soupctl.operations.trying import Conversation
    from soupctl.views import progress

    if (file or column or least_sure or out) and not (
        file and out and prompt is None and not (base or image or audio)
    ):
        raise SoupError(
            "`--file` goes with `--out`, and with no prompt, medium or `--base`", "see `try --help`"
        )
    with progress.listener() as listener:
        conversation = Conversation(
            adapter, system, max_new_tokens, here(load(directory), Address(adapter), listener)
        )
        if file and out:
            written = conversation.least_sure(file, column, least_sure, out)
            say([f"Wrote {count(written, 'row')} to {out}, the least sure first."], aside=True)
            return
    conversation.attach("image", image or ())
    conversation.attach("audio", audio or ())
    conversation.chat(_lines() if prompt is None else [prompt], _write, with_base=base)


def _lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            typer.echo("> ", nl=False, err=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


def _write(text: str) -> None:
    """A model's words cannot command the terminal."""
    typer.echo(
        "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text), nl=False
    )
