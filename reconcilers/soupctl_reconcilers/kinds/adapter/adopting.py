"""Takes in a peft adapter that soupctl did not make, for an import or an outside trainer."""

import json
from pathlib import Path

from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.formats.limits import scaling, vocabulary_layers
from soupctl_reconcilers.formats.load_check import require_loadable
from soupctl_reconcilers.formats.peft import read_adapter
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, AdapterOutputs, ModelOutputs


def adopt(
    folder: Path, model: ModelOutputs, context: Context, base: Path | None = None
) -> tuple[bytes, AdapterOutputs]:
    """Check it, and return its config with the declared base in it, and its outputs."""
    saved, weights = read_adapter(folder), context.cache.digest(folder / WEIGHTS)
    require_loadable(folder, model, context.root, base)
    named = {"base_model_name_or_path": model.public_name, "revision": model.commit}
    config = json.dumps(saved.config | named, indent=2, sort_keys=True).encode()
    files = {CONFIG: digest_bytes(config), WEIGHTS: weights}
    return config, AdapterOutputs(
        digest=digest_json(files),
        files=files,
        rank=saved.rank,
        variant=saved.variant,
        vocabulary_layers=vocabulary_layers([*saved.updates, *saved.others]) or None,
        scaling=scaling(saved.config) or None,
    )
