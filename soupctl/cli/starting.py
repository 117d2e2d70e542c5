"""init, convert, schema, keygen, validate"""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import complain, emit, errors_as, say
from soupctl.views.text import plain, terminal_width
from soupctl_crds.diagnostics import SoupError, count

app = typer.Typer()


class Template(StrEnum):
    CHAT = "chat"
    CLASSIFICATION = "classification"
    TOOL_CALLING = "tool-calling"
    PREFERENCE = "preference"


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", show_default=False)] = HERE,
    template: Annotated[
        Template | None,
        typer.Option(
            metavar="NAME",
            help="`classification` (the default), `chat`, `tool-calling` or `preference`.",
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
    from soupctl.scaffold.from_data import from_data
    from soupctl.scaffold.templates import from_template

    root = directory / folder
    with errors_as(output):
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
            from_data(data, model, reading, root)
            if data
            else from_template(template or Template.CLASSIFICATION, model, root)
        )
        files, private = scaffold.write(root)
    lines = [
        *(f"wrote {root / name}" for name in files),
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


@app.command()
def convert(
    config: Annotated[Path, typer.Argument(metavar="FILE", help="The other tool's config.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a new file, and print no manifests.")
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Turn a Soup, Axolotl or LLaMA-Factory config into manifests."""
    from soupctl.convert import tools
    from soupctl.scaffold.drafts import render

    with errors_as(output):
        conversion = tools.convert(config)
        manifests, omissions = render(conversion.drafts()), conversion.omissions()
        remarks = [
            f"Converted from {config.name}, a config for {conversion.tool}.",
            *conversion.notes,
            *(["Not carried over:"] if omissions else []),
            *(f"  {omission.setting}: {omission.reason}" for omission in omissions),
        ]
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


@app.command()
def schema(
    crds: Annotated[
        bool, typer.Option("--crds", help="Print Kubernetes CustomResourceDefinitions instead.")
    ] = False,
    policy: Annotated[
        bool, typer.Option("--policy", help="Print that of the file for `verify --policy` instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of a manifest, for editors."""
    from soupctl.engine.config.manifests import SCHEMAS
    from soupctl.schemas.json_schema import json_schema, policy_schema
    from soupctl.schemas.kubernetes import definition

    if crds and policy:
        raise SoupError("a policy is not a Kubernetes resource", "give `--crds` or `--policy`")
    if crds:
        say(["---\n".join(map(definition, SCHEMAS.values())).rstrip()])
    else:
        say([policy_schema() if policy else json_schema()])


@app.command()
def keygen(
    public_key: Annotated[
        Path, typer.Argument(metavar="[FILE]", help="The public key's path in the workspace.")
    ] = Path("keys/release.pub"),
    encrypt: Annotated[
        bool,
        typer.Option(
            "--encrypt", help="Protect it with SOUPCTL_SIGNING_PASSWORD, or ask for a password."
        ),
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Make a signing key pair. The private key goes to your config folder."""
    from soupctl.engine.config.workspace import find_root
    from soupctl_reconcilers.artifacts.signing import keys

    try:
        root = find_root(directory)
    except SoupError:
        root = directory
    with errors_as(output):
        private = keys.generate(root / public_key, root, encrypt=encrypt)
    lines = [
        f"public key:  {root / public_key} (commit it)",
        f"private key: {private} (back it up; in CI, put it in {keys.VARIABLE})",
    ]
    emit(output, {"public_key": str(root / public_key), "private_key": str(private)}, lambda: lines)


@app.command()
def validate(directory: Directory = HERE, output: Output = Format.TEXT) -> int:
    """Check the manifests and local data, and report every problem."""
    from soupctl.operations import loop

    with errors_as(output):
        report = loop.validate(directory)
    complain(report.errors)
    problems = len(report.errors) + len(report.blocked)
    verdict = (
        f"{count(problems, 'problem')}."
        if problems
        else f"Valid: {count(report.up_to_date, 'resource')}."
    )
    blocked = [plain(f"{remark.address}: {remark.detail}") for remark in report.blocked]
    document = {key: report.to_json()[key] for key in ("errors", "blocked")}
    emit(output, {"valid": not problems, **document}, lambda: [*blocked, verdict])
    return report.exit_code
