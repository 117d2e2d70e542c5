"""Writes a release's documents, signs them, and gives the version its one meaning in the store."""

import json

from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.release.documents.contents import Contents
from soupctl_reconcilers.outputs import ModelOutputs, Seal
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.builds import RELEASED


def seal(
    contents: Contents, payload: dict[str, str], model: ModelOutputs, context: Context
) -> Seal:
    from soupctl_reconcilers.kinds.release.documents import bom, card, predicates, serving, spdx
    from soupctl_reconcilers.releases.signing import bundles, signers

    store = context.store

    evidence = [digest for gate in contents.gates.values() for digest in gate.artifacts().values()]
    files, format = dict(payload), contents.review.spec.format
    if contents.model.chat_template_digest:
        files[layout.CHAT_TEMPLATE] = contents.model.chat_template_digest
    for digest in (*files.values(), *evidence):
        store.put_file(store.path(digest, reread=True))

    materials = bom.bill_of_materials(contents)
    files[layout.CARD] = store.put(card.model_card(contents).encode())
    files[layout.BOM] = store.put(_pretty(materials))
    files[layout.SERVING] = store.put(
        _pretty(serving.serving(contents, model, context), keep_order=True)
    )
    if contents.review.spec.spdx:
        files[layout.SPDX] = store.put(
            _pretty(spdx.from_cyclonedx(materials, contents.signer.label))
        )
    sign_statement = signers.signer_for(contents.signer, context.root)

    def sign(name: str, about: dict[str, str], predicate: object) -> None:
        statement = bundles.statement(layout.PREDICATE_TYPES[name], about, predicate)
        files[name] = store.put(sign_statement(statement))

    adapter = {name: digest for name, digest in payload.items() if name not in layout.DOCUMENTS}
    sign(layout.PROVENANCE, adapter, predicates.provenance(contents))
    sign(layout.BOM_ATTESTATION, adapter, materials)
    sign(layout.GATES, adapter, predicates.gates(contents))
    whole, listing = bundles.file_list(files)
    sign(layout.SIGNATURE, {f"{contents.name}@{contents.version}": whole}, listing)

    store.append(RELEASED, contents.adapter.build.identity, contents.record)
    made = Seal(
        name=contents.name,
        version=contents.version,
        adapter=contents.adapter.outputs.digest,
        files=files,
        format=None if format == "peft" else format,
        converted_from=None if format == "peft" else contents.adapter.outputs.files,
        quantization=contents.review.spec.whole if format == "merged-gguf" else None,
        signer=contents.signer,
        keeps=sorted({contents.record, *evidence}),
        waived=contents.review.waived,
    )
    return Versions(store).register(made)


def _pretty(document: object, *, keep_order: bool = False) -> bytes:
    """The order of a schema's properties is the one in which answers have them."""
    return json.dumps(document, indent=2, sort_keys=not keep_order).encode() + b"\n"
