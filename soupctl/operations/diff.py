"""`diff`: two adapters side by side, each from the lock, from a commit's lock or from a folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from soupctl.engine.plan.reasons import differences, leaves
from soupctl.engine.results import Reason
from soupctl.engine.state import lockfile
from soupctl.operations.load import load
from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.formats import comparison
from soupctl_reconcilers.formats.peft import SavedAdapter, read_adapter
from soupctl_reconcilers.outputs import (
    CONFIG,
    WEIGHTS,
    AdapterOutputs,
    GateOutputs,
    ReleaseOutputs,
    type_at,
)
from soupctl_reconcilers.store.store import BlobError


@dataclass(frozen=True)
class Diff:
    spec: list[Reason]
    """Of the manifests and their inputs or, where one side is a folder, of the peft configs."""
    scores: list[Reason]
    layers: list[comparison.LayerChange]
    other_tensors: list[str]


@dataclass(frozen=True)
class _Side:
    adapter: SavedAdapter
    spec: dict[str, Any] | None = None
    scores: dict[str, float] = field(default_factory=dict)


def diff(directory: Path, first: str, second: str) -> Diff:
    a, b = _side(directory, first), _side(directory, second)
    specs = (a.spec, b.spec) if a.spec and b.spec else (_config(a), _config(b))
    return Diff(
        spec=differences(*specs),
        scores=differences(a.scores, b.scores),
        layers=comparison.compare(a.adapter, b.adapter),
        other_tensors=comparison.other_changes(a.adapter, b.adapter),
    )


def _side(directory: Path, given: str) -> _Side:
    if (Path(given) / CONFIG).is_file():
        return _Side(read_adapter(Path(given)))
    named, _, ref = given.partition("@")
    address = Address(named)
    if type_at(address) not in (AdapterOutputs, ReleaseOutputs) or address.key:
        raise SoupError(
            f"`{given}` is no adapter",
            "give `adapter/NAME` or `release/NAME`, either with `@GITREF`, or an adapter's folder",
        )
    workspace = load(directory)
    if ref:
        checkout = workspace.checkout
        data = checkout.file_at(checkout.commit_of(ref), lockfile.NAME)
        entries = lockfile.parse(data) if data else {}
    else:
        entries = lockfile.Lock.read(workspace.root).entries
    entries = {name: entry for name, entry in entries.items() if entry.is_intact}
    if address not in entries:
        raise SoupError(
            f"`{given}` is not in the lockfile", f"apply it first, or {suggest(address, entries)}"
        )
    adapters = lockfile.recorded(entries, AdapterOutputs)
    made: lockfile.Entry | None
    if address in adapters:
        files, digest, made = adapters[address].files, adapters[address].digest, entries[address]
    else:
        seal = ReleaseOutputs.model_validate(entries[address].outputs).seal
        files, digest = seal.adapter_files, seal.adapter
        made = next((entries[a] for a, each in adapters.items() if each.digest == digest), None)
    try:
        adapter = read_adapter(
            workspace.store.checkout({name: files[name] for name in (CONFIG, WEIGHTS)})
        )
    except BlobError:
        raise SoupError(
            f"the weights of `{given}` are not in this store", "give its release's folder"
        ) from None
    return _Side(adapter, _described(made) if made else None, _scores(entries, digest))


def _described(entry: lockfile.Entry) -> dict[str, Any]:
    return dict(leaves(entry.parsed_spec(AdapterSpec))) | {"inputs": entry.inputs}


def _scores(entries: lockfile.Entries, adapter: str) -> dict[str, float]:
    return {
        f"{address.name}/{check.name}": check.value
        for address, gate in lockfile.recorded(entries, GateOutputs).items()
        if entries[address].inputs["adapter"] == adapter
        for check in gate.checks
    }


def _config(side: _Side) -> dict[str, Any]:
    settings = side.adapter.config.items()
    return {
        key: sorted(held, key=str) if isinstance(held, list) else held
        for key, held in settings
        if held
    }
