"""Where a released model stops, which must be where its gates stopped."""

import json
from typing import Any

from soupctl_reconcilers.bases import model_files
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.outputs import ModelOutputs

GENERATION_CONFIG = "generation_config.json"


def stop_tokens(model: ModelOutputs, context: Context) -> list[str]:
    ids = _declared(_settings(model, context))
    added = model_files.read_json(model, "tokenizer.json", context).get("added_tokens", ())
    return sorted({*_named(model, context), *(t["content"] for t in added if t["id"] in ids)})


def decoding(model: ModelOutputs, context: Context) -> dict[str, Any]:
    """Return what a request must add, where a server would go by the base's own settings."""
    settings, own = _settings(model, context), list(model.stop_tokens or ())
    is_penalised = settings.get("repetition_penalty") not in (None, 1)
    stops = {"stop": own, "stopTokenIds": _ids(own, model, context)} if own else {}
    return stops | ({"repetitionPenalty": 1} if is_penalised else {})


def generation_config(model: ModelOutputs, context: Context) -> dict[str, str]:
    """Return the file for a merged model, unless the base's own lists every stop token."""
    settings, named = _settings(model, context), _named(model, context)
    declared = _declared(settings)
    if not (lacking := sorted(set(_ids(named, model, context)) - set(declared))):
        return {}
    own = model_files.read_json(model, GENERATION_CONFIG, context) or {
        key: settings[key] for key in ("bos_token_id", "pad_token_id") if key in settings
    }
    config = own | {"eos_token_id": [*declared, *lacking]}
    return {GENERATION_CONFIG: context.store.put(json.dumps(config, indent=2).encode() + b"\n")}


def _settings(model: ModelOutputs, context: Context) -> dict[str, Any]:
    if found := model_files.read_json(model, GENERATION_CONFIG, context):
        return dict(found)
    config = model_files.read_json(model, "config.json", context)
    return dict(config | (config.get("text_config") or {}))


def _declared(settings: dict[str, Any]) -> list[int]:
    listed = settings.get("eos_token_id")
    return [each for each in (listed if isinstance(listed, list) else [listed]) if each is not None]


def _named(model: ModelOutputs, context: Context) -> list[str]:
    eos = model_files.read_json(model, "tokenizer_config.json", context).get("eos_token")
    own = eos["content"] if isinstance(eos, dict) else eos
    return list(filter(None, [own, *(model.stop_tokens or ())]))


def _ids(tokens: list[str], model: ModelOutputs, context: Context) -> list[int]:
    """Only an ordinary word of the vocabulary takes the tokenizer itself to look up."""
    added = model_files.read_json(model, "tokenizer.json", context).get("added_tokens", ())
    ids = {token["content"]: token["id"] for token in added}
    if ids.keys() >= set(tokens):
        return [ids[token] for token in tokens]
    require_extra("train", "reading a tokenizer")
    from soupctl_reconcilers.llm.data.encoder import encoder_for

    return sorted(encoder_for(model_files.open_base(model, context)).stops)
