"""Attention that skips what a tree's mask hides.

The stock kernels score every pair of tokens and mask afterwards, though in a tree most pairs are
unrelated. Here each block of queries meets only the keys that one of them may see: on a GPU through
flex attention, and on a CPU by gathering those keys.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_block_mask
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.weak import WeakTensorKeyDictionary
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.flex_attention import flex_attention_forward
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from soupctl_reconcilers.llm.kernels import in_use

_NAME = "soupctl_sdpa"
_LEAST_BLOCK = 32
_KEY_STEP = 32
"""A block's keys are padded to a multiple of this, so that many blocks have one shape."""
_BLOCKS_PER_PATH = 8
_FLEX_HEADS = (64, 128)
"""With wider heads, its backward pass needs more shared memory than some GPUs have."""
_FLEX_VARIANTS = 64
"""Past torch's own 8 compilations, it would silently score every pair after all."""
_DROPOUT = re.compile(r"att(ention|n)_\w*drop")


def use_blocks(model: PreTrainedModel) -> bool:
    text = model.config.get_text_config()
    if text._attn_implementation != "sdpa" or not model.is_backend_compatible():
        return False
    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, sdpa_mask)
    own = [key for key in model.config.sub_configs if getattr(model.config, key) is text]
    model.set_attn_implementation(dict.fromkeys(own, _NAME) or _NAME)
    return True


def use_flex(model: PreTrainedModel) -> bool:
    text = model.config.get_text_config()
    settings = text.to_dict()
    settings |= settings.get("attn_config") or {}
    drops = any(value for name, value in settings.items() if _DROPOUT.match(name))
    if drops or not model._supports_flex_attn:
        return False
    head = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    return head in _FLEX_HEADS and use_blocks(model)


def tree_mask(model: PreTrainedModel, last_descendant: Tensor, known: int) -> Tensor | BlockMask:
    """A node attends to itself and its ancestors, in the form that the model's attention takes.

    The first `known` nodes are keys, but no queries.
    """
    keys, device = len(last_descendant), last_descendant.device
    queries = keys - known
    first = torch.full((), known, device=device)  # For each new number, flex would compile again.

    def related(_: object, __: object, query: Tensor, key: Tensor) -> Tensor:
        node = first + query
        return (key <= node) & (node <= last_descendant[key])

    if "flex-attention" in in_use(model):
        return create_block_mask(related, None, None, queries, keys, device)
    nodes = torch.arange(keys, device=device)
    mask = nodes.new_full((queries, keys), torch.finfo(model.dtype).min, dtype=model.dtype)
    return mask.masked_fill_(related(0, 0, nodes[:queries, None], nodes), 0)[None, None]


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | BlockMask | None,
    **options: Any,
) -> Any:
    mask, scale = attention_mask, options.get("scaling")
    if isinstance(mask, BlockMask):  # A short tree would else be taken for a step of decoding.
        options["kernel_options"] = {"BACKEND": "TRITON"} if query.is_cuda else None
        with torch._dynamo.config.patch(recompile_limit=_FLEX_VARIANTS):
            return flex_attention_forward(module, query, key, value, mask, **options)
    is_plain = key.shape == value.shape and not options.get("dropout")
    is_plain &= all(options.get(extra) is None for extra in ("position_bias", "softcap", "s_aux"))
    if is_plain and mask is not None and mask.shape[1] == 1:
        if query.shape[2] == 1:
            return _for_one_token(query, key, value, mask, scale), None
        if query.is_cpu and len(mask) == len(query) == 1 and mask.is_floating_point():
            return _by_blocks(query, key, value, mask, scale), None
    return sdpa_attention_forward(module, query, key, value, mask, **options)


