"""`bisect`: the commit whose build first fails one of today's checks."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from soupctl.engine.config.git import Commit
from soupctl.engine.config.scope import Scope
from soupctl.engine.plan.planner import Planner
from soupctl.engine.state.lockfile import Entry, Lock
from soupctl.operations.built import here
from soupctl.operations.history import lock_at
from soupctl.operations.load import load
from soupctl.operations.tracking.feed import flat
from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_crds.gate import GateSpec
from soupctl_reconcilers.contract import AnyResource, Context, Purpose
from soupctl_reconcilers.events import Listener
from soupctl_reconcilers.outputs import AdapterOutputs, DatasetOutputs, GateOutputs, parse_outputs
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.sources.difference import difference


@dataclass(frozen=True)
class Build:
    commit: Commit | None
    """None for one that only the working tree's lock has."""
    entries: dict[Address, Entry]
    """The adapter's, and then its datasets'."""

    @property
    def adapter(self) -> Entry:
        return next(iter(self.entries.values()))

    @property
    def label(self) -> str:
        return self.commit.id if self.commit else "the working tree"


@dataclass
class Bisection:
    commit: str | None = None
    """The first bad one. None if the latest build passes."""
    subject: str | None = None
    last_good: str | None = None
    changes: list[str] = field(default_factory=list)
    scored: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)


def bisect(directory: Path, name: str, check: str, listener: Listener | None) -> Bisection:
    workspace, adapter = load(directory), Address.of("adapter", name.removeprefix("adapter/"))
    gate_name, _, check_name = check.removeprefix("gate/").partition("/")
    gate, lock = Address.of("gate", gate_name, adapter.name), Lock.read(workspace.root)
    known = [
        f"{a.name}/{c.name}"
        for a, n in workspace.graph.of(GateSpec).items()
        if a.key == adapter.name
        for c in n.spec.checks
    ]
    if f"{gate_name}/{check_name}" not in known:
        raise SoupError(
            f"{adapter} has no check `{check}`",
            suggest(check, known) if known else "give it a gate",
        )
    context, found = here(workspace, gate, listener), Bisection()
    today = _with_one_check(
        Planner(workspace, lock, Purpose.APPLY, Scope((gate,))), gate, check_name
    )
    past = (
        (c, lock_at(workspace.checkout, c.id) or {}) for c in workspace.checkout.log("soupctl.lock")
    )
    builds = []
    for build in _builds(adapter, chain(past, [(None, lock.entries)])):
        if why := _why_not(build.adapter, today, context):
            found.skipped.append({"commit": build.label, "why": why})
        else:
            builds.append(build)
    if not builds:
        raise SoupError(f"this store has no build of {adapter} to score", "share a store, or apply")

    def fails(build: Build) -> bool:
        result = _score(today, build.adapter, context).checks[0]
        found.scored.append({"commit": build.label, "value": result.value, "status": result.status})
        return result.status != "passed"

    if not fails(builds[-1]):
        return found
    first = bisect_left(builds, True, hi=len(builds) - 1, key=fails)
    commit = builds[first].commit
    found.commit, found.subject = builds[first].label, commit.subject if commit else None
    if first:
        found.last_good = builds[first - 1].label
        found.changes = list(_changes(builds[first - 1], builds[first], context))
    return found


def _with_one_check(planner: Planner, gate: Address, name: str) -> AnyResource:
    step = planner.plan().steps[gate]
    if step.errors:
        raise SoupError.of(step.errors)
    if unknown := [
        s.address
        for role, s in step.resource.upstream.items()
        if not s.outputs and role != "adapter"
    ]:
        raise SoupError(
            f"{unknown[0]} is not applied yet", f"run `soupctl apply --target {unknown[0]}`"
        )
    node = step.resource.node
    spec = node.spec.model_copy(
        update={"checks": tuple(c for c in node.spec.checks if c.name == name)}
    )
    return replace(step.resource, node=replace(node, spec=spec), prior=None, needed=False)


def _builds(
    adapter: Address, locks: Iterator[tuple[Commit | None, dict[Address, Entry]]]
) -> Iterator[Build]:
    previous = None
    for commit, entries in locks:
        if (entry := entries.get(adapter)) and _built(entry).digest != previous:
            previous = _built(entry).digest
            spec = entry.parsed_spec(AdapterSpec)
            assert isinstance(spec, AdapterSpec)
            used = {a: entries[a] for a in spec.sources("dataset") if a in entries}
            yield Build(commit, {adapter: entry, **used})


def _built(entry: Entry) -> AdapterOutputs:
    return AdapterOutputs.model_validate(entry.outputs)


def _why_not(entry: Entry, gate: AnyResource, context: Context) -> str | None:
    if entry.inputs.get("model") != gate.upstream["model"].digest:
        return "it has another base"
    is_whole = all(map(context.store.is_at_hand, _built(entry).files.values()))
    return None if is_whole else "its weights are gone from the store"


def _score(gate: AnyResource, entry: Entry, context: Context) -> GateOutputs:
    outputs = _built(entry)
    then = replace(
        gate.upstream["adapter"], identity=entry.identity, outputs=outputs, build=entry.build.record
    )
    resource, kind = (
        replace(gate, upstream={**gate.upstream, "adapter": then}),
        reconciler_of(gate.node.address),
    )
    built = kind.build(resource, kind.resolve(resource, context), context).outputs
    assert isinstance(built, GateOutputs)
    return built


def _changes(good: Build, bad: Build, context: Context) -> Iterator[str]:
    for address, entry in bad.entries.items():
        if (was := good.entries.get(address)) is None:
            continue
        before, after = dict(flat(was.spec, "spec")), dict(flat(entry.spec, "spec"))
        for key in sorted(k for k in before.keys() | after.keys() if before.get(k) != after.get(k)):
            yield f"{address}: {key} {before.get(key, '(none)')} -> {after.get(key, '(none)')}"
        old, new = (parse_outputs(address, each.outputs) for each in (was, entry))
        if isinstance(old, DatasetOutputs) and isinstance(new, DatasetOutputs):
            if old.digest == new.digest:
                continue
            moved = difference(old.digest, new.digest, context)
            rows = f"{old.rows:,} -> {new.rows:,} rows"
            yield f"{address}: " + (f"+{moved[0]:,} rows, -{moved[1]:,} rows" if moved else rows)
