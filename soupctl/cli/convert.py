from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import Format, Output
from soupctl.cli.output import emit, errors_as, say
from soupctl.views.text import plain, terminal_width
from soupctl_crds.diagnostics import SoupError

_HEADINGS = {
    True: "Not carried over, so the result may differ:",
    False: "Not carried over, with no effect on what is learnt:",
}


def convert(
    config: Annotated[Path, typer.Argument(metavar="FILE", help="The other tool's config.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a new file, and print no manifests.")
    ] = None,
    fetch: Annotated[
        bool, typer.Option("--fetch", help="Download Hub datasets, to see their columns and rows.")
    ] = False,
    keep_trainer: Annotated[
        bool,
        typer.Option(
            "--keep-trainer", help="Have Axolotl or LLaMA-Factory itself do the training."
        ),
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Turn a Soup, Axolotl or LLaMA-Factory config into manifests."""
    from soupctl.convert import tools
    from soupctl.scaffold.drafts import render

    with errors_as(output):
        conversion = tools.convert(config, fetch=fetch, keep_trainer=keep_trainer)
        manifests, omissions = render(conversion.drafts()), conversion.omissions()
        remarks = [f"Converted from {config.name}, a config for {conversion.tool}."]
        remarks += conversion.notes
        for changes_result, heading in _HEADINGS.items():
            if left := [each for each in omissions if each.changes_result == changes_result]:
                remarks += [heading, *(f"  {each.setting}: {each.reason}" for each in left)]
        text = "".join(f"# {plain(remark)}\n" for remark in remarks) + manifests
        if out:
            _write_new(out, text)
    document = {
        "tool": conversion.tool,
        "manifests": text,
        "not_carried_over": [asdict(omission) for omission in omissions],
        "notes": conversion.notes,
    }
    emit(output, document, lambda: [plain(f"wrote {out}") if out else text.rstrip()])
    if output == Format.TEXT and (out or not terminal_width()):  # On a terminal they are in view.
        say(map(plain, remarks), aside=True)


def _write_new(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(text.encode())
    except FileExistsError:
        raise SoupError(f"{path} exists already", "name another file") from None
