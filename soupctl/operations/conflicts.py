"""`soupctl lock`: resolves a conflicted lock against the merged manifests and the store."""

from collections.abc import Iterator
from pathlib import Path

from soupctl.engine.config.git import Checkout
from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import find_root
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.step import Locked, Step
from soupctl.engine.state import lockfile
from soupctl.engine.state.hold import hold
from soupctl.engine.state.lockfile import Entries, Lock
from soupctl.operations.load import load
from soupctl_crds.address import Address
from soupctl_reconcilers.contract import Purpose, State


def resolve_conflicts(directory: Path, timeout: float) -> dict[Address, str] | None:
    """Says whose entry was kept for each address in dispute. None if there is no conflict."""
    with hold(find_root(directory), timeout):
        workspace = load(directory)
        path = workspace.root / lockfile.NAME
        text = path.read_text("utf-8-sig", "replace") if path.exists() else ""
        if not lockfile.CONFLICT_MARKER.search(text):
            Lock.read(workspace.root)
            return None
        base, ours, theirs = _sides(text, Checkout(workspace.root))
        lock, kept = Lock(path), {}
        merged = lockfile.merge(base, ours, theirs)
        planner = Planner(workspace, lock, Purpose.PLAN, Scope())
        steps: dict[Address, Step] = {}
        for node in workspace.graph:
            address = node.address
            rivals = {
                n: s[address] for n, s in (("ours", ours), ("theirs", theirs)) if address in s
            }
            tried = {n: planner.step(node, Locked(address, e), steps) for n, e in rivals.items()}
            if not tried:
                steps[address] = planner.step(node, None, steps)
                continue
            side = min(tried, key=lambda n: (_misfit(tried[n]), rivals[n] != merged.get(address)))
            steps[address], merged[address] = tried[side], rivals[side]
            if ours.get(address) != theirs.get(address):
                kept[address] = side
        lock.write(merged)
        return kept


def _misfit(step: Step) -> tuple[bool, ...]:
    """Sorts first the entry that leaves the least to do."""
    prior = step.resource.prior
    return (
        bool(step.errors) or any(finding.state is State.DRIFTED for finding in step.findings),
        not step.resource.is_current(step.identity),
        step.action is not None,
        not (prior and prior.spec == step.resource.spec),
    )


def _sides(text: str, checkout: Checkout) -> tuple[Entries, Entries, Entries]:
    """Git's index has each side whole. In the file, lines that merged may mix two entries."""
    base, ours, theirs = (checkout.staged(lockfile.NAME, stage) for stage in (1, 2, 3))
    if ours is None or theirs is None:
        ours, theirs = ("".join(_side(text, side)).encode() for side in ("<", "="))
    return lockfile.parse(base) if base else {}, lockfile.parse(ours), lockfile.parse(theirs)


def _side(text: str, wanted: str) -> Iterator[str]:
    section = ">"
    for line in text.splitlines(keepends=True):
        if line[:7] in ("<" * 7, "|" * 7, "=" * 7, ">" * 7):
            section = line[0]
        elif section in (">", wanted):
            yield line
