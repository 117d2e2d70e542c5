"""Whether a folder is the release that it claims to be. Needs no workspace, torch or network."""

import base64
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_reconcilers import JSON_FORMAT
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, Seal
from soupctl_reconcilers.release import bundles, folders, keys, layout
from soupctl_reconcilers.store.files import hash_file

MAX_BUNDLE_BYTES = 64 << 20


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

    @property
    def verified(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        return {"format_version": JSON_FORMAT, "verified": self.verified, **asdict(self)}


class _RejectedError(Exception):
    pass


def verify_folder(folder: Path, key: keys.PublicKey) -> Verification:
    """Given `DESTINATION/NAME`, it verifies the version that `current` names."""
    current = None if (folder / layout.SIGNATURE).exists() else folders.read_current(folder)
    if current and current == Path(current).name and current != "..":
        folder = folder / current
    signer = f"sha256:{keys.fingerprint(key)}"
    try:
        files = _signed_files(folder, key)
        provenance, gates = _attested(folder, key, files)
        release = gates["release"]
        if release["formatVersion"] > layout.FORMAT_VERSION:
            raise SoupError("this release has a format newer than this soupctl", "upgrade soupctl")
        _check_claims(folder, provenance, gates)
    except _RejectedError as rejection:
        return Verification(str(folder), signer, rejection.args)
    except (KeyError, TypeError, ValueError):
        return Verification(str(folder), signer, ("its statements are signed, but malformed",))
    digest = digest_json({name: files[name] for name in (CONFIG, WEIGHTS)})
    name, version = release["name"], release["version"]
    return Verification(
        str(folder), signer, (), name, version, digest, files, provenance, gates["gates"]
    )


def seal_of(folder: Path, public_key: str) -> tuple[Seal, bytes] | None:
    """The seal and the build record of a release that this key signed."""
    found = verify_folder(folder, keys.parse_public(public_key.encode(), "the public key"))
    if not (found.name and found.version and found.digest):
        return None
    run = found.provenance["runDetails"]
    scores = (
        c[who] for g in found.gates for c in g["checks"] for who in c if who.endswith("Score")
    )
    seal = Seal(
        name=found.name,
        version=found.version,
        adapter=found.digest,
        files=found.files,
        public_key=public_key,
        keeps=sorted({run["metadata"]["invocationId"], *(score["evidence"] for score in scores)}),
    )
    [record] = (b for b in run["byproducts"] if b["name"] == layout.BUILD_RECORD)
    return seal, base64.b64decode(record["content"])


def _signed_files(folder: Path, key: keys.PublicKey) -> dict[str, str]:
    paths, others = folders.list_files(folder)
    if layout.SIGNATURE not in paths:
        raise _RejectedError(f"{layout.SIGNATURE} is missing, so nothing here is signed")
    bundle = _read(folder, layout.SIGNATURE)
    statement = _open(layout.SIGNATURE, bundle, key)
    signed = {
        r["name"]: f"{r['algorithm']}:{r['digest']}" for r in statement["predicate"]["resources"]
    }
    found = dict.fromkeys(others, folders.NOT_A_FILE)
    found |= {name: hash_file(path) if name in signed else "" for name, path in paths.items()}
    del found[layout.SIGNATURE]
    if faults := list(folders.differences(signed, found)):
        raise _RejectedError(*faults)
    required = {CONFIG, WEIGHTS, layout.CARD, layout.BOM, *layout.PREDICATE_TYPES} - {
        layout.SIGNATURE
    }
    if absent := sorted(required - signed.keys()):
        raise _RejectedError(*(f"{name} is missing" for name in absent))
    if [subject["digest"] for subject in statement["subject"]] != [
        {"sha256": bundles.file_list(signed)[0]}
    ]:
        raise _RejectedError(f"the subject of {layout.SIGNATURE} is not these files")
    return signed | {layout.SIGNATURE: digest_bytes(bundle)}


def _attested(
    folder: Path, key: keys.PublicKey, files: dict[str, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    subjects = bundles.subjects({name: files[name] for name in (CONFIG, WEIGHTS)})
    predicates = {}
    for name in (layout.PROVENANCE, layout.BOM_ATTESTATION, layout.GATES):
        statement = _open(name, _read(folder, name), key)
        if statement["subject"] != subjects:
            raise _RejectedError(f"{name} is about other files than this adapter's")
        predicates[name] = statement["predicate"]
    if predicates[layout.BOM_ATTESTATION] != json.loads(_read(folder, layout.BOM)):
        raise _RejectedError(f"{layout.BOM} is not the BOM that is attested")
    return predicates[layout.PROVENANCE], predicates[layout.GATES]


def _check_claims(folder: Path, provenance: dict[str, Any], gates: dict[str, Any]) -> None:
    release = gates["release"]
    if provenance["buildDefinition"]["externalParameters"]["release"] != release:
        raise _RejectedError("its attestations are about different releases")
    if failed := [gate["name"] for gate in gates["gates"] if not gate["passed"]]:
        raise _RejectedError(*(f"it attests that gate `{name}` failed" for name in failed))
    place = folder.absolute()
    shelved = (place.parent / layout.CURRENT).is_file()
    if shelved and (place.parent.name, place.name) != (release["name"], release["version"]):
        signed = f"{release['name']}/{release['version']}"
        raise _RejectedError(
            f"it is filed as {place.parent.name}/{place.name}, but signed as {signed}"
        )


def _read(folder: Path, name: str) -> bytes:
    if (folder / name).stat().st_size > MAX_BUNDLE_BYTES:
        raise _RejectedError(f"{name} is over the limit of 64 MiB")
    return (folder / name).read_bytes()


def _open(name: str, bundle: bytes, key: keys.PublicKey) -> dict[str, Any]:
    try:
        return bundles.open_signed(bundle, key, layout.PREDICATE_TYPES[name])
    except bundles.BadBundleError as error:
        raise _RejectedError(f"{name} {error}") from None
