"""An adapter that is merged from others. It takes numpy, and no training stack."""

import json
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.identity import digest_json
from soupctl_crds.merging import Merge
from soupctl_reconcilers.contract import Built, Context, Proposal, Work
from soupctl_reconcilers.formats.limits import EXPERTS, adapts_experts
from soupctl_reconcilers.kinds.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, AdapterOutputs, ModelOutputs

if TYPE_CHECKING:
    from soupctl_reconcilers.formats.peft import Update


class Merging(Recipe[None]):
    def __init__(self, spec: Merge) -> None:
        self.spec = spec

    def resolve(self, resource: Adapter, context: Context) -> None:
        for index, role in enumerate(self.spec.inputs):
            if source := resource.known(role, AdapterOutputs):
                require_mergeable(self.spec, index, source.variant)
            elif _will_adapt_experts(resource, role, context):
                require_mergeable(self.spec, index, EXPERTS)

    def preflight(self, resource: Adapter, facts: None, context: Context) -> None:
        """The model may have been fetched since the plan."""
        self.resolve(resource, context)

    def identify(self, resource: Adapter, facts: None) -> Mapping[str, str | None]:
        return {role: resource.upstream[role].digest for role in ("model", *self.spec.inputs)}

    def propose(self, resource: Adapter, facts: None) -> Proposal:
        summary = f"{self.spec.strategy}, from {count(len(self.spec.sources), 'adapter')}"
        return Proposal(Work.MERGE, summary, needs=tuple(self.spec.inputs))

    def build(self, resource: Adapter, facts: None, context: Context) -> Built:
        import numpy as np

        from soupctl_reconcilers.formats.peft import read_adapter
        from soupctl_reconcilers.kinds.adapter.strategies import Merged, merge_layer

        began = time.monotonic()
        files = (source.files for source in resource.inputs("source", AdapterOutputs).values())
        sources = [read_adapter(context.store.checkout(each)) for each in files]
        for index, source in enumerate(sources):
            require_mergeable(self.spec, index, source.variant)
        layers = sorted({layer for source in sources for layer in source.updates})
        merged: dict[str, Merged] = {}
        for layer in layers:
            context.progress.advance("layer", len(merged), len(layers))
            weighted = [
                source.updates[layer].times(declared.weight)
                for source, declared in zip(sources, self.spec.sources, strict=True)
                if layer in source.updates
            ]
            merged[layer] = merge_layer(layer, weighted, self.spec)
        size = sum(layer.size for layer in merged.values())
        if size <= 1e-12 * sum(update.norm**2 for s in sources for update in s.updates.values()):
            remedy = "change their weights"
            raise SoupError("the sources cancel out", remedy, field=("spec", "merge", "sources"))
        error = float(f"{(sum(layer.loss for layer in merged.values()) / size) ** 0.5:.6g}")

        updates = {name: layer.update for name, layer in merged.items()}
        rank = max(update.rank for update in updates.values())
        transposed = any(source.config.get("fan_in_fan_out") for source in sources)
        config = _config(resource.input("model", ModelOutputs), layers, rank, transposed)
        stored = {
            CONFIG: context.store.put(config),
            WEIGHTS: context.store.put(_weights(updates, rank)),
        }
        outputs = AdapterOutputs(
            digest=digest_json(stored), files=stored, rank=rank, approximation_error=error
        )
        details = {
            "numpy": np.__version__,
            "approximationError": error,
            "seconds": round(time.monotonic() - began, 1),
        }
        return Built(outputs, details)


def require_mergeable(spec: Merge, index: int, variant: str | None) -> None:
    if variant:
        raise SoupError(
            f"adapter/{spec.sources[index].adapter} cannot be merged: it has {variant}",
            "merge plain LoRA or rsLoRA adapters of linear layers only",
            field=("spec", "merge", "sources", index),
        )


def _will_adapt_experts(resource: Adapter, role: str, context: Context) -> bool:
    source, model = resource.upstream[role].spec, resource.known("model", ModelOutputs)
    return isinstance(source, AdapterSpec) and adapts_experts(source, model, context)


def _config(model: ModelOutputs, layers: list[str], rank: int, transposed: bool) -> bytes:
    config: dict[str, Any] = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model.public_name,
        "revision": model.commit,
        "inference_mode": True,
        "target_modules": layers,
        "r": rank,
        "lora_alpha": rank,
        "fan_in_fan_out": transposed,
    }
    return json.dumps(config, indent=2, sort_keys=True).encode()


def _weights(updates: "dict[str, Update]", rank: int) -> bytes:
    """Every layer is padded to one rank, since servers such as vLLM read no `rank_pattern`."""
    import numpy as np
    from safetensors.numpy import save

    from soupctl_reconcilers.formats.peft import PREFIX

    tensors = {}
    for layer, update in updates.items():
        spare = (0, rank - update.rank)
        factors = {
            "A": np.pad(update.right, (spare, (0, 0))),
            "B": np.pad(update.left, ((0, 0), spare)),
        }
        for name, factor in factors.items():
            tensors[f"{PREFIX}{layer}.lora_{name}.weight"] = np.ascontiguousarray(
                factor, np.float32
            )
    return save(tensors, metadata={"format": "pt"})
