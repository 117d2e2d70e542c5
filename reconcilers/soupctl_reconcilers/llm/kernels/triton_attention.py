"""Flash attention over a prefix tree, for GPUs.

A key is seen by the run of nodes from itself to its last descendant. So a block of keys walks one
range of queries, and a block of queries walks a list of the blocks that hold its ancestors. No two
programs add into one place, which gives the same bytes each time.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

_TILE_BYTES = 2**14
"""A program holds up to six tiles, and most GPUs give it 99 KB of shared memory."""
_LARGEST_BLOCK = 64
_VARYING = ("queries", "keys", "heads", "group")
"""Triton would else compile again for those that happen to be 1, or a multiple of 16."""


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
    """From (1, heads, nodes, width) to (1, nodes, heads, width). The queries are the last nodes."""
    if mask not in _walks:
        _walks[mask] = {}
    padded = max(16, triton.next_power_of_2(query.shape[3]))
    block = max(16, min(_LARGEST_BLOCK, _TILE_BYTES // (padded * query.itemsize)))
    if block not in _walks[mask]:
        _walks[mask][block] = _Walk.of(mask.flatten().int(), query.shape[2], block)
    sizes = {
        "queries": query.shape[2],
        "keys": key.shape[2],
        "heads": query.shape[1],
        "group": query.shape[1] // key.shape[1],
        "width": query.shape[3],
        "padded": padded,
        "block": block,
    }
    rows = (states.transpose(1, 2).contiguous() for states in (query, key, value))
    settings = sizes | {"scale": scale, "num_stages": 2}
    outputs: Tensor = _OverTree.apply(*rows, _walks[mask][block], settings)
    return outputs


@dataclass(frozen=True)
class _Walk:
    """The blocks of keys that each block of queries meets. All layers share it."""

    last_descendant: Tensor
    counts: Tensor
    order: Tensor
    """A row for each block of queries, which begins with its `counts` blocks."""

    @classmethod
    def of(cls, last_descendant: Tensor, queries: int, block: int) -> Self:
        keys, device = len(last_descendant), last_descendant.device
        whole_blocks = torch.nn.functional.pad(last_descendant, (0, -keys % block))
        reach = whole_blocks.view(-1, block).amax(1)
        first_query = torch.arange(keys - queries, keys, block, device=device)[:, None]
        first_key = torch.arange(0, keys, block, device=device)
        meets = ((first_key < first_query + block) & (first_query <= reach)).int()
        order = meets.argsort(dim=1, descending=True, stable=True)
        return cls(last_descendant, meets.sum(1).int(), order.int())


_walks = WeakTensorKeyDictionary()


class _OverTree(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, walk: _Walk, settings: dict[str, Any]
    ) -> Tensor:
        output, (_, queries, heads, _) = torch.empty_like(query), query.shape
        log_totals = query.new_empty((heads, queries), dtype=torch.float32)
        tree = walk.last_descendant, walk.counts, walk.order
        _forward[len(walk.counts), heads](query, key, value, output, log_totals, *tree, **settings)
        ctx.walk, ctx.settings = walk, settings
        ctx.save_for_backward(query, key, value, output, log_totals)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, output, log_totals = ctx.saved_tensors
        walk, heads, (query_blocks, key_blocks) = ctx.walk, query.shape[2], ctx.walk.order.shape
        of_query, means = torch.empty_like(query), torch.empty_like(log_totals)
        given = query, key, value, gradient.contiguous(), log_totals, means, walk.last_descendant
        _to_queries[query_blocks, heads](
            *given, walk.counts, walk.order, output, of_query, **ctx.settings
        )
        by_head = key.new_empty(2, *key.shape[:3], ctx.settings["group"], key.shape[3])
        _to_keys[key_blocks, heads](*given, *by_head, **ctx.settings)
        return of_query, *by_head.sum(4), None, None


@triton.jit(do_not_specialize=_VARYING)
def _forward(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    output: tl.tensor,
    log_totals: tl.tensor,
    last_descendant: tl.tensor,
    counts: tl.tensor,
    order: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    width: tl.constexpr,
    padded: tl.constexpr,
    block: tl.constexpr,
) -> None:
    own, head = tl.program_id(0), tl.program_id(1)
    rows = own * block + tl.arange(0, block)
    here, real = _tile(rows, queries, head, heads, width, padded)
    q = tl.load(query + here, real, 0.0)
    top = tl.full([block], -1e30, tl.float32)  # Finite, for a row that sees nothing in a block.
    total = tl.zeros([block], tl.float32)
    summed = tl.zeros([block, padded], tl.float32)
    for turn in range(tl.load(counts + own)):
        nodes = tl.load(order + own * tl.cdiv(keys, block) + turn) * block + tl.arange(0, block)
        there, held = _tile(nodes, keys, head // group, heads // group, width, padded)
        k, v = tl.load(key + there, held, 0.0), tl.load(value + there, held, 0.0)
        ends = tl.load(last_descendant + nodes, nodes < keys, -1)
        scores = _scores(q, k, scale, keys - queries + rows, nodes, ends)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        total = total * fading + tl.sum(weights, 1)
        summed = tl.dot(weights.to(v.dtype), v, summed * fading[:, None])
        top = higher
    tl.store(output + here, summed / total[:, None], real)
    tl.store(log_totals + head * queries + rows, top + tl.log(total), rows < queries)


@triton.jit(do_not_specialize=_VARYING)
def _to_queries(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    of_output: tl.tensor,
    log_totals: tl.tensor,
    means: tl.tensor,
    last_descendant: tl.tensor,
    counts: tl.tensor,
    order: tl.tensor,
    output: tl.tensor,
    of_query: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    width: tl.constexpr,
    padded: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """It also fills `means`: for each query, the weighted mean of its weights' gradients."""
    own, head = tl.program_id(0), tl.program_id(1)
    rows = own * block + tl.arange(0, block)
    here, real = _tile(rows, queries, head, heads, width, padded)
    q, of_o = tl.load(query + here, real, 0.0), tl.load(of_output + here, real, 0.0)
    log_total = tl.load(log_totals + head * queries + rows, rows < queries, 0.0)
    mean = tl.sum(of_o.to(tl.float32) * tl.load(output + here, real, 0.0).to(tl.float32), 1)
    tl.store(means + head * queries + rows, mean, rows < queries)
    of_q = tl.zeros([block, padded], tl.float32)
    for turn in range(tl.load(counts + own)):
        nodes = tl.load(order + own * tl.cdiv(keys, block) + turn) * block + tl.arange(0, block)
        there, held = _tile(nodes, keys, head // group, heads // group, width, padded)
        k, v = tl.load(key + there, held, 0.0), tl.load(value + there, held, 0.0)
        ends = tl.load(last_descendant + nodes, nodes < keys, -1)
        scores = _scores(q, k, scale, keys - queries + rows, nodes, ends)
        weights = tl.exp(scores - log_total[:, None])
        of_scores = weights * (tl.dot(of_o, tl.trans(v)) - mean[:, None])
        of_q = tl.dot(of_scores.to(k.dtype), k, of_q)
    tl.store(of_query + here, of_q * scale, real)


@triton.jit(do_not_specialize=_VARYING)
def _to_keys(
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    of_output: tl.tensor,
    log_totals: tl.tensor,
    means: tl.tensor,
    last_descendant: tl.tensor,
    of_key: tl.tensor,
    of_value: tl.tensor,
    scale: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    width: tl.constexpr,
    padded: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Each head of queries has gradients of its own, though several share their keys."""
    own, head, known = tl.program_id(0), tl.program_id(1), keys - queries
    nodes = own * block + tl.arange(0, block)
    there, held = _tile(nodes, keys, head // group, heads // group, width, padded)
    k, v = tl.load(key + there, held, 0.0), tl.load(value + there, held, 0.0)
    ends = tl.load(last_descendant + nodes, nodes < keys, -1)
    of_k, of_v = tl.zeros([block, padded], tl.float32), tl.zeros([block, padded], tl.float32)
    for first in range(tl.maximum(own * block - known, 0), tl.max(ends) + 1 - known, block):
        rows = first + tl.arange(0, block)
        here, real = _tile(rows, queries, head, heads, width, padded)
        q, of_o = tl.load(query + here, real, 0.0), tl.load(of_output + here, real, 0.0)
        log_total = tl.load(log_totals + head * queries + rows, rows < queries, 0.0)
        mean = tl.load(means + head * queries + rows, rows < queries, 0.0)
        weights = tl.exp(_scores(q, k, scale, known + rows, nodes, ends) - log_total[:, None])
        of_scores = weights * (tl.dot(of_o, tl.trans(v)) - mean[:, None])
        of_v = tl.dot(tl.trans(weights.to(v.dtype)), of_o, of_v)
        of_k = tl.dot(tl.trans(of_scores.to(k.dtype)), q, of_k)
    by_head, held = _tile(nodes, keys, head, heads, width, padded)
    tl.store(of_key + by_head, of_k * scale, held)
    tl.store(of_value + by_head, of_v, held)


@triton.jit
def _tile(
    rows: tl.tensor,
    count: tl.tensor,
    head: tl.tensor,
    heads: tl.tensor,
    width: tl.constexpr,
    padded: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The places of one head's rows in a tensor of (count, heads, width), and which exist."""
    columns = tl.arange(0, padded)[None, :]
    places = (rows[:, None].to(tl.int64) * heads + head) * width + columns
    return places, (rows[:, None] < count) & (columns < width)


@triton.jit
def _scores(
    q: tl.tensor,
    k: tl.tensor,
    scale: tl.tensor,
    asking: tl.tensor,
    nodes: tl.tensor,
    ends: tl.tensor,
) -> tl.tensor:
    sees = (nodes[None, :] <= asking[:, None]) & (asking[:, None] <= ends[None, :])
    return tl.where(sees, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
