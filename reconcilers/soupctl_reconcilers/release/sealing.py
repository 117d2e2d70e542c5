"""Writes a release's documents, signs them, and gives the version its one meaning in the store."""

import json
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.builds import RELEASED
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.release import layout
from soupctl_reconcilers.release.dossier import Dossier
from soupctl_reconcilers.store.store import BlobError, Store


def sealed(store: Store, name: str, version: str) -> Seal | None:
    digest = store.named(f"releases/{name}/{version}")
    try:
        return Seal.model_validate_json(store.read(digest)) if digest else None
    except BlobError:
        return None


def sealed_versions(store: Store, name: str) -> list[str]:
    return [entry.rpartition("/")[2] for entry in store.names(f"releases/{name}")]


def register(store: Store, seal: Seal) -> Seal:
    """If another machine sealed this version first, its seal is the one that counts."""
    digest = store.put(seal.encoded())
    store.name(f"releases/{seal.name}/{seal.version}", digest)
    first = sealed(store, seal.name, seal.version)
    if first is None or first.adapter != seal.adapter:
        message = f"version {seal.version} was already released with other content"
        raise SoupError(message, "raise `version`", field=("spec", "version"))
    return first


def seal(dossier: Dossier, public_key: str, root: Path, store: Store) -> Seal:
    from soupctl_reconcilers.release import bom, bundles, card, keys, predicates

    key = keys.find_private(keys.parse_public(public_key.encode(), "the public key"), root)
    evidence = [digest for gate in dossier.gates.values() for digest in gate.artifacts().values()]
    files = dict(dossier.adapter.outputs.files)
    if dossier.model.chat_template_digest:
        files[layout.CHAT_TEMPLATE] = dossier.model.chat_template_digest
    for digest in (*files.values(), *evidence):
        store.put_file(store.path(digest, reread=True))

    materials = bom.bill_of_materials(dossier)
    files[layout.CARD] = store.put(card.model_card(dossier).encode())
    files[layout.BOM] = store.put(json.dumps(materials, indent=2, sort_keys=True).encode() + b"\n")
    subjects = bundles.subjects(dossier.adapter.outputs.files)
    for name, predicate in (
        (layout.PROVENANCE, predicates.provenance(dossier, store.read(dossier.record))),
        (layout.BOM_ATTESTATION, materials),
        (layout.GATES, predicates.gates(dossier)),
    ):
        files[name] = store.put(
            bundles.sign(key, layout.PREDICATE_TYPES[name], subjects, predicate)
        )
    whole, listing = bundles.file_list(files)
    subject = bundles.subjects({f"{dossier.name}@{dossier.version}": whole})
    signature = bundles.sign(key, layout.PREDICATE_TYPES[layout.SIGNATURE], subject, listing)
    files[layout.SIGNATURE] = store.put(signature)

    store.append(RELEASED, dossier.adapter.build.identity, dossier.record)
    made = Seal(
        name=dossier.name,
        version=dossier.version,
        adapter=dossier.adapter.outputs.digest,
        files=files,
        public_key=public_key,
        keeps=sorted({dossier.record, *evidence}),
    )
    return register(store, made)
