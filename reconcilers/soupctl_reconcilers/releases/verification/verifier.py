"""`verify`: a location, the signers to trust, and whatever else the consumer demands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.verification import VerificationPolicy
from soupctl_reconcilers import JSON_FORMAT
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.pointer import Pointer
from soupctl_reconcilers.releases.destinations import schemes
from soupctl_reconcilers.releases.destinations.copy import Copy, Listing, differences
from soupctl_reconcilers.releases.destinations.destination import Destination, Reference, claim
from soupctl_reconcilers.releases.verification import policy
from soupctl_reconcilers.releases.verification.dest import Dest
from soupctl_reconcilers.releases.verification.notices import read_notice, require_no_notice
from soupctl_reconcilers.releases.verification.pointers import read_pointer
from soupctl_reconcilers.releases.verification.statements import (
    Attested,
    RejectedError,
    examine,
    file_signature,
)
from soupctl_reconcilers.releases.verification.vouchers import Voucher, read_voucher

_GIT_SETTINGS = (".gitattributes", ".gitignore")
_OF_A_DOWNLOAD = re.compile(
    r"\.git(/.+)?|\.cache/huggingface/(\.gitignore(\.lock)?|CACHEDIR\.TAG|.+\.(metadata|lock|json))"
)


@dataclass(frozen=True)
class Verification:
    """Apart from `path`, `signer` and `problems`, fields are set only if it verified."""

    path: str
    signer: str
    problems: tuple[str, ...] = ()
    name: str | None = None
    version: str | None = None
    digest: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    """The SLSA v1 predicate."""
    gates: list[dict[str, Any]] = field(default_factory=list)
    licenses: list[dict[str, Any]] = field(default_factory=list)
    checked: tuple[str, ...] = ()
    """Which of `policy` and `base` it was held to as well."""
    dest: str | None = None
    channel: str | None = None
    sequence: int | None = None
    """Of that channel's pointer."""
    approval: dict[str, Any] | None = None
    """The pull request that moved the channel, and who approved it."""

    @property
    def verified(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        return {"format_version": JSON_FORMAT, "verified": self.verified, **asdict(self)}


@dataclass(frozen=True)
class Expectations:
    signers: Sequence[Signer]
    revoked: Sequence[Signer] = ()
    policy: VerificationPolicy | None = None
    base: Mapping[str, Path] | None = None
    """The files that loading the consumer's base model may read."""
    name: str | None = None
    version: str | None = None
    channel: str | None = None


@dataclass(frozen=True)
class Accepted:
    label: str
    pointer: Pointer | None
    copy: Copy
    attested: Attested
    signer: Signer
    """The trusted one that sealed it, or that vouches for it."""


@contextmanager
def accepted(
    reference: Reference, expected: Expectations, dest: Dest | None = None
) -> Iterator[Accepted]:
    """Raise `RejectedError` unless what is there meets every expectation."""
    pointer = _pointer(reference, expected, dest)
    if pointer and pointer.version and (home := reference.home) and expected.channel:
        reference = Reference(home.label(pointer.version), home.listing(pointer.version), home=home)
    version = (pointer.version if pointer else reference.version) or claim(reference.listing)[1]
    try:
        require_no_notice(reference.home, version, None, expected.signers)
        with Copy(_without_bookkeeping(reference.listing)) as copy:
            attested, signer = examined(copy, reference.home, version, expected)
            require_no_notice(reference.home, None, attested.seal.weights, expected.signers)
            if problems := dict.fromkeys(_problems(reference, pointer, attested, expected)):
                raise RejectedError(*problems)
            yield Accepted(reference.label, pointer, copy, attested, signer)
    except RejectedError as rejection:
        rejection.label = reference.label
        raise


def verify(location: str, expected: Expectations, dest: Dest | None = None) -> Verification:
    if expected.channel:
        home = schemes.release_at(location)
        reference = Reference(location, {}, home=home, channel=expected.channel)
    else:
        reference = schemes.look_up(location)
    alone = dest.alone() if dest and (dest.update or reference.channel) else nullcontext()
    try:
        with alone, accepted(reference, expected, dest) as found:
            attested, pointer = found.attested, found.pointer
            if dest:
                dest.keep(found.copy, attested.seal)
    except RejectedError as rejection:
        trusted = ", ".join(signer.label for signer in expected.signers)
        return Verification(rejection.label or reference.label, trusted, rejection.args)
    seal = attested.seal
    return Verification(
        found.label,
        found.signer.label,
        name=seal.name,
        version=seal.version,
        digest=seal.adapter,
        files=seal.files,
        provenance=attested.predicates[layout.PROVENANCE],
        gates=attested.gates,
        licenses=attested.licenses,
        checked=tuple(what for what in ("policy", "base") if getattr(expected, what)),
        dest=str(dest.path) if dest else None,
        channel=pointer.channel if pointer else None,
        sequence=pointer.sequence if pointer else None,
        approval=pointer.approval.plain() if pointer and pointer.approval else None,
    )


def _pointer(reference: Reference, expected: Expectations, dest: Dest | None) -> Pointer | None:
    if not ((home := reference.home) and (channel := reference.channel)):
        return None
    label = home.statement_label(layout.CHANNELS, channel)
    if (bundle := home.statement(layout.CHANNELS, channel)) is None:
        remedy = "check the channel's name, and name the release without a version"
        raise SoupError(f"there is no pointer at {label}", remedy)
    try:
        pointer, signer = read_pointer(
            bundle, expected.name or home.name, channel, expected.signers
        )
        if signer.label in {revoked.label for revoked in expected.revoked}:
            raise RejectedError(f"was signed by {signer.label}, which is revoked")
        if dest:
            dest.advance(pointer)
        if pointer.version is None:
            notices = (home.statement(layout.WITHDRAWN, each) for each in pointer.withdrawn)
            read = filter(None, (read_notice(notice, expected.signers) for notice in notices))
            reasons = "".join(f"; {each.explain(each.name, each.version)}" for each in read)
            raise RejectedError(f"is empty: {channel} holds no version of {pointer.name}{reasons}")
    except RejectedError as rejection:
        raise RejectedError(*(f"{label} {problem}" for problem in rejection.args)) from None
    return pointer


def _without_bookkeeping(listing: Listing) -> Listing:
    """Drop what git or the Hub's client leaves beside the files, which no loader reads.

    The specification of model signatures ignores `.github/` too, but that may hold code.
    """
    return {
        name: file
        for name, file in listing.items()
        if not (file and name in _GIT_SETTINGS)
        and not (isinstance(file, Path) and _OF_A_DOWNLOAD.fullmatch(name))
    }


def examined(
    copy: Copy,
    home: Destination | None,
    version: str | None,
    expected: Expectations,
    *,
    is_erased: bool = False,
) -> tuple[Attested, Signer]:
    """Return what it attests, and the trusted signer who sealed it or vouches for it."""
    try:
        signer = _signer_of(copy, expected)
    except RejectedError:
        revoked = {each.label for each in expected.revoked}
        trusted = [each for each in expected.signers if each.label not in revoked]
        if not (home and version and (found := read_voucher(home, version, trusted))):
            raise
        voucher, signer = found
        attested = examine(copy, voucher.signer, is_erased=is_erased)
        if Voucher.of(attested.seal) != voucher:
            raise RejectedError(
                f"it is not the {version} that {signer.label} vouches for"
            ) from None
        return attested, signer
    return examine(copy, signer, is_erased=is_erased), signer


def _signer_of(copy: Copy, expected: Expectations) -> Signer:
    problems: dict[str, None] = {}
    for signer in (*expected.signers, *expected.revoked):
        try:
            file_signature(copy, signer)
        except RejectedError as rejection:
            problems |= dict.fromkeys(rejection.args if signer in expected.signers else ())
            continue
        if signer.label in {revoked.label for revoked in expected.revoked}:
            raise RejectedError(f"it was signed by {signer.label}, which is revoked")
        return signer
    raise RejectedError(*problems)


def _problems(
    reference: Reference, pointer: Pointer | None, attested: Attested, expected: Expectations
) -> Iterator[str]:
    seal = attested.seal
    filed = f"{reference.name or seal.name}/{reference.version or seal.version}"
    if filed != f"{seal.name}/{seal.version}":
        yield f"it is filed as {filed}, but signed as {seal.name}/{seal.version}"
    demanded = f"{expected.name or seal.name} {expected.version or seal.version}"
    if demanded != f"{seal.name} {seal.version}":
        yield f"it is {seal.name} {seal.version}, not {demanded}"
    if pointer and not (pointer.name == seal.name and pointer.names(seal)):
        yield f"it is not the {pointer.name} {pointer.version} that the pointer names"
    if expected.policy:
        yield from policy.unmet(expected.policy, attested, pointer)
    if expected.base is not None:
        model = attested.build.base
        loaded = (n for n in expected.base if model.trust_remote_code or not n.endswith(".py"))
        found = {name: hash_file(expected.base[name]) for name in loaded}
        yield from (f"the base model's {fault}" for fault in differences(model.files, found))
