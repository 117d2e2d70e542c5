from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from soupctl.cli.options import HERE, Directory, Format, Output, ResourceAddress
from soupctl.cli.output import emit, errors_as
from soupctl.views.text import plain
from soupctl_crds.diagnostics import count


class Split(StrEnum):
    TRAIN = "train"
    HOLDOUT = "holdout"


def export(
    address: ResourceAddress,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write them.")],
    split: Annotated[Split, typer.Option(help="`train` or `holdout`.")] = Split.TRAIN,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Write a dataset's rows as JSON Lines, in the layouts that trl reads."""
    from soupctl.operations import export as exporting

    with errors_as(output):
        side: Literal["train", "holdout"] = "train" if split is Split.TRAIN else "holdout"
        rows = exporting.export(directory, address, side, out)
    document = {"address": address, "split": split, "rows": rows, "path": str(out)}
    emit(output, document, lambda: [plain(f"wrote {count(rows, 'row')} to {out}")])
