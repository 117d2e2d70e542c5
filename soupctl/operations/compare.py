"""`compare`: adapters ranked by one check, from the scores that are stored."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from soupctl.engine.config.scope import Scope, match
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.step import Step
from soupctl.engine.results import Remark
from soupctl.engine.state.lockfile import Lock
from soupctl.operations.load import load
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, some, suggest
from soupctl_crds.gate import Check
from soupctl_reconcilers.contract import Purpose
from soupctl_reconcilers.gate import statistics
from soupctl_reconcilers.gate.metrics import METRICS, direction
from soupctl_reconcilers.outputs import CheckResult, GateOutputs
from soupctl_reconcilers.store.builds import read_build
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Store

SIGNIFICANCE = 0.05
Rows = dict[tuple[str, int], tuple[float, float]]
"""Each row's score and weight, by its content and how often that came before."""


@dataclass(frozen=True)
class Ranked:
    address: Address
    value: float
    interval: tuple[float, float] | None
    status: str
    rows: int
    model: Address
    licenses: list[str]
    """Of its base and of all that it was trained on."""
    seconds: float | None
    cost: float | None
    tied_with_best: bool | None = None
    """None if its rows cannot be paired with those of the best."""
    p_value: float | None = None


@dataclass(frozen=True)
class Comparison:
    check: str
    lower_is_better: bool
    ranking: list[Ranked]
    notices: list[Remark]


def compare(directory: Path, scope: Scope, named: str | None) -> Comparison:
    workspace = load(directory)
    addresses = _adapters(workspace, scope)
    gate, check = _choose(workspace, addresses, named)
    nodes = workspace.graph.nodes
    runs = {a: run for a in addresses if (run := Address.of("gate", gate, a.name)) in nodes}
    planner = Planner(
        workspace, Lock.read(workspace.root), Purpose.PLAN, Scope(tuple(runs.values()))
    )
    planned, store = planner.plan(), planner.context.store
    results = {a: found for a, run in runs.items() if (found := _result(planned.steps[run], check))}
    if not results:
        raise SoupError(f"none of them has a score for {gate}/{check.name}", "run `soupctl apply`")
    chosen = addresses if scope.targets or scope.selectors else runs
    notices = [
        Remark(a, "it has no score yet" if a in runs else f"it does not go through gate `{gate}`")
        for a in chosen
        if a not in results
    ]
    order = sorted(results, key=lambda a: (-direction(check) * results[a].value, a))
    best, ranking = _rows(results[order[0]], store), list[Ranked]()
    for address in order:
        entry = _ranked(planned.steps[runs[address]], results[address], store)
        try:
            p_value = _paired(_rows(results[address], store), best, check) if ranking else 1.0
            entry = replace(entry, tied_with_best=p_value >= SIGNIFICANCE, p_value=p_value)
        except SoupError as error:
            notices.append(Remark(address, f"it cannot be paired with the best: {error}"))
        ranking.append(entry)
    return Comparison(f"{gate}/{check.name}", direction(check) < 0, ranking, notices)


def _adapters(workspace: Workspace, scope: Scope) -> list[Address]:
    spelt_out = scope.of_members(workspace.manifests)
    named = (each if "/" in each else f"adapter/{each}" for each in spelt_out.targets)
    chosen = match(named, workspace.graph.nodes) if scope.targets else workspace.graph.nodes
    labelled = (a for a in chosen if scope.selects(workspace.manifests.valid[a.manifest].labels))
    if not (adapters := sorted(address for address in labelled if address.kind == "adapter")):
        raise SoupError("no adapter is chosen", "name some, or labels that they have with `-l`")
    return adapters


def _choose(
    workspace: Workspace, adapters: Sequence[Address], named: str | None
) -> tuple[str, Check]:
    chosen = set(adapters)
    checks = {
        f"{node.address.name}/{check.name}": check
        for node in workspace.graph
        if node.address.kind == "gate"
        and node.inputs["adapter"] in chosen
        and "merged" not in node.inputs
        for check in node.spec.checks
    }
    if named is None and len(checks) != 1:
        remedy = (
            f"name one of {some(sorted(checks))} with `--check`" if checks else "give them a gate"
        )
        raise SoupError("they have no one check to be ranked by", remedy)
    name = named.removeprefix("gate/") if named else next(iter(checks))
    if name not in checks:
        raise SoupError(f"none of them has a check `{name}`", suggest(name, checks))
    return name.partition("/")[0], checks[name]


def _result(run: Step, check: Check) -> CheckResult | None:
    """Only a score of the adapter as it is declared now, on today's rows."""
    if run.errors:
        raise SoupError.of(run.errors)
    results = run.outputs.checks if isinstance(run.outputs, GateOutputs) else ()
    return next((result for result in results if result.name == check.name), None)


def _ranked(run: Step, result: CheckResult, store: Store) -> Ranked:
    inputs, record = run.resource.node.inputs, run.resource.upstream["adapter"].build
    details = read_build(store, record).provenance.details if record and store.has(record) else {}
    sources = (
        run.resource.upstream[role].outputs for role in ("model", *run.resource.roles("trained"))
    )
    licenses = (getattr(outputs, "license", None) or "unknown" for outputs in sources)
    return Ranked(
        inputs["adapter"],
        result.value,
        result.interval,
        result.status,
        result.sample.rows,
        inputs["model"],
        list(dict.fromkeys(licenses)),
        details.get("seconds"),
        details.get("cost"),
    )


def _rows(result: CheckResult, store: Store) -> Rows | None:
    try:
        scored = Evidence.read(store, result.adapter_score.evidence).rows
    except BlobError:
        return None
    rows, repeats = Rows(), Counter[str]()
    for row in scored:
        repeats[content := json.dumps(row["record"], sort_keys=True)] += 1
        rows[content, repeats[content]] = row["score"], row["weight"]
    return rows


def _paired(ours: Rows | None, best: Rows | None, check: Check) -> float:
    """How often two equal adapters would differ by as much, on the rows that both were given."""
    if ours is None or best is None:
        raise SoupError("the scores of single rows are in another store")
    if not (shared := [row for row in best if row in ours]):
        raise SoupError("they were scored on different rows; give the check a `dataset`")
    if any(ours[row][1] != best[row][1] for row in shared):
        raise SoupError(f"their bases count tokens differently, so `{check.metric}` is no measure")
    first, second = ([side[row] for row in shared] for side in (ours, best))
    return statistics.compare(first, second, METRICS[check.metric].scale).p_value
