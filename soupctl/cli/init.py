from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, errors_as
from soupctl.views.text import plain
from soupctl_crds.diagnostics import SoupError, count


class Template(StrEnum):
    CHAT = "chat"
    CLASSIFICATION = "classification"
    EXTRACTION = "extraction"
    TOOL_CALLING = "tool-calling"
    PREFERENCE = "preference"
    FLEET = "fleet"


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", show_default=False)] = HERE,
    template: Annotated[
        Template | None,
        typer.Option(
            metavar="NAME",
            help="`classification` (the default), `chat`, `extraction`, `tool-calling`, "
            "`preference` or `fleet`.",
        ),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own rows, in place of an example.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The base: `OWNER/NAME` on the Hub, or a folder."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="PART=NAME", help="What a column holds, as in `prompt=question`."),
    ] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A system prompt for your rows.")
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook that has several.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's encoding, if it is not UTF-8.")
    ] = None,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Write a small working workspace and a key pair."""
    from tempfile import TemporaryDirectory

    from soupctl.scaffold.from_data import from_data
    from soupctl.scaffold.templates import from_template
    from soupctl_reconcilers.records.media import modality_by_name

    root = directory / folder
    with errors_as(output), TemporaryDirectory(prefix="soupctl-") as scratch:
        given = {
            "columns": _columns(column),
            "system": system,
            "sheet": sheet,
            "encoding": encoding,
        }
        reading = {field: value for field, value in given.items() if value is not None}
        if data and template:
            raise SoupError("`--data` takes the place of a template", "leave out one of the two")
        if reading and not data:
            option = min(reading).removesuffix("s")
            raise SoupError(f"`--{option}` describes your own rows", "add `--data FILE`")
        scaffold = (
            from_data(data, model, reading, root, Path(scratch))
            if data
            else from_template(template or Template.CLASSIFICATION, model, root)
        )
        files, private = scaffold.write(root)
    media = sum(bool(modality_by_name(name)) for name in files)
    lines = [
        *(f"wrote {root / name}" for name in files if not modality_by_name(name)),
        *[f"wrote {count(media, 'file')} of media"] * bool(media),
        "",
        *scaffold.notes,
        f"The private key is {private}. Back it up; it is not in the workspace.",
        "",
        "Next: "
        + (f"cd {root}, then " if root != HERE else "")
        + "`soupctl plan` and `soupctl apply`.",
    ]
    document = {"files": files, "private_key": str(private), "notes": scaffold.notes}
    emit(output, document, lambda: map(plain, lines))


def _columns(pairs: list[str] | None) -> dict[str, str] | None:
    columns: dict[str, str] = {}
    for pair in pairs or ():
        part, _, name = pair.partition("=")
        if not name or part in columns:
            remedy = "name each part once, as in `--column prompt=NAME --column completion=NAME`"
            raise SoupError(f"`--column` cannot be `{pair}`", remedy)
        columns[part] = name
    return columns or None
