"""The verdicts that sealed versions attest. A version keeps its verdict, whatever comes later."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import short
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.contract import Prior, Resource
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    CheckResult,
    GateOutputs,
    ModelOutputs,
    Score,
    Seal,
)
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.scoring.analysis import classes_of
from soupctl_reconcilers.store.builds import SCORES
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError, Store

Gate = Resource[GateSpec, GateOutputs]


def releases(gate: Gate) -> dict[str, ReleaseSpec]:
    """Return the Releases of the gate's adapter, by name."""
    specs = gate.node.manifests.items()
    return {role.partition("/")[2]: spec for role, spec in specs if isinstance(spec, ReleaseSpec)}


def judged(gate: Gate) -> GateOutputs | None:
    """Return the lock's verdict, if it is about the adapter as it is now."""
    adapter, prior = gate.known("adapter", AdapterOutputs), gate.prior
    return (
        prior.outputs if adapter and prior and prior.inputs["adapter"] == adapter.digest else None
    )


def with_its_verdict(gate: Gate, store: Store) -> Gate:
    """Put the verdict of the version that is asked for in the lock's place, if that has no pass.

    So a rollback is not judged by rules or trials that came after the version that it returns to.
    """
    adapter, model = gate.known("adapter", AdapterOutputs), gate.known("model", ModelOutputs)
    locked = judged(gate)
    if gate.needed or gate.replace or not (adapter and model) or (locked and locked.passed):
        return gate
    name = "/".join([gate.node.address.name, *gate.node.address.key.split("/")[1:]])
    for release, spec in releases(gate).items():
        seal = Versions(store).stored(release, spec.version or short(adapter.digest))
        if seal and seal.adapter == adapter.digest and (found := verdicts(seal, store).get(name)):
            found = found.model_copy(update={"checks": [_whole(c, store) for c in found.checks]})
            inputs = {"adapter": adapter.digest, "model": model.digest}
            return replace(gate, prior=Prior("", gate.spec, inputs, found, here=True))
    return gate


def is_a_return(gate: Gate) -> bool:
    """Return whether `with_its_verdict` has put a sealed verdict in the lock's place."""
    return gate.prior is not None and not gate.prior.identity


def versions_of(gate: Gate, adapter: AdapterOutputs, store: Store) -> Iterator[Seal]:
    for release in releases(gate):
        yield from (s for s in Versions(store).newest_first(release) if s.adapter == adapter.digest)


def _whole(check: CheckResult, store: Store) -> CheckResult:
    """A release withholds the names of rare fields and classes, which the lock is to have."""
    if check.classes:
        with suppress(BlobError):
            rows = Evidence.read(store, check.adapter_score.evidence).rows
            return check.model_copy(update={"classes": classes_of(rows)})
    for digest in store.listed(SCORES, check.key) if check.adapter_score.parts else ():
        with suppress(BlobError):
            score = Score.model_validate_json(store.read(digest))
            if score.evidence == check.adapter_score.evidence:
                return check.model_copy(update={"adapter_score": score})
    return check


def verdicts(seal: Seal, store: Store) -> dict[str, GateOutputs]:
    try:
        attested = layout.claimed(store.read(seal.files[layout.GATES]))["predicate"]["gates"]
    except BlobError:
        return {}
    return {gate["name"]: GateOutputs.model_validate(gate) for gate in attested}
