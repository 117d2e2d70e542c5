"""Attention that skips what a tree's mask hides.

The stock kernels score every pair of tokens and mask afterwards, though in a tree most pairs are
unrelated. With ours, each block of queries meets only the keys that one of them may see.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from soupctl_reconcilers.llm.kernels import block_attention, in_use

_NAME = "soupctl_sdpa"
_WIDEST_HEAD = 256


def take_over(model: PreTrainedModel) -> bool:
    text = model.config.get_text_config()
    if text._attn_implementation != "sdpa" or not model.is_backend_compatible():
        return False
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    own = [key for key in model.config.sub_configs if getattr(model.config, key) is text]
    model.set_attn_implementation(dict.fromkeys(own, _NAME) or _NAME)
    return True


def tree_mask(model: PreTrainedModel, last_descendant: Tensor, known: int) -> Tensor:
    """A node attends to itself and its ancestors, in the form that the model's attention takes.

    The first `known` nodes are keys, but no queries.
    """
    if "triton-attention" in in_use(model):
        return last_descendant[None, None, None]  # transformers leaves four dimensions alone.
    return _dense(last_descendant, len(last_descendant) - known, model.dtype)


def is_compact(mask: Tensor | None) -> bool:
    """Whether it is each node's last descendant, rather than a value for each pair of nodes."""
    return mask is not None and mask.dim() == 4 and mask.dtype == torch.long


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.full_like(visible, torch.finfo(dtype).min, dtype=dtype).masked_fill_(visible, 0)


def _dense(last_descendant: Tensor, queries: int, dtype: torch.dtype) -> Tensor:
    keys = torch.arange(len(last_descendant), device=last_descendant.device)
    nodes = keys[-queries:, None]
    return additive((keys <= nodes) & (nodes <= last_descendant), dtype)[None, None]


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    mask, (rows, _, queries, width) = attention_mask, query.shape
    scale = options.get("scaling") or width**-0.5
    is_plain = key.shape == value.shape and not options.get("dropout")
    is_plain &= all(options.get(extra) is None for extra in ("position_bias", "softcap", "s_aux"))
    if mask is not None and is_compact(mask):
        if is_plain and width <= _WIDEST_HEAD:
            from soupctl_reconcilers.llm.kernels import triton_attention

            return triton_attention.attend(query, key, value, mask, scale), None
        mask = _dense(mask.flatten(), queries, query.dtype)
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    if is_plain and mask is not None and mask.shape[1] == 1:
        if queries == 1:
            return _for_one_token(query, key, value, mask, scale), None
        if query.is_cpu and len(mask) == rows == 1 and mask.is_floating_point():
            return block_attention.attend(query, key, value, mask, scale), None
    return sdpa_attention_forward(module, query, key, value, mask, **options)


def _for_one_token(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Heads that share keys pass as several queries of one head, so the cache is not copied."""
    rows, heads, _, width = query.shape
    grouped = query.reshape(rows, key.shape[1], -1, width)
    outputs = scaled_dot_product_attention(grouped, key, value, mask, scale=scale)
    return outputs.reshape(rows, 1, heads, width)
