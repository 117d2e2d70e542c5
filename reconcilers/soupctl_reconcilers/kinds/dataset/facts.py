"""What a dataset is now: what its source holds, or what its pin says if the two disagree."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from soupctl_crds.dataset import DatasetSpec, is_outside
from soupctl_crds.diagnostics import SoupError, count, some
from soupctl_crds.identity import short
from soupctl_reconcilers.clients.errors import UnreachableError
from soupctl_reconcilers.clients.hub import HubError, Repository
from soupctl_reconcilers.contract import (
    Context,
    Finding,
    Prior,
    Purpose,
    Resource,
    State,
    repin_remedy,
)
from soupctl_reconcilers.kinds.dataset.scan import (
    PARSING,
    READING,
    Scan,
    raw_digest,
    scan,
)
from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.sources.difference import difference
from soupctl_reconcilers.sources.resolver import MissingError, Resolver, Sources, on_disk

Dataset = Resource[DatasetSpec, DatasetOutputs]
Pin = Prior[DatasetSpec, DatasetOutputs]

ORIGIN = {"source", "revision", "subset", "split"}
LEARNER = "learner"
"""The role of an adapter that trains on it. Bad rows that are on record block only its training."""


class Facts(NamedTuple):
    outputs: DatasetOutputs | None = None
    """None until the source can be fetched."""
    scan: Scan | None = None
    """Of those very records. None if they were not read."""
    difference: tuple[int, int] | None = None
    """Rows added and removed since the lock's entry."""
    findings: tuple[Finding, ...] = ()
    was_misread: bool = False
    """The very same bytes give other records or splits than the lock's."""
    was_accepted: bool = False
    """These rows were recorded before, with this holdout."""


def is_learnt(resource: Dataset) -> bool:
    return LEARNER in resource.node.manifests


def gather(resource: Dataset, context: Context) -> Facts:
    spec, prior = resource.spec, resource.prior
    holds = prior and prior.spec.is_pinned and spec.is_pinned and not resource.repin
    pin = prior if holds else None
    if pin and agree(spec, pin.spec, ORIGIN | READING):
        return _held(resource, pin, context)
    if context.purpose is Purpose.OFFLINE and not is_at_hand(spec, context):
        unchanged = prior and agree(spec, prior.spec, ORIGIN | READING)
        return _unread(spec, prior, _not_looked_at(spec)) if prior and unchanged else Facts()

    sources = _find(resource, pin, context)
    found = scan(spec, sources, context)
    altered = tuple(_altered_beneath_edit(resource, pin, sources, context)) if pin else ()
    facts = _as_found(resource, found, sources, context)
    is_split_alike = prior is None or prior.spec.holdout == spec.holdout
    is_doubtful = bool(found.bad_split or found.flaws)
    was_accepted = is_doubtful and is_split_alike and context.store.has(found.digest)
    return facts._replace(findings=altered, was_accepted=was_accepted)


def _as_found(resource: Dataset, found: Scan, sources: Sources, context: Context) -> Facts:
    spec, prior = resource.spec, resource.prior
    outputs = found.outputs(spec, sources)
    if prior is None:
        return Facts(outputs, found)
    was, changed = prior.outputs, prior.outputs.digest != found.digest
    is_as_before = was.files == sources.digests and not was.media
    differs = is_as_before if changed else was.train != found.train
    was_misread = differs and agree(spec, prior.spec, ORIGIN | READING)
    moved = difference(was.digest, found.digest, context) if changed else None
    return Facts(outputs, found, moved, (), was_misread)


