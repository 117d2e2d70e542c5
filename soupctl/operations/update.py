"""`ci update`: takes in the sources that have moved, on a branch of its own."""

import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from soupctl.engine.config.editing import with_values
from soupctl.engine.config.scope import Scope
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.results import Plan
from soupctl.engine.state import lockfile
from soupctl.operations.load import load
from soupctl.operations.plan import plan
from soupctl.operations.repin import repin
from soupctl_crds.address import Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.model import ModelSpec
from soupctl_crds.refusals import Code
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.events import Listener
from soupctl_reconcilers.registry import SERVING
from soupctl_reconcilers.releases.versions import Versions

BRANCH = "soupctl/update"
_SCOPE = Scope(exclude=SERVING)


@dataclass(frozen=True)
class Update:
    commit: str
    summary: str
    plan: Plan
    is_new: bool
    """False if the branch had just these changes already."""


def update(directory: Path, listener: Listener) -> Update | None:
    """None if nothing has moved. The working tree is left as it was found."""
    workspace, files = load(directory), dict[str, bytes]()
    root, checkout = workspace.root, workspace.checkout
    with ExitStack() as afterwards:

        def edit(name: str, data: bytes) -> None:
            afterwards.callback(write_atomically, root / name, (root / name).read_bytes())
            write_atomically(root / name, data)
            files[name] = data

        if not (locked := lockfile.Lock.read(root).entries):
            return None
        edit(lockfile.NAME, (root / lockfile.NAME).read_bytes())
        pinned = [
            node.address
            for node in workspace.graph
            if node.address in locked and _can_move(node.spec)
        ]
        repinned = repin(root, pinned, "taken in by `ci update`", 0, listener) if pinned else {}
        said = [f"take in {address}" for address, moved in repinned.items() if moved]
        files[lockfile.NAME] = (root / lockfile.NAME).read_bytes()
        for address in _outgrown(plan(root, _SCOPE, refresh=True)):
            current = load(root)
            version, position = (
                _next_version(current, address),
                current.manifests.valid[address].position,
            )
            assert position is not None
            with suppress(SoupError):  # A set's member, say. The plan names it for the reviewer.
                edit(position.source.name, with_values(position, ("spec",), {"version": version}))
                said.append(f"raise {address} to {version}")
        if not said:
            return None
        planned, summary = plan(root, _SCOPE, refresh=True), some(said, 5)
    summary = summary[0].upper() + summary[1:]
    checkout.fetch(f"{BRANCH}*")
    commit, head = (
        checkout.commit_files(checkout.commit_of("HEAD"), files, summary),
        checkout.remote_tip(BRANCH),
    )
    if head and not checkout.changed_between(head, commit):
        return Update(head, summary, planned, is_new=False)
    checkout.replace(BRANCH, head, commit)
    return Update(commit, summary, planned, is_new=True)


def _can_move(spec: object) -> bool:
    return (
        bool(spec.repository)
        if isinstance(spec, ModelSpec)
        else isinstance(spec, DatasetSpec) and spec.is_pinned
    )


def _outgrown(planned: Plan) -> list[Address]:
    return list(dict.fromkeys(e.address for e in planned.blocked if e.code is Code.VERSION_TAKEN))


def _next_version(workspace: Workspace, address: Address) -> str:
    """1.4.2 is followed by 1.5.0. Any other form has its last number raised."""
    version = workspace.manifests.spec(address, ReleaseSpec).version or ""
    while Versions(workspace.store).stored(address.name, version := _after(version)):
        pass
    return version


def _after(version: str) -> str:
    if parts := re.fullmatch(r"(v?\d+)\.(\d+)\.\d+", version):
        return f"{parts[1]}.{int(parts[2]) + 1}.0"
    parts = re.fullmatch(r"(.*?)(\d+)(\D*)", version)
    return f"{parts[1]}{int(parts[2]) + 1:0{len(parts[2])}}{parts[3]}" if parts else f"{version}.1"
