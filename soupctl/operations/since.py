"""`plan --since REF`: tells what a branch changes from what was pending before it."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import normpath
from typing import Any

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planned import PlannedGraph
from soupctl.engine.plan.reasons import texts
from soupctl.engine.plan.step import Step
from soupctl.engine.results import Action, Plan
from soupctl.engine.state.lockfile import Entry
from soupctl.operations import lock_branch
from soupctl.operations.history import lock_at
from soupctl_crds.address import Address
from soupctl_reconcilers.contract import Node
from soupctl_reconcilers.outputs import DatasetOutputs, parse_outputs
from soupctl_reconcilers.records.media import modality_by_name


def since(ref: str, workspace: Workspace, planned: PlannedGraph, whole: Plan) -> Plan:
    touched = _touched(ref, workspace, planned)
    for address, cause in planned.held.items():
        if cause in touched:
            touched.add(address)
    before = _part(whole, lambda address: address not in touched)
    return replace(_part(whole, touched.__contains__), already_pending=before)


def _touched(ref: str, workspace: Workspace, planned: PlannedGraph) -> set[Address | None]:
    """Those whose manifest, files or entry it edits, or whose inputs it renews or lets pass."""
    checkout = workspace.checkout
    base = checkout.fork_point(ref)
    files, entries = checkout.changed_since(base), lock_at(checkout, base) or {}
    for tip in checkout.remote_tips(f"{lock_branch.NAME}*"):  # These entries are no edits.
        waiting = lock_at(checkout, tip) or {}
        locked = (step.locked for step in planned.steps.values() if step.locked)
        entries |= {address: entry for address, entry in locked if waiting.get(address) == entry}
    nodes = workspace.at(base).graph.nodes
    touched: set[Address | None] = {
        orphan.address for orphan in planned.orphans if orphan.address in nodes
    }
    edited, renewed = set[Address](), set[Address]()
    for address, step in planned.steps.items():
        node, entry, earlier = (
            step.resource.node,
            step.locked and step.locked.entry,
            entries.get(address),
        )
        if (
            node != nodes.get(address)
            or entry != earlier
            or _names_any(node, files)
            or _has_new_media(step, files)
        ):
            edited.add(address)
        # An input's licence is no part of its identity, and yet may be what is refused.
        refused = step.proposal.refusals and edited.intersection(step.sources)
        if address in edited or refused or renewed.intersection(step.sources):
            touched.add(address)
            is_new = step.action in (Action.CREATE, Action.REPLACE)
            now_passes = _objected(address, earlier) and not step.objections
            if is_new or now_passes or step.identity != (earlier and earlier.identity):
                renewed.add(address)
    return touched


def _has_new_media(step: Step, files: list[str]) -> bool:
    """No manifest names a dataset's images, so any that the branch edits may be the cause."""
    has_media = isinstance(step.outputs, DatasetOutputs) and step.outputs.media
    return bool(has_media and step.action and any(map(modality_by_name, files)))


def _objected(address: Address, entry: Entry | None) -> bool:
    return bool(entry and parse_outputs(address, entry.outputs).objection())


def _names_any(node: Node[Any], files: list[str]) -> bool:
    places = {normpath(text) for text in (*texts(node.spec), *node.spec.committed_files())}
    return any(
        Path(file).is_relative_to(place) or fnmatchcase(file, place.replace("**/", "*"))
        for file in files
        for place in places
    )


def _part(plan: Plan, keep: Callable[[Address | None], bool]) -> Plan:
    lists = {name: held for name, held in vars(plan).items() if isinstance(held, tuple)}
    kept: dict[str, Any] = {
        name: tuple(i for i in held if keep(i.address)) for name, held in lists.items()
    }
    return replace(plan, **kept)
