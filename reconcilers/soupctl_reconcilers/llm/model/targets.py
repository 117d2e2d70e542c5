"""From a LoRA's settings to the layers and the experts of one model, as peft takes them."""

import re
from dataclasses import dataclass
from typing import Any, Self

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from soupctl_crds.diagnostics import Diagnostic, SoupError, some, suggest
from soupctl_crds.training import ALL_LINEAR, Lora
from soupctl_reconcilers.llm.targets import adapted, is_called, name_among

LINEAR = (torch.nn.Linear, Conv1D)
FIELD = ("spec", "train", "lora", "targetModules")


@dataclass(frozen=True)
class Layers:
    """What can be adapted in the language model."""

    linear: list[str]
    experts: list[str]
    """Parameters that stack one matrix for each expert."""
    parameters: list[str]
    prefix: str
    """The language model's name, if the model has towers for images or sound beside it."""
    routers: list[str]
    """They pass for linear layers, but give more than one tensor, so peft cannot wrap them."""

    @classmethod
    def of(cls, model: PreTrainedModel) -> Self:
        prefix, head = _language_model(model), model.get_output_embeddings()
        modules = {n: m for n, m in model.named_modules() if n.startswith(prefix) and m is not head}
        dimensions = {
            f"{name}.{own}": parameter.ndim
            for name, module in modules.items()
            for own, parameter in module.named_parameters(recurse=False)
        }
        linear = {name: module for name, module in modules.items() if isinstance(module, LINEAR)}
        routers = [name for name, module in linear.items() if "Router" in type(module).__name__]
        return cls(
            [name for name in linear if name not in routers],
            [name for name, n in dimensions.items() if n == 3 and "expert" in name],
            [name for name, n in dimensions.items() if n in (2, 3)],
            prefix,
            routers,
        )

    @property
    def choices(self) -> list[str]:
        return sorted({name.rpartition(".")[2] for name in (*self.linear, *self.experts)})

    def settings(self, lora: Lora) -> dict[str, Any]:
        """For `LoraConfig`. peft is content if any one name matches; here each must."""
        self._require_parameters(lora)
        settings: dict[str, Any] = {}
        parameters = set(lora.target_parameters)
        if lora.target_modules == ALL_LINEAR:
            modules: str | list[str] = ALL_LINEAR[0]
        elif lora.pattern:
            matched = adapted(lora, self.linear)
            parameters |= set(adapted(lora, self.experts))
            if not (matched or parameters):
                raise SoupError(
                    f"`{lora.pattern}` matches no linear layer",
                    f"it must match a whole name, such as `{self.linear[0]}`",
                    field=FIELD,
                )
            modules = matched
        else:
            modules, stacks = self._by_name(lora)
            parameters |= stacks
            # As peft has it for `all-linear`: each half of a fused stack gets the whole rank.
            if doubled := [rf".*\.{name}" for name in stacks if name.endswith("gate_up_proj")]:
                settings["rank_pattern"] = dict.fromkeys(doubled, 2 * lora.rank)
                settings["alpha_pattern"] = dict.fromkeys(doubled, 2 * lora.alpha)
        excluded = [rf"(?!{re.escape(self.prefix)}).*"] if self.prefix else []
        excluded += sorted({rf".*\.{name.rpartition('.')[2]}" for name in self.routers})
        if excluded:
            settings["exclude_modules"] = "|".join(excluded)
        return settings | {
            "target_modules": modules,
            "target_parameters": sorted(parameters) or None,
        }

    def _by_name(self, lora: Lora) -> tuple[list[str], set[str]]:
        modules, stacks, unknown = set(), set(), []
        for target in lora.target_modules:
            if name := name_among(target, self.linear):
                modules.add(name)
            elif name := name_among(target, self.experts):
                stacks.add(name)
            else:
                unknown.append(target)
        if unknown:
            raise SoupError.of(
                Diagnostic(
                    f"the {'language ' * bool(self.prefix)}model has no linear layer `{target}` "
                    "to adapt",
                    "give `all-linear` alone"
                    if target in ALL_LINEAR
                    else suggest(target, self.choices),
                    field=FIELD,
                )
                for target in unknown
            )
        return sorted(modules), stacks

    def _require_parameters(self, lora: Lora) -> None:
        for target in lora.target_parameters:
            if not any(is_called(name, target) for name in self.parameters):
                known = {".".join(name.split(".")[-2:]) for name in self.experts or self.parameters}
                raise SoupError(
                    f"the model has no parameter `{target}` to adapt",
                    f"choose among {some(sorted(known))}",
                    field=(*FIELD[:-1], "targetParameters"),
                )


def language_model(model: Any) -> torch.nn.Module:
    """Return the part that reads the embeddings, of a model that may have an adapter."""
    whole = model.get_base_model() if hasattr(type(model), "get_base_model") else model
    found: torch.nn.Module = whole.get_submodule(_language_model(whole).rstrip("."))
    return found


def _language_model(model: PreTrainedModel) -> str:
    """The innermost whole model that holds the token embeddings."""
    if model.config.get_text_config() is model.config:
        return ""
    embeddings = model.get_input_embeddings()
    holders = [
        name
        for name, module in model.named_modules()
        if isinstance(module, PreTrainedModel) and embeddings in module.modules()
    ]
    return holders[-1] and f"{holders[-1]}."
