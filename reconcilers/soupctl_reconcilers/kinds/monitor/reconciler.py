"""Compares production outputs with a reference in `drift` and `show`, or judges a canary."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import GateSpec
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Proposal,
    Purpose,
    Reconciler,
    Resource,
    State,
    Work,
)
from soupctl_reconcilers.contract.protocols import Describing, Observing, Validating
from soupctl_reconcilers.grading.json_answers import is_json, schema_test
from soupctl_reconcilers.grading.patterns import is_found
from soupctl_reconcilers.grading.workspace_files import read_text
from soupctl_reconcilers.kinds.monitor import canaries
from soupctl_reconcilers.outputs.monitor import MonitorOutputs
from soupctl_reconcilers.releases.versions import Versions

if TYPE_CHECKING:
    from soupctl_reconcilers.kinds.monitor.comparison import Comparison

Monitor = Resource[MonitorSpec, MonitorOutputs]


class MonitorReconciler(
    Reconciler[MonitorSpec, canaries.Facts | None, MonitorOutputs],
    Validating,
    Observing,
    Describing,
):
    schema = MonitorSpec

    def expand(self, address: Address, spec: MonitorSpec, catalog: Catalog) -> list[Node[Any]]:
        """The release is no edge, so that it is watched as published, whatever is pending."""
        if spec.compare:
            return list(canaries.nodes_of(address, spec, spec.compare, catalog))
        release = Address.of("release", str(spec.release))
        released = Address.of("adapter", catalog.spec(release, ReleaseSpec).adapter)
        adapter = catalog.spec(released, AdapterSpec)
        gates = (catalog.spec(Address.of("gate", gate), GateSpec) for gate in adapter.gates)
        if not (spec.dataset or any(c.traits.is_like_production for g in gates for c in g.checks)):
            raise SoupError(
                f"no check of {release} records answers to compare with",
                "name a `dataset` here, or add a check that generates, such as `stopRate`",
                field=("spec", "release"),
            )
        inputs = {"dataset": Address.of("dataset", spec.dataset)} if spec.dataset else {}
        return [Node(address, spec, inputs, peers={"release": release})]

    def validate(self, spec: MonitorSpec, root: Path) -> None:
        try:
            _validity(spec, root)
        except SoupError as error:
            raise error.at(("spec", "valid", "schemaFile")) from None

    def resolve(self, resource: Monitor, context: Context) -> canaries.Facts | None:
        if context.purpose is Purpose.DRIFT and resource.prior is None:
            raise SoupError("it is not checked until it is applied", "run `soupctl apply`")
        return canaries.gather(resource, context) if resource.spec.compare else None

    def identify(self, resource: Monitor, facts: canaries.Facts | None) -> Mapping[str, str | None]:
        return {}

    def observe(
        self, resource: Monitor, facts: canaries.Facts | None, context: Context
    ) -> Iterable[Finding]:
        if facts:
            yield from canaries.findings(resource, facts)
        if facts or context.purpose is not Purpose.DRIFT:
            return
        try:
            yield from _compare(resource, context).findings()
        except SoupError as error:
            for found in error.diagnostics:
                detail = f"{found.location}: {found.message}" if found.location else found.message
                yield Finding(State.UNCHECKED, detail, found.remedy)

    def check(
        self, resource: Monitor, facts: canaries.Facts | None, identity: str | None
    ) -> Proposal:
        outputs = _outputs(resource, facts)
        if resource.prior and resource.is_current(identity) and resource.prior.outputs == outputs:
            return Proposal()
        if facts and facts.analysis.verdict == "worse":
            return Proposal(Work.RECORD, f"worse: {facts.analysis.detail}", outputs, is_urgent=True)
        return Proposal(Work.RECORD, f"watch {outputs.brief()}", outputs)

    def build(self, resource: Monitor, facts: canaries.Facts | None, context: Context) -> Built:
        if facts and facts.versions and facts.analysis.verdict == "worse":
            Versions(context.store).mark_worse(resource.node.peers["baseline"].key, *facts.versions)
        return Built(_outputs(resource, facts))

    def describe(
        self, resource: Monitor, facts: canaries.Facts | None, context: Context
    ) -> dict[str, Any]:
        if facts:
            analysis = facts.analysis
            told = {
                "verdict": analysis.verdict,
                "detail": analysis.detail,
                "interval": analysis.interval,
            }
            return told | (
                {"unchecked": "; ".join(d.message for d in analysis.problems)}
                if analysis.problems
                else {}
            )
        try:
            found = _compare(resource, context)
        except SoupError as error:
            return {"unchecked": str(error)}
        return {"compared": found.subject, "signals": list(map(asdict, found.signals))}


def _outputs(monitor: Monitor, facts: canaries.Facts | None) -> MonitorOutputs:
    if facts:
        return canaries.outputs(monitor, facts)
    node = monitor.node
    return MonitorOutputs(
        release=node.peers["release"], reference=node.inputs.get("dataset", "gate")
    )


def _compare(monitor: Monitor, context: Context) -> "Comparison":
    from soupctl_reconcilers.kinds.monitor.comparison import compare

    return compare(monitor, _validity(monitor.spec, context.root), context)


def _validity(spec: MonitorSpec, root: Path) -> Callable[[str], bool]:
    if spec.valid and (path := spec.valid.schema_file):
        return schema_test(read_text(root, path), path)
    if spec.valid and (pattern := spec.valid.pattern) is not None:
        return lambda text: is_found(pattern, text.strip())
    return is_json
