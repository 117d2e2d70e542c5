"""What one signer attests of a copy, once every file and statement has been checked."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, GateOutputs, Seal
from soupctl_reconcilers.outputs.release import Signer, holds_weights, is_file_name
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.copy import Copy, differences
from soupctl_reconcilers.releases.layout import carried_record
from soupctl_reconcilers.releases.signing import bundles, signers
from soupctl_reconcilers.store.builds import Build

_REQUIRED = {layout.CARD, layout.BOM, *layout.ATTESTATIONS}


class RejectedError(Exception):
    """Its arguments are the problems."""

    label: str | None = None
    """Of the copy that they are with, where a pointer led to it."""


@dataclass(frozen=True)
class Attested:
    seal: Seal
    predicates: dict[str, Any]
    """By the attestation's file."""
    record: bytes
    build: Build
    """The record, parsed."""

    @property
    def record_in_store(self) -> str:
        """The digest of the builder's own record, which may have held more than `record`."""
        return str(self.predicates[layout.PROVENANCE]["runDetails"]["metadata"]["invocationId"])

    @property
    def gates(self) -> list[dict[str, Any]]:
        return list(self.predicates[layout.GATES]["gates"])

    @property
    def licenses(self) -> list[dict[str, Any]]:
        return list(self.predicates[layout.GATES]["licenses"]["lineage"])


def file_signature(copy: Copy, signer: Signer) -> dict[str, Any]:
    """Return the statement of `model.sig`. Nothing else is read before this has been checked."""
    return _open(layout.SIGNATURE, read(copy, layout.SIGNATURE), signers.verifier_for(signer))


def signed_by(
    trusted: Sequence[Signer], bundle: bytes, predicate_type: str
) -> tuple[dict[str, Any], Signer]:
    """A statement that stands beside the versions. A rejection's words follow its label."""
    if not bundle:
        raise RejectedError("is empty, over the limit of 1 MiB or no regular file")
    problems: dict[str, None] = {}
    for signer in trusted:
        try:
            verifier = signers.verifier_for(signer)
            return bundles.open_statement(bundle, verifier, predicate_type), signer
        except bundles.BadBundleError as error:
            problems[str(error)] = None
    raise RejectedError(*problems)


def examine(copy: Copy, signer: Signer, *, is_erased: bool = False) -> Attested:
    """If it `is_erased`, the weights that it lists may be gone."""
    try:
        files = _signed_files(copy, file_signature(copy, signer), is_erased)
        predicates = _predicates(copy, signers.verifier_for(signer), files)
        return _attested(files, predicates, signer)
    except (LookupError, TypeError, ValueError, AttributeError):
        raise RejectedError("its statements are signed, but malformed") from None


def signed_build(copy: Copy, trusted: Sequence[Signer], subject: str) -> Build | None:
    """Return the build of a copy that is signed as `NAME@VERSION`. Its weights may be gone."""
    for signer in trusted:
        with suppress(RejectedError, LookupError):
            statement, provenance = file_signature(copy, signer), read(copy, layout.PROVENANCE)
            is_listed = layout.files_in(statement)[layout.PROVENANCE] == digest_bytes(provenance)
            if is_listed and statement["subject"][0]["name"] == subject:
                record = carried_record(layout.claimed(provenance)["predicate"])
                return Build.model_validate_json(record)
    return None


def _signed_files(copy: Copy, statement: dict[str, Any], is_erased: bool) -> dict[str, str]:
    signed = layout.files_in(statement)
    if strays := [name for name in signed if not is_file_name(name)]:
        raise RejectedError(*(f"`{name}` cannot be a file of a release" for name in strays))
    found = {n: d for n, d in signed.items() if is_erased and holds_weights(n)} | copy.digests(
        signed
    )
    del found[layout.SIGNATURE]
    if faults := list(differences(signed, found)):
        raise RejectedError(*faults)
    if absent := sorted(_REQUIRED - signed.keys()):
        raise RejectedError(*(f"{name} is missing" for name in absent))
    whole = {"sha256": bundles.file_list(signed)[0]}
    if [subject["digest"] for subject in statement["subject"]] != [whole]:
        raise RejectedError(f"the subject of {layout.SIGNATURE} is not these files")
    return signed | {layout.SIGNATURE: digest_bytes(read(copy, layout.SIGNATURE))}


def _predicates(
    copy: Copy, verifier: bundles.VerifyBundle, files: dict[str, str]
) -> dict[str, Any]:
    subjects = bundles.subjects({n: d for n, d in files.items() if n not in layout.DOCUMENTS})
    predicates = {}
    for name in layout.ATTESTATIONS:
        statement = _open(name, read(copy, name), verifier)
        if statement["subject"] != subjects:
            raise RejectedError(f"{name} is about other files than this adapter's")
        predicates[name] = statement["predicate"]
    if predicates[layout.BOM_ATTESTATION] != json.loads(read(copy, layout.BOM)):
        raise RejectedError(f"{layout.BOM} is not the BOM that is attested")
    return predicates


def _attested(files: dict[str, str], predicates: dict[str, Any], signer: Signer) -> Attested:
    provenance, verdicts = predicates[layout.PROVENANCE], predicates[layout.GATES]
    release, run = verdicts["release"], provenance["runDetails"]
    if release["formatVersion"] > layout.FORMAT_VERSION:
        raise SoupError("this release has a format newer than this soupctl", "upgrade soupctl")
    if provenance["buildDefinition"]["externalParameters"]["release"] != release:
        raise RejectedError("its attestations are about different releases")
    if failed := [gate["name"] for gate in verdicts["gates"] if not gate["passed"]]:
        raise RejectedError(*(f"it attests that gate `{name}` failed" for name in failed))
    gates = map(GateOutputs.model_validate, verdicts["gates"])
    evidence = (digest for gate in gates for digest in gate.artifacts().values())
    record = carried_record(provenance)
    build, converted = Build.model_validate_json(record), release.get("format")
    adapter = build.adapter.files if converted else {n: files[n] for n in (CONFIG, WEIGHTS)}
    seal = Seal(
        name=release["name"],
        version=release["version"],
        adapter=digest_json(adapter),
        format=converted,
        quantization=release.get("quantization"),
        converted_from=adapter if converted else None,
        files=files,
        signer=signer,
        keeps=sorted({run["metadata"]["invocationId"], *evidence}),
        waived=[part["resource"] for part in verdicts["licenses"]["lineage"] if "waiver" in part],
    )
    return Attested(seal, predicates, record, build)


def read(copy: Copy, name: str) -> bytes:
    if copy.size(name) > layout.MAX_BUNDLE_BYTES:
        raise RejectedError(f"{name} is over the limit of 64 MiB")
    if (path := copy.path(name)) is None:
        if name == layout.SIGNATURE and any(
            each.startswith(f"{layout.WITHDRAWN}/") for each in copy.listing
        ):
            message = "no version is in force, and one is withdrawn"
            raise RejectedError(f"{message}: name a version or a `--channel`")
        raise RejectedError(f"{name} is missing, so nothing here is signed")
    return path.read_bytes()


def _open(name: str, bundle: bytes, verifier: bundles.VerifyBundle) -> dict[str, Any]:
    try:
        return bundles.open_statement(bundle, verifier, layout.PREDICATE_TYPES[name])
    except bundles.BadBundleError as error:
        raise RejectedError(f"{name} {error}") from None
