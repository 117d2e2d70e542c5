"""Greedy decoding of a batch of prompts. Each result ends with its stop token, if it had one."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig, PreTrainedModel

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.packs import forward
from soupctl_reconcilers.llm.sequence import Ids
from soupctl_reconcilers.llm.tree import forest


def takes_a_cache(model: PreTrainedModel) -> bool:
    """Remote code written for an older transformers would swallow the argument unread."""
    return "cache" in inspect.signature(model.forward).parameters


def decode_from_trees(
    model: PreTrainedModel,
    prompts: Sequence[Ids],
    limit: int,
    stops: list[int],
    between_passes: Callable[[], None],
) -> list[list[int]]:
    """Reads the prompts as prefix trees, then decodes together the rows that have not stopped."""
    cache, latest = _read(model, prompts, between_passes)
    positions = torch.tensor([len(prompt) for prompt in prompts], device=model.device)
    outputs: list[list[int]] = [[] for _ in prompts]
    active = list(range(len(prompts)))
    while True:
        for row, token in zip(active, latest.tolist(), strict=True):
            outputs[row].append(token)
        going = [i for i, row in enumerate(active) if outputs[row][-1] not in stops]
        if not going or len(outputs[active[0]]) == limit:
            return outputs
        if len(going) < len(active):
            cache.batch_select_indices(torch.tensor(going, device=model.device))
            active, latest, positions = [active[i] for i in going], latest[going], positions[going]
        between_passes()
        width = cache.get_seq_length()
        logits = model(
            input_ids=latest[:, None],
            position_ids=positions[:, None],
            attention_mask=torch.arange(width, -1, -1, device=model.device) <= positions[:, None],
            cache=cache,
            use_cache=True,
        ).logits
        latest, positions = logits[:, -1].argmax(-1), positions + 1


def decode_padded(
    model: PreTrainedModel,
    prompts: Sequence[Ids],
    limit: int,
    stops: list[int],
    between_passes: Callable[[], None],
) -> list[list[int]]:
    """transformers' own loop, for the models that cannot take a tree."""

    def unchanged(_: Tensor, scores: Tensor) -> Tensor:
        between_passes()
        return scores

    width = max(map(len, prompts))
    ids = np.stack([np.pad(prompt, (width - len(prompt), 0)) for prompt in prompts])
    real = np.arange(width, 0, -1) <= np.array([len(prompt) for prompt in prompts])[:, None]
    # The model's own settings may ask for sampling or penalties, and would fill any gap in ours.
    model.generation_config = GenerationConfig(
        max_new_tokens=limit, do_sample=False, eos_token_id=stops, pad_token_id=stops[0]
    )
    generated = model.generate(
        input_ids=torch.as_tensor(ids, dtype=torch.long, device=model.device),
        attention_mask=torch.as_tensor(real, dtype=torch.long, device=model.device),
        logits_processor=[unchanged],
    )
    return [
        row[: next((i + 1 for i, token in enumerate(row) if token in stops), None)]
        for row in generated[:, width:].tolist()
    ]


def _read(
    model: PreTrainedModel, prompts: Sequence[Ids], between_passes: Callable[[], None]
) -> tuple[DynamicCache, Tensor]:
    """The prompts' keys and values as a left-padded batch, and the first token of each answer."""
    nodes = np.zeros((len(prompts), max(map(len, prompts))), np.int64)
    first = torch.empty(len(prompts), dtype=torch.long, device=model.device)
    caches, offset = [], 0
    for tree in forest(prompts, machine.pack_tokens()):
        between_passes()
        caches.append(DynamicCache())
        inputs = tree.inputs(model.device, model.dtype) | {"cache": caches[-1], "use_cache": True}
        leaves = torch.tensor([path[-1] for path in tree.paths], device=model.device)
        first[tree.members] = forward(model, inputs, leaves).logits[0].argmax(-1)
        for member, path in zip(tree.members, tree.paths, strict=True):
            nodes[member, -len(path) :] = path + offset
        offset += len(tree.ids)

    def by_row(states: list[Tensor]) -> Tensor:
        return torch.cat(states, dim=2)[0][:, nodes].transpose(0, 1)

    batch = DynamicCache()
    for index, layers in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
        keys, values = [layer.keys for layer in layers], [layer.values for layer in layers]
        batch.update(by_row(keys), by_row(values), index)
    return batch, first
