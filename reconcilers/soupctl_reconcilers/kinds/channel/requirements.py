"""`require`: the gates and the approvals that a version needs to come into a channel."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError, count, some
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.contract.reviews import Review
from soupctl_reconcilers.kinds.channel.admission import Admission, Channel
from soupctl_reconcilers.kinds.channel.nodes import ADAPTER, RELEASE, named_version, release_of
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.store.store import BlobError


def judge(channel: Channel, seal: Seal | None, context: Context) -> Admission:
    """Judge a version that is new here. Until it is sealed, its manifests stand for it."""
    if channel.spec.require is None:
        return Admission()
    if context.purpose is Purpose.OFFLINE:
        unchecked = Admission(
            notice="`require` was not checked: that takes the store and the forge"
        )
        return (None if seal else _by_its_gates(channel, None, context)) or unchecked
    try:
        return _by_its_gates(channel, seal, context) or _by_its_approvals(channel, context)
    except SoupError as error:
        found = error.diagnostics[0]
        return Admission(f"`require` cannot be checked, since {found.message}; {found.remedy}")


def _by_its_gates(channel: Channel, seal: Seal | None, context: Context) -> Admission | None:
    assert channel.spec.require is not None
    if not (required := channel.spec.require.gates):
        return None
    passed = layout.binding_gates(_verdicts(channel, seal, context)) if seal else _gates(channel)
    if passed is None:
        return None
    if not (missing := [name for name in required if name not in passed]):
        return None
    subject, others = seal.version if seal else "it", f"only {some(passed)}" if passed else "none"
    return Admission(
        f"it requires the gates {some(missing)}; of gates that could fail, {subject} has {others}"
    )


def _gates(channel: Channel) -> list[str] | None:
    """Return those that could stop the version in the Release's manifest, if it is that one."""
    node = channel.node
    if ADAPTER not in node.manifests or named_version(node) != release_of(node).version:
        return None
    return [
        name
        for name in node.manifest(ADAPTER, AdapterSpec).gates
        if any(check.may_block for check in node.manifest(f"gate/{name}", GateSpec).checks)
    ]


def _by_its_approvals(channel: Channel, context: Context) -> Admission:
    """A version may be named before it is built, so edits to it in between need approval too."""
    assert channel.spec.require is not None
    if not (needed := channel.spec.require.approvals):
        return Admission()
    if not named_version(channel.node):
        why = f"{channel.node.peers[RELEASE]} has no `version` for a pull request to name"
        return Admission(f"it requires {count(needed, 'approval')}, and {why}: give it one")
    assert context.reviews is not None
    move, *later = context.reviews.of(channel.node.address, named_version, RELEASE)
    if move.is_proposed and context.purpose is not Purpose.APPLY:
        return Admission(
            waiting=f"for its pull request to be merged with {count(needed, 'approval')}"
        )
    causes = [
        (move, "asks for it"),
        *((review, "then changed what it is made from") for review in later),
    ]
    for review, did in causes:
        is_open = review.is_proposed and context.purpose is not Purpose.APPLY
        if not is_open and (lack := _lack(review, needed, did)):
            again = "take the version out of this channel, and propose it again"
            remedy = again if review.commit else "open a pull request"
            return Admission(f"it requires {count(needed, 'approval')}, and {lack}: {remedy}")
    return Admission(approval=move.approval)


def _lack(review: Review, needed: int, did: str) -> str | None:
    if review.commit is None:
        return f"the edit that {did} is not committed, or is in a linked manifest"
    if (approval := review.approval) is None:
        return f"commit {review.commit[:12]}, which {did}, came by no merged pull request"
    has = f"only that of {some(approval.approvers)}" if approval.approvers else "none that counts"
    is_enough = len(approval.approvers) >= needed
    return None if is_enough else f"{approval.pull_request}, which {did}, has {has}"


def _verdicts(channel: Channel, seal: Seal, context: Context) -> dict[str, Any]:
    """Return the predicate of its gates' attestation, from any copy that has the seal's digest."""
    from soupctl_reconcilers.releases.verification.statements import RejectedError, read

    name = layout.GATES

    def copies() -> Iterable[bytes]:
        with suppress(BlobError):
            yield context.store.read(seal.files[name])
        for place in open_destinations(release_of(channel.node).publish, seal.name, context.root):
            with suppress(SoupError, RejectedError), place.open(seal.version) as copy:
                yield read(copy, name)

    for bundle in (each for each in copies() if digest_bytes(each) == seal.files[name]):
        return dict(layout.claimed(bundle)["predicate"])
    message = f"no intact copy of {seal.version} is at hand"
    raise SoupError(message, "share its store, or run `soupctl apply --repair`")
