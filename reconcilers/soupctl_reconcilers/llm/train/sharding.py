"""The base's layers divided among the processes, by torch's FSDP2.

A pass gathers each layer from all of them, so all must make the same passes. Their numbers of packs
and of sampled tokens differ, though. So before each pass they vote, and one that has no such pass
to make goes through the motions on two tokens.
"""

from dataclasses import replace
from enum import IntEnum
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from transformers import PreTrainedModel

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.model.offload import settle
from soupctl_reconcilers.llm.train.distributed import ProcessGroup


def shard(model: PreTrainedModel, group: ProcessGroup) -> ProcessGroup:
    """Takes a base that is offloaded, so that no process ever holds it whole.

    The adapter stays whole in each. From now on the processes must talk through the group returned.
    """
    machine.return_freed_memory()
    peers: Any = group.devices or dist.group.WORLD
    mesh = DeviceMesh.from_group(peers, machine.device())
    decoder = model.get_decoder()
    whole = {
        weight
        for weight in decoder.parameters()
        if weight.requires_grad or weight.dim() < 2 or weight.dtype != model.dtype
    }
    for layer in settle(model, decoder):
        whole |= {weight for weight in layer.parameters() if weight.dtype != model.dtype}
        fully_shard(layer, mesh=mesh, reshard_after_forward=True, ignored_params=whole)
    fully_shard(decoder, mesh=mesh, ignored_params=set(decoder.parameters()))
    return replace(group, before_talking=_Lockstep(decoder, group).rest)


class _Pass(IntEnum):
    """The highest that any process wants goes first."""

    NONE = 0
    WITH_GRADIENT = 1
    WITHOUT_GRADIENT = 2


class _Lockstep:
    def __init__(self, decoder: nn.Module, group: ProcessGroup) -> None:
        self._decoder, self._group, self._is_idling = decoder, group, False
        self._trained = [weight for weight in decoder.parameters() if weight.requires_grad]
        decoder.register_forward_pre_hook(self._before_pass, prepend=True)

    def rest(self) -> None:
        """Joins in the others' passes until they have none left."""
        self._wait_for(_Pass.NONE)

    def _before_pass(self, *_: object) -> None:
        if not self._is_idling:
            learning = torch.is_grad_enabled()
            self._wait_for(_Pass.WITH_GRADIENT if learning else _Pass.WITHOUT_GRADIENT)

    def _wait_for(self, wanted: _Pass) -> None:
        while (chosen := self._group.highest(wanted)) != wanted:
            self._is_idling = True
            self._idle(learning=chosen == _Pass.WITH_GRADIENT)
            self._is_idling = False

    def _idle(self, *, learning: bool) -> None:
        """It leaves no trace in the gradients, which even zeros would if they met an infinity."""
        kept = [(weight, weight.grad) for weight in self._trained]
        for weight in self._trained:
            weight.grad = None
        ids = torch.zeros(1, 2, dtype=torch.long, device=machine.device())
        with machine.same_random_state(), torch.set_grad_enabled(learning):
            states = self._decoder(input_ids=ids, use_cache=False)[0]
            if learning:
                states.sum().backward()
        for weight, gradient in kept:
            weight.grad = gradient
