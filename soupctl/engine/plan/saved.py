"""Saved plans: what was reviewed, and every fact that it rests on."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from soupctl.engine.config.scope import Scope
from soupctl.engine.plan.planned import PlannedGraph
from soupctl.engine.plan.planner import Planner
from soupctl.engine.results import Change, Plan, Remark
from soupctl.engine.state.lockfile import NAME
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Location, SoupError
from soupctl_crds.identity import digest_json
from soupctl_reconcilers import migrations
from soupctl_reconcilers.contract import Work
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.store.store import place_of

FORMAT_VERSION = 1
MAX_BYTES = 64 << 20
_PLAN_AGAIN = "plan again"


@dataclass(frozen=True)
class SavedPlan:
    scope: Scope
    lock: dict[Address, str]
    """A digest of each entry."""
    store: str
    basis: dict[Address, dict[str, str]]
    """For each address, the digests of its manifest and of its inputs."""
    resource_changes: tuple[Change, ...]

    @classmethod
    def of(cls, planner: Planner, planned: PlannedGraph, shown: Plan) -> "SavedPlan":
        basis = {
            address: {
                "manifest": digest_json(step.resource.spec.written()),
                **{f"input `{role}`": digest for role, digest in step.inputs.items() if digest},
                "live state": step.divergence.summary if step.divergence else "",
                **step.proposal.rests_on,
            }
            for address, step in planned.steps.items()
        }
        lock = {
            address: digest_json(entry.plain()) for address, entry in planner.lock.entries.items()
        }
        store = place_of(planner.workspace.manifests.settings.store, planner.workspace.root)
        return cls(planner.scope, lock, store, basis, shown.resource_changes)

    @classmethod
    def read(cls, path: Path) -> "SavedPlan":
        where = Location(str(path))
        if path.stat().st_size > MAX_BYTES:
            raise SoupError(
                "this saved plan is over the limit of 64 MiB", _PLAN_AGAIN, location=where
            )
        try:
            document: Any = json.loads(path.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                message = "this plan was saved by a newer soupctl"
                raise SoupError(message, "upgrade soupctl", location=where)
            migrations.upgrade_saved_plan(document)
            return TypeAdapter(cls).validate_python(document)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            remedy = "make one with `soupctl plan --out FILE`"
            raise SoupError("this is not a saved plan", remedy, location=where) from None

    def write(self, path: Path) -> None:
        if path.is_dir():
            raise SoupError(f"{path} is a folder", "give `--out` a file's name")
        document = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_atomically(path, json.dumps(document, indent=2).encode() + b"\n")

    def moved(self, planner: Planner, planned: PlannedGraph) -> list[Remark]:
        """A fact that only one of the two could know, such as a download's digest, is let be."""
        found = list(self._differences(self.of(planner, planned, planned.plan), planner))
        shown = {change.address: change.work for change in self.resource_changes}
        for step in planned.pending if not found else ():
            if step.identity and not shown.get(step.address, Work.NONE).covers(step.work):
                what = "what the store held for it has gone" if step.work.makes else "it has moved"
                found.append(_moved(step.address, what))
        return found

    def still_stands(self, urgent: PlannedGraph, moved: list[Remark]) -> PlannedGraph:
        """Return the urgent steps that were reviewed, and whose own facts have not moved since."""
        shown = {change.address for change in self.resource_changes} - {m.address for m in moved}
        if Address("workspace") in {each.address for each in moved}:
            shown = set()
        return PlannedGraph({a: step for a, step in urgent.steps.items() if a in shown}, [])

    def _differences(self, now: "SavedPlan", planner: Planner) -> Iterator[Remark]:
        for address in sorted(self.lock.keys() | now.lock.keys()):
            if self.lock.get(address) != now.lock.get(address):
                yield _moved(address, f"its entry in {NAME} has changed")
        if place_of(self.store, planner.workspace.root) != now.store:
            yield _moved(Address("workspace"), "the store has changed")
        for address in sorted((self.basis.keys() - planner.excluded) | now.basis.keys()):
            before, after = self.basis.get(address), now.basis.get(address)
            if before is None or after is None:
                yield _moved(
                    address, f"its manifest was {'added' if before is None else 'removed'}"
                )
                continue
            for fact in sorted(before.keys() & after.keys()):
                if before[fact] != after[fact]:
                    yield _moved(address, f"its {fact} has changed")


def _moved(address: Address, what: str) -> Remark:
    return Remark(address, f"{what} since the plan was saved", _PLAN_AGAIN)