def _held(resource: Dataset, pin: Pin, context: Context) -> Facts:
    """A pinned dataset that is still read as it was. Whatever is found, the pin stands."""
    spec, pinned = resource.spec, pin.outputs

    def drifted(detail: str, found: str | None = None) -> Facts:
        remedy = repin_remedy(resource.node.address)
        moved = (pinned.digest, found) if found else None
        return _unread(spec, pin, Finding(State.DRIFTED, detail, remedy, moved))

    if context.purpose is Purpose.OFFLINE:
        return _unread(spec, pin, _not_looked_at(spec))
    expected = f"expected {count(pinned.rows, 'row')} with digest {short(pinned.digest)}"
    try:
        sources = _find(resource, pin, context)
    except MissingError as error:
        detail = f"{error}: {expected}, found nothing"
        remedy = "put it back, or point `source` at where it is now"
        return _unread(spec, pin, Finding(State.DRIFTED, detail, remedy))
    except UnreachableError as error:
        if spec.checks != pin.spec.checks:
            raise
        return _unread(spec, pin, Finding(State.UNCHECKED, str(error), error.diagnostics[0].remedy))

    names = some(_differing(pinned, sources) or sources.digests, 5)
    names = f"the media of {names}" if pinned.media and pinned.files == sources.digests else names
    try:
        found = scan(spec, sources, context)
    except SoupError as error:
        if sources.digests == pinned.files:
            raise
        cause = error.diagnostics[0].message
        return drifted(f"{names} changed: {expected}, found it unreadable ({cause})")
    facts = _as_found(resource, found, sources, context)
    outputs = found.outputs(spec, sources)
    if facts.was_misread:
        return facts
    if found.digest != pinned.digest:
        seen = f"found {count(outputs.rows, 'row')} with digest {short(found.digest)}"
        return drifted(f"{names} changed: {expected}, {seen}", found.digest)
    moves = _moved_branches(spec, pinned) if context.purpose is Purpose.DRIFT else ()
    judged_anew = {"license": outputs.license, "flaws": outputs.flaws}
    return Facts(pinned.model_copy(update=judged_anew), found, None, tuple(moves))


def _altered_beneath_edit(
    resource: Dataset, pin: Pin, sources: Sources, context: Context
) -> Iterator[Finding]:
    """An edit to the manifest declares that edit, and not other bytes in the pinned files."""
    spec, pinned = resource.spec, pin.outputs
    altered = _differing(pinned, sources)
    if not agree(spec, pin.spec, ORIGIN - {"revision"}):
        altered = [name for name in altered if name in pinned.files and name in sources.digests]
    if spec.revision != pin.spec.revision:
        altered = [name for name in altered if not name.startswith("hf://")]
    if pinned.media and not altered and agree(spec, pin.spec, ORIGIN):
        if (now := scan(pin.spec, sources, context).digest) != pinned.digest:
            detail, remedy = (
                "its media changed as well as the manifest",
                repin_remedy(resource.node.address),
            )
            yield Finding(State.DRIFTED, detail, remedy, (pinned.digest, now))
        return
    if not altered:
        return
    if agree(spec, pin.spec, ORIGIN | PARSING):
        with suppress(SoupError):
            if scan(pin.spec, sources, context).digest == pinned.digest:
                return
    found = raw_digest(sources)
    yield Finding(
        State.DRIFTED,
        f"{some(altered, 5)} changed as well as the manifest: expected bytes with digest "
        f"{short(pinned.raw_digest)}, found {short(found)}",
        repin_remedy(resource.node.address),
        (pinned.raw_digest, found),
    )


def _moved_branches(spec: DatasetSpec, pinned: DatasetOutputs) -> Iterator[Finding]:
    revision = spec.revision or "main"
    for name, commit in pinned.commits.items():
        with suppress(HubError):
            if (head := Repository(name, "dataset").revision(revision).commit) != commit:
                moved = f"`{revision}` of {name} has moved on from {commit[:12]} to {head[:12]}"
                yield Finding(State.NOTICE, moved)


def _find(resource: Dataset, pin: Pin | None, context: Context) -> Sources:
    stays = pin and pin.spec.revision == resource.spec.revision
    resolver = Resolver(context.root, context.cache, context.rereads(resource), resource.repin)
    return resolver.find(resource.spec, pin.outputs.commits if pin and stays else {})


def _unread(spec: DatasetSpec, prior: Pin, why: Finding) -> Facts:
    from_card = None if prior.spec.license else prior.outputs.license
    outputs = prior.outputs.model_copy(update={"license": spec.license or from_card})
    return Facts(outputs, findings=(why,))


def _not_looked_at(spec: DatasetSpec) -> Finding:
    return Finding(State.UNCHECKED, f"{some(spec.source, 3)} was not read")


def is_at_hand(spec: DatasetSpec, context: Context) -> bool:
    """Return whether to read the source offline. A missing workspace file is always an error."""
    outside = filter(is_outside, spec.source)
    return all("://" not in s and (context.validating or on_disk(s, context.root)) for s in outside)


def agree(one: DatasetSpec, other: DatasetSpec, fields: set[str]) -> bool:
    return all(getattr(one, field) == getattr(other, field) for field in fields)


def _differing(pinned: DatasetOutputs, sources: Sources) -> list[str]:
    return sorted({name for name, _ in pinned.files.items() ^ sources.digests.items()})
