"""`serving.json`: how the adapter was prompted in training, and so how it should be in use."""

from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_reconcilers.bases import model_files
from soupctl_reconcilers.bases.stops import decoding, stop_tokens
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.release.documents.contents import Contents
from soupctl_reconcilers.outputs import ModelOutputs
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.store.store import BlobError
from soupctl_reconcilers.store.training_rows import shared_prompt


def serving(contents: Contents, model: ModelOutputs, context: Context) -> dict[str, Any]:
    """`model` is the base as this workspace has it, with the place of its files."""
    disclose = contents.review.spec.disclose_prompt
    document: dict[str, Any] = {
        "formatVersion": layout.FORMAT_VERSION,
        "chatTemplate": _template(model, context),
        "templateArgs": model.template_args or {},
        "stopTokens": stop_tokens(model, context),
    }
    if model.processor_args:
        document["processorArgs"] = model.processor_args
    if overrides := decoding(model, context):
        document["decoding"] = overrides
    if contents.output:
        document["output"] = contents.output
    if learnt := contents.adapter.outputs.tools:
        document["toolsInPrompts"] = learnt.shown
    try:
        system, tools = shared_prompt(contents.adapter.build, context.store)
    except BlobError:
        if disclose:
            message = "the training rows are not at hand, so their prompt cannot be disclosed"
            raise SoupError(message, "remove it", field=("spec", "disclosePrompt")) from None
        return document | {"unknown": ["systemPrompt", "tools"]}
    if system:
        text = {"text": system} if disclose else {}
        document["systemPrompt"] = {"digest": digest_bytes(system.encode()), **text}
    if tools:
        document["tools"] = {"digest": digest_json(tools), **({"tools": tools} if disclose else {})}
    return document


def _template(model: ModelOutputs, context: Context) -> dict[str, str] | None:
    if model.chat_template_digest:
        return {"digest": model.chat_template_digest, "file": layout.CHAT_TEMPLATE}
    own = model_files.read_text(model, layout.CHAT_TEMPLATE, context) or model_files.read_json(
        model, "tokenizer_config.json", context
    ).get("chat_template")
    if not own:
        return None
    return {"digest": digest_bytes(own.encode()) if isinstance(own, str) else digest_json(own)}
