"""`compare`: adapters ranked by one check, from the scores that are stored."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soupctl.engine.config.scope import Scope, match
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.step import Step
from soupctl.engine.results import Remark
from soupctl.engine.state.lockfile import Lock
from soupctl.operations.load import load
from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, count, some, suggest
from soupctl_crds.gate import Check, GateSpec
from soupctl_reconcilers.contract import Purpose
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    CheckResult,
    DatasetOutputs,
    GateOutputs,
    ModelOutputs,
)
from soupctl_reconcilers.outputs.gate import SIGNIFICANCE
from soupctl_reconcilers.scoring.analysis import Rows, versus_rows
from soupctl_reconcilers.store.builds import read_build
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Store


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
        Remark(
            a, _no_score(planned.steps[a]) if a in runs else f"it does not go through gate `{gate}`"
        )
        for a in chosen
        if a not in results
    ]
    order = sorted(results, key=lambda a: (-check.direction * results[a].value, a))
    best, ranking = _rows(results[order[0]], store), list[Ranked]()
    level = SIGNIFICANCE / max(1, len(order) - 1)  # The best is tested against each of the rest.
    for address in order:
        entry = _ranked(planned.steps[runs[address]], results[address], store)
        try:
            p_value = _paired(_rows(results[address], store), best, check) if ranking else 1.0
            entry = replace(entry, tied_with_best=p_value >= level, p_value=p_value)
        except SoupError as error:
            notices.append(Remark(address, f"it is not comparable with {order[0]}: {error}"))
        ranking.append(entry)
    return Comparison(f"{gate}/{check.name}", check.direction < 0, ranking, notices)


def _adapters(workspace: Workspace, scope: Scope) -> list[Address]:
    """Every argument must choose at least one adapter."""
    nodes, manifests = workspace.graph.nodes, workspace.manifests

    def among(addresses: Iterable[Address]) -> set[Address]:
        adapters = (each for each in addresses if each in manifests.specs(AdapterSpec))
        return {each for each in adapters if scope.selects(manifests.valid[each].labels)}

    chosen = set() if scope.targets else among(nodes)
    for target in scope.targets:
        named = Scope((target if "/" in target else f"adapter/{target}",)).of_members(manifests)
        if not (found := among(match(named.targets, nodes))):
            why = "with those labels" if scope.selectors else "that can be compared"
            raise SoupError(f"`{target}` names no adapter {why}", "leave it out")
        chosen |= found
    if not chosen:
        raise SoupError("no adapter is chosen", "name some, or labels that they have with `-l`")
    return sorted(chosen)


def _choose(
    workspace: Workspace, adapters: Sequence[Address], named: str | None
) -> tuple[str, Check]:
    chosen = set(adapters)
    checks = {
        f"{node.address.name}/{check.name}": check
        for node in workspace.graph.of(GateSpec).values()
        if node.inputs["adapter"] in chosen and "merged" not in node.inputs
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


def _no_score(adapter: Step) -> str:
    made = adapter.outputs
    return made.brief() if isinstance(made, AdapterOutputs) and made.stop else "it has no score yet"


def _ranked(run: Step, result: CheckResult, store: Store) -> Ranked:
    inputs, record = run.resource.node.inputs, run.resource.upstream["adapter"].build
    details = read_build(store, record).provenance.details if record and store.has(record) else {}
    sources = (
        run.resource.upstream[role].outputs for role in ("model", *run.resource.roles("trained"))
    )
    licenses = (
        (each.license if isinstance(each, ModelOutputs | DatasetOutputs) else None) or "unknown"
        for each in sources
    )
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
    """Return its evidence, in an order that does not depend on the dataset's."""
    try:
        rows = Evidence.read(store, result.adapter_score.evidence).rows
    except BlobError:
        return None
    return sorted(rows, key=_content)


def _paired(ours: Rows | None, best: Rows | None, check: Check) -> float:
    """How often two equal adapters would differ by as much."""
    if ours is None or best is None:
        raise SoupError("the scores of single rows are in another store")
    first, second = (Counter(map(_content, side)) for side in (ours, best))
    if first != second:
        shared = count((first & second).total(), "row")
        message = f"they were scored on different rows ({shared} in common); give the check a"
        raise SoupError(f"{message} `dataset` that neither has seen")
    return versus_rows(check, ours, best).p_value


def _content(row: dict[str, Any]) -> str:
    asked = {key: part for key, part in row["record"].items() if key not in ("kept", "group")}
    return json.dumps(asked, sort_keys=True)
