"""Fetches what an `import` names, and holds it to whatever it has been signed as."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from soupctl_crds.diagnostics import DriftError, SoupError
from soupctl_crds.identity import digest_json
from soupctl_crds.merging import Import, Verify
from soupctl_crds.places import is_bucket
from soupctl_crds.release import Sign
from soupctl_reconcilers.clients.hub import Repository
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS
from soupctl_reconcilers.outputs.adapter import AdapterOutputs, Signed
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations import schemes
from soupctl_reconcilers.releases.destinations.copy import Copy, differences
from soupctl_reconcilers.releases.destinations.destination import Reference, claim
from soupctl_reconcilers.releases.layout import claimed
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.verification.notices import require_no_notice
from soupctl_reconcilers.releases.verification.policy_file import PolicyFile
from soupctl_reconcilers.releases.verification.statements import RejectedError, read
from soupctl_reconcilers.releases.verification.verifier import Expectations, accepted
from soupctl_reconcilers.store.builds import Build


@dataclass(frozen=True)
class Fetched:
    folder: Path
    commit: str | None = None
    is_signed: bool = False
    release: Signed | None = None
    build: Build | None = None
    """By its provenance, which is only a claim unless `release` has a signer."""


def expectations(verify: Verify | None, root: Path) -> Expectations:
    if verify is None:
        return Expectations(())
    try:
        if not verify.policy:
            sign = Sign.model_construct(public_key=verify.public_key, keyless=verify.keyless)
            return Expectations([signers.read(sign, root)])
        file = PolicyFile(root / verify.policy)
        if not file.signers:
            raise SoupError(f"{verify.policy} lists no `signers`", "add those whom you trust")
        return Expectations(file.signers, file.revoked, file.policy)
    except SoupError as error:
        raise error.at(("spec", "import", "verify")) from None


def digest_of(expected: Expectations) -> str:
    demands = expected.policy and expected.policy.model_dump(
        mode="json", exclude={"signers", "revoked"}, exclude_defaults=True
    )
    who = [sorted(each.label for each in group) for group in (expected.signers, expected.revoked)]
    return digest_json([who, demands])


def fetch(spec: Import, expected: Expectations, commit: str | None, context: Context) -> Fetched:
    location, commit = _locate(spec, commit, context.root)
    if spec.is_local and not Path(location).is_dir():
        raise SoupError(f"{spec.source} has no {CONFIG}", "name a peft adapter")
    reference = schemes.look_up(location)
    try:
        if not expected.signers:
            return replace(_unverified(spec, reference, context), commit=commit)
        with accepted(reference, expected) as found:
            attested, seal = found.attested, found.attested.seal
            if seal.format:
                raise SoupError(
                    f"{spec.source} has the format {seal.format}", "name a peft release"
                )
            release = Signed(
                name=seal.name,
                version=seal.version,
                signer=found.signer.label,
                licenses=attested.licenses,
            )
            return Fetched(_folder(found.copy, context), commit, True, release, attested.build)
    except RejectedError as rejection:
        raise refusal(spec, *rejection.args) from None


def require_not_withdrawn(
    spec: Import, taken: AdapterOutputs, expected: Expectations, root: Path
) -> None:
    """With no version in force, the address of a folder or a bucket is itself the release's."""
    assert taken.release is not None
    location, _ = _locate(spec, taken.commit, root)
    if spec.is_local and not Path(location).is_dir():
        return
    reference = schemes.look_up(location)
    is_in_folders = spec.is_local or is_bucket(location)
    try:
        for home in (reference.home, schemes.release_at(location) if is_in_folders else None):
            require_no_notice(home, taken.release.version, taken.files[WEIGHTS], expected.signers)
    except RejectedError as rejection:
        raise DriftError(f"{spec.source}: {rejection}", "import another version") from None


def refusal(spec: Import, *problems: str) -> DriftError:
    return DriftError(
        f"{spec.source}: {'; '.join(problems)}", "ask its publisher, or import another"
    )


def _locate(spec: Import, commit: str | None, root: Path) -> tuple[str, str | None]:
    if not spec.on_the_hub:
        return str(root / spec.source) if spec.is_local else spec.source, None
    repository, revision = spec.on_the_hub
    commit = Repository(repository).revision(commit or revision).commit
    return f"hf://{repository}@{commit}", commit


def _unverified(spec: Import, reference: Reference, context: Context) -> Fetched:
    """Links are followed, as in the Hub's cache, and files that no signature lists are ignored."""
    listing = dict(reference.listing)
    if spec.is_local:
        linked = {name: Path(reference.label, name) for name, file in listing.items() if not file}
        listing |= {name: path for name, path in linked.items() if path.is_file()}
    name, version = claim(listing)
    require_no_notice(reference.home, reference.version or version, None, ())
    if absent := [each for each in (CONFIG, WEIGHTS) if not listing.get(each)]:
        pickled = "pickled weights can run code: save it as safetensors"
        remedy = pickled if "adapter_model.bin" in listing else "name a peft adapter"
        raise SoupError(f"{spec.source} has no {absent[0]}", remedy)
    with Copy(listing) as copy:
        require_no_notice(reference.home, None, copy.digests([WEIGHTS]).get(WEIGHTS), ())
        if layout.SIGNATURE not in listing:
            return Fetched(_folder(copy, context))
        build = _as_it_claims(copy)
        release = Signed(name=name, version=version) if name and version and build else None
        return Fetched(_folder(copy, context), is_signed=True, release=release, build=build)


def _as_it_claims(copy: Copy) -> Build | None:
    """Hold the files to the list in their signature, and return the build that they tell of."""
    try:
        listed = layout.files_in(claimed(read(copy, layout.SIGNATURE)))
        found = copy.digests(listed)
        judged = {name: found[name] for name in {*listed, CONFIG, WEIGHTS} & found.keys()}
        if faults := list(differences(listed, judged)):
            raise RejectedError(*faults)
        if layout.PROVENANCE not in listed:
            return None
        provenance = claimed(read(copy, layout.PROVENANCE))["predicate"]
        return Build.model_validate_json(layout.carried_record(provenance))
    except (LookupError, TypeError, ValueError, RecursionError):
        raise RejectedError(f"{layout.SIGNATURE} is no signature of a list of files") from None


def _folder(copy: Copy, context: Context) -> Path:
    """Downloads go with the copy, so they are moved to the cache, where an erasure finds them."""
    weights, config = copy.path(WEIGHTS), copy.path(CONFIG)
    assert weights is not None
    assert config is not None
    if isinstance(copy.listing[WEIGHTS], Path):
        return weights.parent
    files = {WEIGHTS: hash_file(weights), CONFIG: context.cache.put(config.read_bytes())}
    if files[WEIGHTS] not in context.store.erased:
        with context.cache.scratch() as staged:
            context.cache.keep(shutil.copyfile(weights, staged), files[WEIGHTS])
    return context.store.checkout(files)
