"""Creates, saves and loads LoRA adapters in the form that stock peft reads."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from peft.tuners.lora import ParamWrapper
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import AuxiliaryTrainingWrapper, ModulesToSaveWrapper
from transformers import PreTrainedModel

from soupctl_crds.adapter import Lora
from soupctl_crds.diagnostics import SoupError, some, suggest
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import first_line, is_out_of_memory
from soupctl_reconcilers.llm.kernels.catalog import install_kernels
from soupctl_reconcilers.llm.model.loading import empty_model
from soupctl_reconcilers.llm.model.offload import layers_of
from soupctl_reconcilers.llm.model.targets import FIELD, LINEAR, Layers
from soupctl_reconcilers.llm.targets import adapted, fusion_notices, is_called

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"

_SWITCHED = (BaseTunerLayer, AuxiliaryTrainingWrapper)
_REBUILD = "build the adapter again with `soupctl apply --replace`"
_SAVED = ("spec", "train", "lora", "modulesToSave")


def check_targets(base: Base, lora: Lora) -> list[str]:
    """Raises unless peft can adapt what is named. Returns what the user might not expect."""
    model = empty_model(base)
    layers = Layers.of(model)
    try:
        with torch.device("meta"):
            wrapped = [m for m in _wrap(model, lora).modules() if isinstance(m, ParamWrapper)]
    except ValueError as error:
        message = f"peft cannot adapt these layers: {first_line(error)}"
        if layers.experts and (lora.dropout or lora.use_dora):
            remedy = "experts take no `dropout` or `useDora`: remove it, or name other layers"
            raise SoupError(message, remedy, field=FIELD) from error
        raise SoupError(message, f"choose among {some(layers.choices)}", field=FIELD) from error
    notices = list(fusion_notices(lora, [*layers.linear, *layers.experts]))
    if adapted(lora, layers.experts) and not wrapped:
        stacks = sorted({".".join(name.split(".")[-2:]) for name in layers.experts})
        notices.append(f"the experts are not adapted; `targetParameters` may name {some(stacks)}")
    return notices


def check_saved_modules(base: Base, lora: Lora, *, quantized: bool, spread: str | None) -> None:
    """`spread` is the setting, if any, that keeps the layers off the device."""
    model = empty_model(base)
    head = model.get_output_embeddings()
    modules = {n: m for n, m in model.named_modules() if list(m.parameters(recurse=False))}
    layered = {module for layer in layers_of(model).values() for module in layer.modules()}
    for wanted in lora.modules_to_save:
        found = [module for name, module in modules.items() if is_called(name, wanted)]
        if not found:
            raise SoupError(
                f"the model has no layer `{wanted}` with weights of its own",
                suggest(wanted, {name.rpartition(".")[2] for name in modules}),
                field=_SAVED,
            )
        if quantized and any(isinstance(m, LINEAR) and m is not head for m in found):
            message = f"`{wanted}` is quantized, so it cannot be trained whole"
            raise SoupError(message, "remove it, or `quantization`", field=_SAVED)
        if spread and any(m in layered and next(m.parameters()).dim() > 1 for m in found):
            message = f"with `{spread}`, a matrix of a layer such as `{wanted}` stays frozen"
            raise SoupError(message, f"remove it, or `execution.{spread}`", field=_SAVED)
        if wanted in lora.target_modules:
            message = f"`{wanted}` is both adapted and trained whole"
            raise SoupError(message, "remove it from here, or from `targetModules`", field=_SAVED)


def attach(model: PreTrainedModel, lora: Lora, seed: int) -> PeftModel:
    torch.manual_seed(seed)
    return _for_training(_wrap(model, lora))


def _wrap(model: PreTrainedModel, lora: Lora) -> PeftModel:
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=int(lora.alpha) if float(lora.alpha).is_integer() else lora.alpha,
        lora_dropout=float(lora.dropout),
        **Layers.of(model).settings(lora),
        use_rslora=lora.use_rslora,
        use_dora=lora.use_dora,
        modules_to_save=sorted(lora.modules_to_save) or None,
        ensure_weight_tying=_saves_a_tied_weight(model, lora),
    )
    return get_peft_model(model, config)


def continue_from(model: PreTrainedModel, parent: Path, dropout: float) -> PeftModel:
    """The parent's own shape and weights, to be trained further."""
    config = LoraConfig.from_pretrained(str(parent))
    config.lora_dropout, config.task_type = float(dropout), "CAUSAL_LM"
    continued = load(model, parent, config=config, is_trainable=True)
    unusual = config.bias != "none" or config.alora_invocation_tokens or config.layer_replication
    if unusual or isinstance(model.get_output_embeddings(), BaseTunerLayer):
        raise SoupError(
            "an adapter with trained biases, an adapted output layer, replicated layers or "
            "invocation tokens cannot be continued",
            "remove `from`, and train a new adapter",
            field=("spec", "train", "from"),
        )
    return _for_training(continued)