def _for_one_token(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    """Heads that share keys pass as several queries of one head, so the cache is not copied."""
    rows, heads, _, width = query.shape
    grouped = query.reshape(rows, key.shape[1], -1, width)
    outputs = scaled_dot_product_attention(grouped, key, value, mask, scale=scale)
    return outputs.reshape(rows, 1, heads, width)


def _by_blocks(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    heads = key.shape[1]
    if mask not in _blocks:
        _blocks[mask] = _Blocks.all_of(mask[0, 0], heads, query.shape[1] // heads)
    rows = (_rows(states, heads) for states in (query, key, value))
    outputs: Tensor = _ByBlocks.apply(*rows, _blocks[mask], scale)
    return outputs.view_as(query.transpose(1, 2))


@dataclass(frozen=True)
class _Blocks:
    """Blocks of one shape. As one batch, they keep more threads busy than a model's heads can."""

    queries: Tensor
    """Rows of `_rows`, as (blocks, heads of keys, tokens)."""
    keys: Tensor
    mask: Tensor
    """With each query's row once for every head that shares a key."""

    @classmethod
    def all_of(cls, mask: Tensor, heads: int, group: int) -> list[Self]:
        visible = mask > torch.finfo(mask.dtype).min
        # Each block copies its keys, so long paths get long blocks to keep the copies few.
        size = max(_LEAST_BLOCK, int(visible.sum(1).max()) // _BLOCKS_PER_PATH)
        alike = defaultdict[tuple[int, int], list[tuple[Tensor, Tensor]]](list)
        for queries in torch.arange(len(mask)).split(size):
            seen = visible[queries].any(0)
            width = math.ceil(seen.sum() / _KEY_STEP) * _KEY_STEP
            keys = seen.argsort(descending=True, stable=True)[:width]  # Unseen ones pad it.
            alike[len(queries), len(keys)].append((queries, keys))
        return [cls._of(blocks, mask, heads, group) for blocks in alike.values()]

    @classmethod
    def _of(cls, blocks: list[tuple[Tensor, Tensor]], mask: Tensor, heads: int, group: int) -> Self:
        queries, keys = map(torch.stack, zip(*blocks, strict=True))
        masks = mask[queries[:, :, None], keys[:, None]].float().repeat_interleave(group, 1)
        rows = torch.arange(mask.shape[1] * heads).view(-1, heads)
        return cls(rows[queries].mT.contiguous(), rows[keys].mT.contiguous(), masks[:, None])


_blocks = WeakTensorKeyDictionary()
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_flash_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


def _rows(states: Tensor, heads: int) -> Tensor:
    """From (1, heads, tokens, width) to (tokens * heads of keys, heads that share a key, width)."""
    return states.transpose(1, 2).reshape(states.shape[2] * heads, -1, states.shape[3])


def _gathered(rows: Tensor, places: Tensor) -> Tensor:
    """In fp32, in which a CPU's attention is faster than in fewer bits."""
    return rows.index_select(0, places.flatten()).view(*places.shape[:2], -1, rows.shape[2]).float()


def _as_rows(gathered: Tensor, rows: Tensor) -> Tensor:
    return gathered.reshape(-1, *rows.shape[1:]).to(rows.dtype)


class _ByBlocks(torch.autograd.Function):
    """Over `_rows`. It gathers the keys again for the gradient, rather than keep their copies."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, batches: list[_Blocks], scale: float
    ) -> Tensor:
        output, totals = query.new_empty(query.shape), []
        for blocks in batches:
            attended, total = _flash(
                _gathered(query, blocks.queries),
                *(_gathered(rows, blocks.keys) for rows in (key, value)),
                attn_mask=blocks.mask,
                scale=scale,
            )
            output.index_copy_(0, blocks.queries.flatten(), _as_rows(attended, output))
            totals.append(total)
        ctx.batches, ctx.scale = batches, scale
        ctx.save_for_backward(query, key, value, output, *totals)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, *totals = ctx.saved_tensors
        of_query = query.new_empty(query.shape)
        of_key, of_value = torch.zeros(2, *key.shape)
        for blocks, total in zip(ctx.batches, totals, strict=True):
            asked, keyed, valued = _flash_backward(
                *(_gathered(rows, blocks.queries) for rows in (gradient, query)),
                *(_gathered(rows, blocks.keys) for rows in (key, value)),
                _gathered(output, blocks.queries),
                total,
                dropout_p=0.0,
                is_causal=False,
                attn_mask=blocks.mask,
                scale=ctx.scale,
            )
            of_query.index_copy_(0, blocks.queries.flatten(), _as_rows(asked, of_query))
            of_key.index_add_(0, blocks.keys.flatten(), _as_rows(keyed, of_key))
            of_value.index_add_(0, blocks.keys.flatten(), _as_rows(valued, of_value))
        return of_query, of_key.to(key.dtype), of_value.to(value.dtype), None, None
