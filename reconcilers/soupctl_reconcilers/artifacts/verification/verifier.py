"""`verify`: a location, the signers to trust, and whatever else the consumer demands."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.verification import VerificationPolicy
from soupctl_reconcilers import JSON_FORMAT
from soupctl_reconcilers.artifacts import layout
from soupctl_reconcilers.artifacts.destinations import schemes
from soupctl_reconcilers.artifacts.destinations.copy import Copy, Listing, differences
from soupctl_reconcilers.artifacts.destinations.destination import Reference
from soupctl_reconcilers.artifacts.destinations.folder import list_folder
from soupctl_reconcilers.artifacts.verification import policy
from soupctl_reconcilers.artifacts.verification.statements import (
    Attested,
    RejectedError,
    examine,
    file_signature,
)
from soupctl_reconcilers.outputs import ModelOutputs, Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.store.files import hash_file, settle, staging, sweep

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


def verify(location: str, expected: Expectations, dest: Path | None = None) -> Verification:
    reference = schemes.look_up(location)
    with Copy(_without_bookkeeping(reference.listing)) as copy:
        try:
            attested = examine(copy, _signer_of(copy, expected))
            if problems := tuple(dict.fromkeys(_problems(reference, attested, expected))):
                raise RejectedError(*problems)
            if dest:
                _keep(copy, attested.seal, dest)
        except RejectedError as rejection:
            trusted = ", ".join(signer.label for signer in expected.signers)
            return Verification(reference.label, trusted, rejection.args)
    seal = attested.seal
    return Verification(
        reference.label,
        seal.signer.label,
        name=seal.name,
        version=seal.version,
        digest=seal.adapter,
        files=seal.files,
        provenance=attested.predicates[layout.PROVENANCE],
        gates=attested.gates,
        licenses=attested.licenses,
        checked=tuple(what for what in ("policy", "base") if getattr(expected, what)),
        dest=str(dest) if dest else None,
    )


def _without_bookkeeping(listing: Listing) -> Listing:
    """What git or the Hub's client leaves beside the files, and nothing that loads them reads.

    The specification of model signatures ignores `.github/` too, but that may hold code.
    """
    return {
        name: file
        for name, file in listing.items()
        if not (file and name in _GIT_SETTINGS)
        and not (isinstance(file, Path) and _OF_A_DOWNLOAD.fullmatch(name))
    }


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


def _problems(reference: Reference, attested: Attested, expected: Expectations) -> Iterator[str]:
    seal = attested.seal
    filed = f"{reference.name or seal.name}/{reference.version or seal.version}"
    if filed != f"{seal.name}/{seal.version}":
        yield f"it is filed as {filed}, but signed as {seal.name}/{seal.version}"
    if expected.policy:
        yield from policy.unmet(expected.policy, attested)
    if expected.base is not None:
        model = ModelOutputs.model_validate(attested.build.provenance.materials["model"].outputs)
        loaded = (n for n in expected.base if model.trust_remote_code or not n.endswith(".py"))
        found = {name: hash_file(expected.base[name]) for name in loaded}
        yield from (f"the base model's {fault}" for fault in differences(model.files, found))


def _keep(copy: Copy, seal: Seal, dest: Path) -> None:
    """A folder that exists may be a mount point, so it is filled rather than replaced."""
    if exists := dest.exists():
        sweep(dest)
        found = Copy(list_folder(dest)).digests(seal.files)
        if found == seal.files:
            return
        if not found.items() <= seal.files.items():
            raise SoupError(f"{dest} holds something else", "name a new or empty folder")
    with staging(dest if exists else dest.parent) as staged:
        for name, digest in seal.files.items():
            source, target = copy.path(name), staged / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if not source or hash_file(shutil.copyfile(source, target)) != digest:
                raise RejectedError(f"{name} changed while it was being verified")
        if not exists:
            settle(staged, dest)
            return
        for name in sorted(seal.files, key=lambda name: name == layout.SIGNATURE):
            settle(staged / name, dest / name)
