"""Attention on a CPU, where each block of queries gathers the keys that one of them may see."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_LEAST_BLOCK = 64
_KEY_STEP = 32
"""A block's keys are padded to a multiple of this, so that many blocks have one shape."""
_BLOCKS_PER_PATH = 8
_MOST_SCORES = 2**21
"""The most that are held at once. More go to flash attention, which never holds them all."""


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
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

    @property
    def scores(self) -> int:
        return self.mask.numel() * self.keys.shape[1]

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
"""It is given fp32, in which it is faster than in fewer bits."""
_flash_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward


def _backward_in_bf16(
    states: tuple[Tensor, ...], mask: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """As on a GPU, the scores are in fp32 and the four products after them in bf16."""
    gradient, query, key, value = states
    scores = torch.add(mask, query.float() @ key.float().mT, alpha=scale)
    weights = scores.softmax(-1).to(query.dtype)
    of_scores = torch._softmax_backward_data(gradient @ value.mT, weights, -1, weights.dtype)
    of_scores.mul_(scale)
    return of_scores @ key, of_scores.mT @ query, weights.mT @ gradient


def _rows(states: Tensor, heads: int) -> Tensor:
    """From (1, heads, tokens, width) to (tokens * heads of keys, heads that share a key, width)."""
    return states.transpose(1, 2).reshape(states.shape[2] * heads, -1, states.shape[3])


def _gathered(rows: Tensor, places: Tensor) -> Tensor:
    return rows.index_select(0, places.flatten()).view(*places.shape[:2], -1, rows.shape[2])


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
                _gathered(query, blocks.queries).float(),
                *(_gathered(rows, blocks.keys).float() for rows in (key, value)),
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
            states = (
                *(_gathered(rows, blocks.queries) for rows in (gradient, query)),
                *(_gathered(rows, blocks.keys) for rows in (key, value)),
            )
            if query.dtype == torch.bfloat16 and blocks.scores <= _MOST_SCORES:
                asked, keyed, valued = _backward_in_bf16(states, blocks.mask, ctx.scale)
            else:
                asked, keyed, valued = _flash_backward(
                    *(each.float() for each in (*states, _gathered(output, blocks.queries))),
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
