"""Creates, saves and loads LoRA adapters in the form that stock peft reads."""

import json
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora import Linear as LoraLinear
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from soupctl_crds.adapter import ALL_LINEAR, Lora
from soupctl_crds.diagnostics import Diagnostic, SoupError, some, suggest
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import gist, is_out_of_memory
from soupctl_reconcilers.llm.loading import skeleton

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"

_TARGETS = ("spec", "train", "lora", "targetModules")


def check_targets(base: Base, lora: Lora) -> None:
    """peft is content if any one name matches; here each must, and only linear layers."""
    model = skeleton(base)
    linear = [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and module is not model.get_output_embeddings()
    ]
    choices = {name.rpartition(".")[2] for name in linear}
    if unknown := [
        target
        for target in lora.target_modules
        if tuple(lora.target_modules) != ALL_LINEAR
        and not any(f".{name}".endswith(f".{target}") for name in linear)
    ]:
        raise SoupError.of(
            Diagnostic(
                f"the model has no linear layer `{target}` to adapt",
                "give `all-linear` alone" if target in ALL_LINEAR else suggest(target, choices),
                field=_TARGETS,
            )
            for target in unknown
        )
    try:
        with torch.device("meta"):
            attach(model, lora, seed=0)
    except ValueError as error:
        raise SoupError(
            f"peft cannot adapt these layers: {gist(error)}",
            f"choose among {some(sorted(choices))}",
            field=_TARGETS,
        ) from error


def attach(model: PreTrainedModel, lora: Lora, seed: int) -> PeftModel:
    targets = tuple(lora.target_modules)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=int(lora.alpha) if float(lora.alpha).is_integer() else lora.alpha,
        lora_dropout=float(lora.dropout),
        target_modules=targets[0] if targets == ALL_LINEAR else sorted(targets),
    )
    torch.manual_seed(seed)
    adapted = get_peft_model(model, config)
    for layer in adapted.modules():
        if type(layer) is LoraLinear and not layer.lora_variant:
            layer.forward = partial(_add_update_in_place, layer)
    return adapted


def weights_file(model: PeftModel) -> bytes:
    return safetensors.torch.save(_weights(model), metadata={"format": "pt"})


def config_file(model: PeftModel, base_name: str, base_revision: str | None) -> bytes:
    config = model.active_peft_config.to_dict() | {
        "base_model_name_or_path": base_name,
        "revision": base_revision,
        "inference_mode": True,
    }
    return json.dumps(config, indent=2, sort_keys=True, default=sorted).encode() + b"\n"


def load(model: PreTrainedModel, folder: Path) -> PeftModel:
    """Loads with stock peft, which only warns when the file and the model disagree."""
    remedy = "build the adapter again with `soupctl apply --replace`"
    if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
        raise SoupError(f"the adapter has no {some(missing)}", remedy)
    try:
        saved = safetensors.torch.load_file(folder / WEIGHTS)
        adapted = PeftModel.from_pretrained(model, str(folder), local_files_only=True)
    except Exception as error:  # peft, safetensors and torch share no base class
        if is_out_of_memory(error):
            raise
        raise SoupError(f"peft cannot load the adapter: {gist(error)}", remedy) from error
    if unmatched := sorted(saved.keys() ^ _weights(adapted).keys()):
        raise SoupError(f"the adapter and its model disagree on {some(unmatched, 3)}", remedy)
    if not all(weight.isfinite().all() for weight in saved.values()):
        raise SoupError("the adapter has weights that are not finite", remedy)
    return adapted


def merge(model: PeftModel) -> None:
    """peft adds each update in place, so the weights that others share are copied first."""
    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer):
            for weight in layer.get_base_layer().parameters():
                weight.data = weight.data.clone()
    model.merge_and_unload()


def _add_update_in_place(layer: LoraLinear, x: torch.Tensor) -> torch.Tensor:
    """peft's forward, less three passes over the output: it scales at the narrow middle instead,
    and the last product accumulates into the base layer's result."""
    rows = x.flatten(0, -2)
    down, up = (side["default"].weight.to(x.dtype) for side in (layer.lora_A, layer.lora_B))
    middle = layer.lora_dropout["default"](rows) @ down.T * layer.scaling["default"]
    result: torch.Tensor = layer.base_layer(rows).addmm_(middle, up.T)
    return result.view(*x.shape[:-1], result.shape[-1])


def _weights(model: PeftModel) -> dict[str, torch.Tensor]:
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    return {name: weight.cpu().contiguous() for name, weight in weights.items()}
