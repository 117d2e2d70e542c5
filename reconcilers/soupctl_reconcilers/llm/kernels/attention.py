"""Attention that skips what a tree's mask hides.

The stock kernels score every pair of tokens and mask afterwards, though in a tree most pairs are
unrelated. Here each block of queries meets only the keys that one of them may see: on a GPU through
flex attention, and on a CPU by gathering those keys.
"""

import re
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
_LEAST_BLOCK = 64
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
            if mask not in _blocks:
                _blocks[mask] = _Block.all_of(mask[0, 0], query.shape[1] // key.shape[1])
            return _ByBlocks.apply(query, key, value, _blocks[mask], scale), None
    return sdpa_attention_forward(module, query, key, value, mask, **options)


def _for_one_token(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    """Heads that share keys pass as several queries of one head, so the cache is not copied."""
    rows, heads, _, width = query.shape
    grouped = query.reshape(rows, key.shape[1], -1, width)
    outputs = scaled_dot_product_attention(grouped, key, value, mask, scale=scale)
    return outputs.reshape(rows, 1, heads, width)


@dataclass(frozen=True)
class _Block:
    """Its tensors are fp32, in which a CPU's attention is faster than in fewer bits."""

    queries: slice
    keys: Tensor
    mask: Tensor
    """With each query's row once for every head that shares a key."""

    @classmethod
    def all_of(cls, mask: Tensor, group: int) -> list[Self]:
        visible = mask > torch.finfo(mask.dtype).min
        # Each block copies its keys, so long paths get long blocks to keep the copies few.
        size = max(_LEAST_BLOCK, int(visible.sum(1).max()) // _BLOCKS_PER_PATH)
        spans = [slice(start, start + size) for start in range(0, len(mask), size)]
        keys = [visible[span].any(0).nonzero().flatten() for span in spans]
        return [
            cls(span, seen, mask[span, seen].float().repeat_interleave(group, 0))
            for span, seen in zip(spans, keys, strict=True)
        ]

    def of_queries(self, states: Tensor) -> Tensor:
        """From (heads of keys, tokens, group, width)."""
        return states[:, self.queries].flatten(1, 2).float()[None]

    def of_keys(self, states: Tensor) -> Tensor:
        """From (tokens, heads, width)."""
        return states.index_select(0, self.keys).float().transpose(0, 1)[None]


_blocks = WeakTensorKeyDictionary()
_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_flash_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


def _grouped(states: Tensor, key: Tensor) -> Tensor:
    """A view of (1, tokens, heads, width) as (heads of keys, tokens, group, width)."""
    return torch.unflatten(states[0], 1, (key.shape[1], -1)).transpose(0, 1)


class _ByBlocks(torch.autograd.Function):
    """It gathers the keys again for the gradient, rather than keep every block's copy."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: list[_Block], scale: float
    ) -> Tensor:
        query, key, value = query.transpose(1, 2), key[0].transpose(0, 1), value[0].transpose(0, 1)
        output, totals = query.new_empty(query.shape), []
        queries, outputs = _grouped(query, key), _grouped(output, key)
        for block in blocks:
            given = block.of_queries(queries), block.of_keys(key), block.of_keys(value)
            attended, total = _flash(*given, attn_mask=block.mask, scale=scale)
            outputs[:, block.queries] = attended[0].unflatten(1, (-1, queries.shape[2]))
            totals.append(total)
        ctx.blocks, ctx.scale = blocks, scale
        ctx.save_for_backward(query, key, value, output, *totals)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, *totals = ctx.saved_tensors
        of_query = query.new_empty(query.shape)
        of_key, of_value = torch.zeros(2, *key.shape)
        gradients, queries, outputs, of_queries = (
            _grouped(states, key) for states in (gradient, query, output, of_query)
        )
        for block, total in zip(ctx.blocks, totals, strict=True):
            given = block.of_queries(queries), block.of_keys(key), block.of_keys(value)
            asked, keyed, valued = _flash_backward(
                *(block.of_queries(gradients), *given, block.of_queries(outputs), total),
                dropout_p=0.0,
                is_causal=False,
                attn_mask=block.mask,
                scale=ctx.scale,
            )
            of_queries[:, block.queries] = asked[0].unflatten(1, (-1, queries.shape[2]))
            of_key.index_add_(0, block.keys, keyed[0].transpose(0, 1))
            of_value.index_add_(0, block.keys, valued[0].transpose(0, 1))
        of_all = of_query, of_key[None], of_value[None]
        return *(each.transpose(1, 2).to(query.dtype) for each in of_all), None, None
