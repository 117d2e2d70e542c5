"""The names and types in a release. Verifiers depend on every one of them."""

import base64
import json
from typing import Any

from soupctl_crds.identity import hex_of

FORMAT_VERSION = 1

CARD = "README.md"
BOM = "bom.cdx.json"
SPDX = "bom.spdx.json"
SERVING = "serving.json"
CHAT_TEMPLATE = "chat_template.jinja"
SIGNATURE = "model.sig"
CURRENT = "current"
CHANNELS = "_channels"
"""The group of statements, beside the versions, that holds each channel's pointer."""

WITHDRAWN = "_withdrawn"
"""The group that holds the notice of each withdrawn version."""
VOUCHED = "_vouched"
"""The group that holds a later signer's word for each version that it vouches for."""

PROVENANCE = "attestations/provenance.sigstore.json"
BOM_ATTESTATION = "attestations/bom.sigstore.json"
GATES = "attestations/gates.sigstore.json"
ATTESTATIONS = (PROVENANCE, BOM_ATTESTATION, GATES)

DOCUMENTS = {CARD, BOM, SPDX, SERVING, CHAT_TEMPLATE, SIGNATURE, *ATTESTATIONS}
"""Every other file is what a model's loader reads, and a subject of the attestations."""
GGUF, WHOLE_GGUF, MODELFILE = "adapter.gguf", "model.gguf", "Modelfile"

BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
MAX_BUNDLE_BYTES = 64 << 20
MAX_STATEMENT_BYTES = 1 << 20
PREDICATE_TYPES = {
    PROVENANCE: "https://slsa.dev/provenance/v1",
    BOM_ATTESTATION: "https://cyclonedx.org/bom",
    GATES: "https://soupctl.dev/attestation/gates/v1",
    SIGNATURE: "https://model_signing/signature/v1.0",
}
POINTER_TYPE = "https://soupctl.dev/attestation/channel/v1"
NOTICE_TYPE = "https://soupctl.dev/attestation/withdrawal/v1"
VOUCHER_TYPE = "https://soupctl.dev/attestation/voucher/v1"
ENDORSEMENT_TYPE = "https://soupctl.dev/attestation/record/v1"
BUILD_TYPE = "https://soupctl.dev/build/v1"
BUILD_RECORD = "build.json"


def claimed(bundle: bytes) -> Any:
    """Return the statement in a bundle, without checking its signature."""
    return json.loads(base64.b64decode(json.loads(bundle)["dsseEnvelope"]["payload"]))


def files_in(statement: dict[str, Any]) -> dict[str, str]:
    """Return the files that the statement of a `SIGNATURE` lists, with their digests."""
    resources = statement["predicate"]["resources"]
    return {each["name"]: f"{each['algorithm']}:{each['digest']}" for each in resources}


def notice_names(version: str | None, weights: str | None) -> list[str]:
    """Return where a withdrawal's notice is filed. No new version escapes that of the weights."""
    return [*([version] if version else []), *([f"_{hex_of(weights)}"] if weights else [])]


def carried_record(provenance: dict[str, Any]) -> bytes:
    """Return the build's record that the predicate of a `PROVENANCE` carries."""
    byproducts = provenance["runDetails"]["byproducts"]
    [carried] = (each for each in byproducts if each["name"] == BUILD_RECORD)
    return base64.b64decode(carried["content"])


def binding_gates(verdicts: dict[str, Any]) -> list[str]:
    """Return the gates, in that attestation's predicate, that passed and could have failed."""
    gates, idle = () if verdicts["ungated"] else verdicts["gates"], verdicts.get("couldNotFail", ())
    return [gate["name"] for gate in gates if gate["passed"] and gate["name"] not in idle]
