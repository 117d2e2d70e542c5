"""`export`: one side of a dataset, as a trainer of the user's own is given it."""

from pathlib import Path

from soupctl.operations.inspection import find
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import DriftError, SoupError
from soupctl_crds.refusals import BadDataError
from soupctl_reconcilers.contract import State
from soupctl_reconcilers.disk.files import settle, staging
from soupctl_reconcilers.outputs import DatasetOutputs, type_at
from soupctl_reconcilers.records import export as layouts
from soupctl_reconcilers.records.snapshot import Side, read_rows
from soupctl_reconcilers.registry import KINDS


def export(directory: Path, address: Address, side: Side, out: Path) -> int:
    """Write the rows, and return their number. What may not be trained on is not written either."""
    if address.kind not in KINDS or type_at(address) is not DatasetOutputs:
        raise SoupError("only a dataset has rows to export", "name `dataset/NAME`")
    step, _, context = find(directory, address)
    for found in (each for each in step.findings if each.state is State.DRIFTED):
        raise DriftError(f"{address} has drifted: {found.detail}", found.remedy)
    if not isinstance(data := step.outputs, DatasetOutputs):
        raise SoupError(
            f"{address} is not made yet, or is out of date",
            f"run `soupctl apply --target {address}`",
        )
    if objections := [*map(str, step.objections), *((data.flaws or ()) if side == "train" else ())]:
        raise BadDataError(f"{address}: {'; '.join(objections)}")
    if not (rows := (data.train if side == "train" else data.holdout).rows):
        raise SoupError(f"{address} has no `{side}` rows", "see to its `holdout`")
    if out.exists():
        raise SoupError(f"{out} exists", "name a new file, or delete that one")
    with staging(out.parent) as staged:
        with staged.open("wb") as file:
            records = (r for _, r in read_rows(context.store.path(data.digest), data, side))
            layouts.write(records, file, context.store.path, out.with_name(f"{out.stem}-media"))
        settle(staged, out)
    return rows
