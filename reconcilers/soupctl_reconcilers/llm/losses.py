"""The losses of preference training, one for each pair or answer. Tests hold them to trl's."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from soupctl_crds.training import Train

_DISCOPOP_TAU = 0.05


class Side(NamedTuple):
    """The chosen answers of some pairs, or the rejected."""

    likelihood: Tensor
    """Summed log-probabilities, less the reference's if the method has one."""
    tokens: Tensor

    @property
    def per_token(self) -> Tensor:
        return self.likelihood / self.tokens


def dpo(chosen: Side, rejected: Side, spec: Train) -> Tensor:
    beta, noise = spec.beta, spec.label_smoothing
    better, worse = beta * chosen.likelihood, beta * rejected.likelihood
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
            loss = (believed.exp() * (believed - margin.new_tensor([1 - noise, noise]).log())).sum(
                -1
            )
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


def odds_ratio(chosen: Side, rejected: Side) -> Tensor:
    return -logsigmoid(_log_odds(chosen.per_token) - _log_odds(rejected.per_token))


def kto(likelihood: Tensor, desirable: Tensor, divergence: float, spec: Train) -> Tensor:
    gain = spec.beta * (likelihood - divergence)
    return torch.where(
        desirable,
        spec.desirable_weight * (-gain).sigmoid(),
        spec.undesirable_weight * gain.sigmoid(),
    )


def grpo(policy: Tensor, reference: Tensor | None, advantages: Tensor, beta: float) -> Tensor:
    """For each token. Its value is the penalty alone, since the answers are the policy's own."""
    ratio = (policy - policy.detach()).exp()
    loss = advantages * (1 - ratio)
    if reference is None:
        return loss
    gap = reference - policy
    return loss + beta * ratio * (gap.expm1() - gap)


def _log_odds(log_probability: Tensor) -> Tensor:
    # An answer that is certain, as far as fp32 can tell, would have infinite odds.
    bounded = log_probability.clamp(max=-1e-7)
    return bounded - (-bounded.expm1()).log()
