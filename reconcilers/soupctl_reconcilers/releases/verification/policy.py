"""Holds what a release attests to a consumer's policy. What it does not attest is never met."""

import re
from collections.abc import Iterator
from typing import Any

from soupctl_crds.diagnostics import count, some
from soupctl_crds.verification import RequiredGate, VerificationPolicy
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.pointer import Pointer
from soupctl_reconcilers.releases.disclosure import of_builder
from soupctl_reconcilers.releases.licenses.terms import objections
from soupctl_reconcilers.releases.verification.statements import Attested
from soupctl_reconcilers.store.builds import Build


def unmet(policy: VerificationPolicy, attested: Attested, pointer: Pointer | None) -> Iterator[str]:
    if needed := policy.approvals:
        given = set(pointer.approval.approvers if pointer and pointer.approval else ())
        if pointer is None:
            yield "only a channel's pointer names approvals: give `--channel`"
        elif len(given) < needed:
            yield f"its move has {count(len(given), 'approval')}, not {needed}"
    ancestors = [
        (f"its ancestor {m.address}", m.build) for m in attested.build.lineage() if m.build
    ]
    for name, build in (("it", attested.build), *ancestors):
        yield from (f"{name} {problem}" for problem in _of_build(policy, build))
    gates = {gate["name"]: gate for gate in attested.gates}
    for required in policy.gates:
        yield from _of_gate(required, gates.get(required.name))
        if required.name in gates and attested.predicates[layout.GATES]["ungated"]:
            yield f"it was released ungated: gate `{required.name}` could not have failed"
    if policy.licenses.allow or policy.licenses.deny:
        for part in attested.licenses:
            found = objections(part.get("license"), policy.licenses, None)
            yield from (f"{part['resource']}: {objection}" for objection in found)


def _of_build(policy: VerificationPolicy, build: Build) -> Iterator[str]:
    run, source = build.provenance, policy.source
    origin = run.origin
    if policy.builder and of_builder(run.builder) not in map(of_builder, policy.builder):
        yield f"was built by {run.builder}, not by {some(policy.builder)}"
    if source.repository and _remote(origin.repository or "") != _remote(source.repository):
        found = origin.repository or "no known repository"
        yield f"was built from {found}, not from {source.repository}"
    if source.branch and origin.branch not in source.branch:
        yield f"was built on {origin.branch or 'no known branch'}, not on {some(source.branch)}"
    if source.clean and not origin.clean:
        yield "was not built from a clean tree"


def _of_gate(required: RequiredGate, gate: dict[str, Any] | None) -> Iterator[str]:
    if gate is None:
        yield f"it did not go through gate `{required.name}`"
        return
    scores = {check["name"]: check.get("value") for check in gate["checks"]}
    for check in required.checks:
        name = f"`{required.name}/{check.name}`"
        if (score := scores.get(check.name)) is None:
            yield f"it has no score for {name}"
        elif check.min is not None and score < check.min:
            yield f"{name} scored {score:.6g}, below {check.min:g}"
        elif check.max is not None and score > check.max:
            yield f"{name} scored {score:.6g}, above {check.max:g}"


def _remote(url: str) -> str:
    """`HOST/PATH`, however a git remote is spelt."""
    bare = re.sub(r"^[\w+]+://([^/@]*@)?", "", url)
    return re.sub(r"^[^/@]+@([^/:]+):/?", r"\1/", bare).rstrip("/").removesuffix(".git")
