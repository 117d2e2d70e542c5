"""Direct preference optimization. Tests hold each of its losses to trl's."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from soupctl_crds.training import Train
from soupctl_reconcilers.llm.data.sequence import Example
from soupctl_reconcilers.llm.train.methods.preference import Preference, Side

_DISCOPOP_TAU = 0.05


class DPO(Preference):
    has_reference = True

    def losses(self, batch: Sequence[Example]) -> Iterator[Tensor]:
        for micro, completions in self.completions(batch):
            reference = self.reference_nll(micro)
            nll, router_loss = self.policy_nll(micro)
            chosen, rejected = completions.sides(reference - nll)
            yield (_loss(chosen, rejected, self.spec) + router_loss).sum() / len(batch)


def _loss(chosen: Side, rejected: Side, spec: Train) -> Tensor:
    beta, noise = spec.beta, spec.label_smoothing
    better, worse = beta * chosen.logps, beta * rejected.logps
    margin = better - worse
    match spec.loss_type:
        case "sigmoid":
            loss = -logsigmoid(margin)
        case "sigmoid_norm":
            loss = -logsigmoid(beta * (chosen.per_token - rejected.per_token))
        case "hinge":
            loss = torch.relu(1 - margin)
        case "ipo":
            loss = (chosen.per_token - rejected.per_token - 0.5 / beta).square()
        case "robust":
            loss = (noise * logsigmoid(-margin) - (1 - noise) * logsigmoid(margin)) / (
                1 - 2 * noise
            )
        case "exo_pair":
            believed = logsigmoid(torch.stack([margin, -margin], -1))
            loss = (believed.exp() * believed).sum(-1)
            loss -= margin.sigmoid() * math.log(1 - noise) + (-margin).sigmoid() * math.log(noise)
        case "nca_pair":
            loss = -logsigmoid(better) - (logsigmoid(-better) + logsigmoid(-worse)) / 2
        case "bco_pair":
            loss = -logsigmoid(better) - logsigmoid(-worse)
        case "sppo_hard":
            loss = ((better - 0.5).square() + (worse + 0.5).square()) / beta**2
        case "apo_zero":
            loss = torch.sigmoid(-better) + torch.sigmoid(worse)
        case "apo_down":
            loss = torch.sigmoid(better) + torch.sigmoid(-margin)
        case "discopop":
            loss = torch.lerp(
                -logsigmoid(margin), (-margin).exp(), (margin / _DISCOPOP_TAU).sigmoid()
            )
    return loss