def trainable(model: PeftModel) -> list[torch.nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def snapshot(model: PeftModel) -> Callable[[], AbstractContextManager[None]]:
    """A way back to the adapter's present weights, for the length of a `with` block."""
    live = trainable(model)
    other = [parameter.data.clone() for parameter in live]

    def swap() -> None:
        for index, parameter in enumerate(live):
            parameter.data, other[index] = other[index], parameter.data

    @contextmanager
    def earlier() -> Iterator[None]:
        swap()
        try:
            yield
        finally:
            swap()

    return earlier


def switch_off(model: PeftModel) -> Callable[[], AbstractContextManager[None]]:
    """A way back to the base, for passes without gradients.

    peft's `disable_adapter` surveys the model anew each time, for longer than a GPU's whole step.
    """
    layers: list[Any] = [m for m in model.modules() if isinstance(m, _SWITCHED)]

    @contextmanager
    def base() -> Iterator[None]:
        for layer in layers:
            layer._disable_adapters = True
        try:
            yield
        finally:
            for layer in layers:
                layer._disable_adapters = False

    return base


def weights_file(model: PeftModel) -> bytes:
    return safetensors.torch.save(_weights(model), metadata={"format": "pt"})


def config_file(model: PeftModel, base_name: str, base_revision: str | None) -> bytes:
    config = model.active_peft_config.to_dict() | {
        "base_model_name_or_path": base_name,
        "revision": base_revision,
        "inference_mode": True,
    }
    return json.dumps(config, indent=2, sort_keys=True, default=sorted).encode() + b"\n"


def load(model: PreTrainedModel, folder: Path, **options: Any) -> PeftModel:
    """Loads with stock peft, which only warns when the file and the model disagree."""
    if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
        raise SoupError(f"the adapter has no {some(missing)}", _REBUILD)
    try:
        saved = safetensors.torch.load_file(folder / WEIGHTS)
        loaded = PeftModel.from_pretrained(model, str(folder), local_files_only=True, **options)
    except Exception as error:  # peft, safetensors and torch share no base class
        if is_out_of_memory(error):
            raise
        raise SoupError(f"peft cannot load the adapter: {first_line(error)}", _REBUILD) from error
    if unmatched := sorted(saved.keys() ^ _weights(loaded).keys()):
        raise SoupError(f"the adapter and its model disagree on {some(unmatched, 3)}", _REBUILD)
    if not all(weight.isfinite().all() for weight in saved.values()):
        raise SoupError("the adapter has weights that are not finite", _REBUILD)
    return loaded


@torch.no_grad()
def load_checked(model: PreTrainedModel, folder: Path) -> PeftModel:
    """The load check: stock peft takes the adapter, and it changes the model's logits."""
    ids = (
        torch.arange(16, device=model.device)[None]
        * 7
        % model.get_input_embeddings().num_embeddings
    )
    before = model(input_ids=ids, use_cache=False).logits
    loaded = load(model, folder)
    # Such an adapter waits for tokens of its own, and rows of an embedding for theirs.
    with safetensors.safe_open(folder / WEIGHTS, "pt") as saved:
        waits = loaded.active_peft_config.alora_invocation_tokens or any(
            "lm_head" not in name and "embed" in name for name in saved.offset_keys()
        )
    if not waits and torch.equal(before, loaded(input_ids=ids, use_cache=False).logits):
        raise SoupError("the adapter changes nothing in the model's output", _REBUILD)
    return loaded


def merge(model: PeftModel) -> None:
    """peft adds each update in place, so the weights that others share are copied first."""
    for layer in model.modules():
        if isinstance(layer, BaseTunerLayer):
            for weight in layer.get_base_layer().parameters():
                weight.data = weight.data.clone()
    model.merge_and_unload()


def _saves_a_tied_weight(model: PreTrainedModel, lora: Lora) -> bool:
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    names = [name for name, module in model.named_modules() if module in ends]
    saved = any(is_called(name, wanted) for name in names for wanted in lora.modules_to_save)
    return saved and ends[0].weight is ends[1].weight


def _for_training(model: PeftModel) -> PeftModel:
    dtype = model.dtype
    for layer in model.modules():
        if isinstance(layer, ModulesToSaveWrapper) and dtype != torch.float32:
            _train_in_fp32(layer.modules_to_save["default"], dtype)
    install_kernels(model.get_base_model())
    return model


def _train_in_fp32(module: torch.nn.Module, around: torch.dtype) -> None:
    """A bf16 weight would round most of its updates away."""
    module.float()
    module.register_forward_pre_hook(
        lambda _, inputs: tuple(x.float() if x.is_floating_point() else x for x in inputs)
    )
    module.register_forward_hook(lambda _, __, output: output.to(around))


def _weights(model: PeftModel) -> dict[str, torch.Tensor]:
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    # Each is a copy, since safetensors refuses tied weights.
    return {name: weight.to("cpu", copy=True).contiguous() for name, weight in weights.items()}
