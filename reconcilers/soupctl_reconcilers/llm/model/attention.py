"""Attention that skips what a tree's mask hides.

A CPU scores every pair of tokens and masks afterwards, though in a tree most pairs are unrelated.
Here each block of queries meets only the keys that one of them may see.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.weak import WeakTensorKeyDictionary
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "soupctl_sdpa"
_LEAST_BLOCK = 64
_BLOCKS_PER_PATH = 8


@dataclass(frozen=True)
class _Blocks:
    size: int
    keys: Tensor
    """The keys of each block, one block after another."""
    masks: list[Tensor]

    @classmethod
    def of(cls, mask: Tensor) -> Self:
        visible = mask > torch.finfo(mask.dtype).min
        # Each block copies its keys, so long paths get long blocks to keep the copies few.
        size = max(_LEAST_BLOCK, int(visible.sum(1).max()) // _BLOCKS_PER_PATH)
        keys = [rows.any(0).nonzero().flatten() for rows in visible.split(size)]
        masks = [rows[:, seen] for rows, seen in zip(mask.split(size), keys, strict=True)]
        return cls(size, torch.cat(keys), masks)

    def gather(self, states: Tensor) -> tuple[Tensor, ...]:
        chosen = states.transpose(1, 2).index_select(1, self.keys).transpose(1, 2)
        return chosen.split_with_sizes([mask.shape[1] for mask in self.masks], dim=2)


_blocks = WeakTensorKeyDictionary()


def attend_by_blocks(model: PreTrainedModel) -> None:
    """Changes nothing for a GPU, where one large kernel is preferred to many small ones."""
    text = model.config.get_text_config()
    stock = text._attn_implementation == "sdpa" and model.is_backend_compatible()
    if stock and model.device.type == "cpu":
        AttentionInterface.register(_NAME, _attention)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        own = [key for key in model.config.sub_configs if getattr(model.config, key) is text]
        model.set_attn_implementation(dict.fromkeys(own, _NAME) or _NAME)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    mask = attention_mask
    if (
        mask is None
        or mask.shape[:2] != (1, 1)
        or not mask.is_floating_point()
        or any(options.get(extra) is not None for extra in ("position_bias", "softcap"))
    ):
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    if mask not in _blocks:
        _blocks[mask] = _Blocks.of(mask[0, 0])
    blocks = _blocks[mask]
    parts = (query.split(blocks.size, 2), blocks.gather(key), blocks.gather(value), blocks.masks)
    dropout, scale = options.get("dropout", 0.0), options.get("scaling")
    outputs = [
        scaled_dot_product_attention(q, k, v, m, dropout, scale=scale, enable_gqa=True)
        for q, k, v, m in zip(*parts, strict=True)
    ]
    return torch.cat([output.transpose(1, 2) for output in outputs], dim=1), None
