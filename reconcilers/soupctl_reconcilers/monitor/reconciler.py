"""Compares production outputs with a reference, in `drift` and `show` and nowhere else."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.gate import LIKE_PRODUCTION, GateSpec
from soupctl_crds.monitor import MonitorSpec
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.answers import is_json, read_text, schema_test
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
from soupctl_reconcilers.monitor import reference
from soupctl_reconcilers.monitor.window import Window
from soupctl_reconcilers.outputs import DatasetOutputs, ReleaseOutputs
from soupctl_reconcilers.outputs.monitor import MonitorOutputs

if TYPE_CHECKING:
    from soupctl_reconcilers.monitor.signals import Signal

Monitor = Resource[MonitorSpec, MonitorOutputs]


class MonitorReconciler(Reconciler[MonitorSpec, None, MonitorOutputs]):
    schema = MonitorSpec
    outputs = MonitorOutputs

    def expand(
        self, address: str, spec: MonitorSpec, catalog: Catalog
    ) -> Iterable[Node[MonitorSpec]]:
        """The release is no edge, so that it is watched as published, whatever is pending."""
        release = f"release/{spec.release}"
        adapter = catalog.spec(f"adapter/{catalog.spec(release, ReleaseSpec).adapter}", AdapterSpec)
        gates = (catalog.spec(f"gate/{gate}", GateSpec) for gate in adapter.gates)
        if not (spec.dataset or LIKE_PRODUCTION & {c.metric for g in gates for c in g.checks}):
            raise SoupError(
                f"no check of {release} records answers to compare with",
                "name a `dataset` here, or add a check that generates, such as `stopRate`",
                field=("spec", "release"),
            )
        inputs = {"dataset": f"dataset/{spec.dataset}"} if spec.dataset else {}
        return [Node(address, spec, inputs, peers={"release": release})]

    def validate(self, spec: MonitorSpec, root: Path) -> None:
        try:
            _validity(spec, root)
        except SoupError as error:
            raise error.at(("spec", "valid", "schemaFile")) from None

    def resolve(self, resource: Monitor, context: Context) -> None:
        if context.purpose is Purpose.DRIFT and resource.prior is None:
            raise SoupError("it is not checked until it is applied", "run `soupctl apply`")

    def identify(self, resource: Monitor, facts: None) -> Mapping[str, str | None]:
        return {}

    def observe(self, resource: Monitor, facts: None, context: Context) -> Iterable[Finding]:
        if context.purpose is not Purpose.DRIFT:
            return
        window = Window(resource.spec)
        try:
            signals, subject = _compare(resource, window, context)
        except SoupError as error:
            yield from (Finding(State.UNCHECKED, d.message, d.remedy) for d in error.diagnostics)
            return
        remedy = "look at those outputs; if the shift is wanted, name a newer `dataset`"
        for each in (signal for signal in signals if signal.alarm):
            past = f"distance {each.distance:.3g}, past {each.threshold:.3g}"
            detail = f"{each.name} shifted in {subject}: {each.detail} ({past})"
            yield Finding(State.DRIFTED, detail, remedy)
        if not any(signal.alarm for signal in signals):
            yield Finding(State.NOTICE, f"no shift in {subject}")
        if window.skipped:
            yield Finding(State.NOTICE, window.skipped)

    def check(self, resource: Monitor, facts: None, identity: str | None) -> Proposal:
        outputs = _outputs(resource)
        if resource.prior and resource.is_current(identity) and resource.prior.outputs == outputs:
            return Proposal()
        return Proposal(Work.RECORD, f"watch {outputs.brief()}", outputs)

    def build(self, resource: Monitor, facts: None, context: Context) -> Built:
        return Built(_outputs(resource))

    def describe(self, resource: Monitor, facts: None, context: Context) -> dict[str, Any]:
        try:
            signals, subject = _compare(resource, Window(resource.spec), context)
        except SoupError as error:
            return {"unchecked": str(error)}
        return {"compared": subject, "signals": [asdict(signal) for signal in signals]}


def _outputs(monitor: Monitor) -> MonitorOutputs:
    node = monitor.node
    return MonitorOutputs(
        release=node.peers["release"], reference=node.inputs.get("dataset", "gate")
    )


def _compare(monitor: Monitor, window: Window, context: Context) -> tuple[list["Signal"], str]:
    """The signals, and what they are about. Raises if there is not enough to go by."""
    from soupctl_reconcilers.monitor.signals import compare

    spec, release = monitor.spec, monitor.peers.get("release")
    if not isinstance(release, ReleaseOutputs):
        raise SoupError(f"release/{spec.release} is not published yet", "run `soupctl apply`")
    if spec.dataset is None:
        usual = reference.of_gate(release.seal, context.store)
        named = f"the gate of {release.seal.version}"
    elif dataset := monitor.known("dataset", DatasetOutputs):
        usual, named = reference.of_dataset(dataset, context.store), f"dataset/{spec.dataset}"
    else:
        raise SoupError(f"dataset/{spec.dataset} is not at hand", "run `soupctl apply`")
    window.fill(context.root)
    filters = [
        key for key, on in (("model", spec.model), ("maxAgeHours", spec.max_age_hours)) if on
    ]
    passing = f" that pass `{'` and `'.join(filters)}`" if filters else ""
    for outputs, where in ((usual, f"in {named}"), (window.outputs, f"in production{passing}")):
        if len(outputs) < spec.min_rows:
            message = (
                f"too few outputs {where}: {len(outputs):,}, and `minRows` is {spec.min_rows:,}"
            )
            raise SoupError(message, "supply more, or lower `minRows`")
    signals = compare(usual, window.outputs, _validity(spec, context.root), spec.false_alarm_rate)
    latest = count(len(window.outputs), "output")
    return signals, f"the latest {latest}, against {len(usual):,} from {named}"


def _validity(spec: MonitorSpec, root: Path) -> Callable[[str], bool]:
    if spec.valid and (path := spec.valid.schema_file):
        return schema_test(read_text(root, path), path)
    if spec.valid and (pattern := spec.valid.pattern) is not None:
        return lambda text: re.search(pattern, text.strip()) is not None
    return is_json
