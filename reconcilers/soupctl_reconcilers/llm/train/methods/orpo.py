"""Odds ratio preference optimization: the chosen answers' loss, and a penalty with no reference."""

from collections.abc import Iterator, Sequence

from torch import Tensor
from torch.nn.functional import logsigmoid

from soupctl_reconcilers.llm.data.sequence import Example, trained_tokens
from soupctl_reconcilers.llm.train.methods.preference import Preference


class ORPO(Preference):
    def losses(self, batch: Sequence[Example]) -> Iterator[Tensor]:
        labels = sum(trained_tokens(example.chosen) for example in batch)
        for micro, completions in self.completions(batch):
            nll, router_loss = self.policy_nll(micro)
            chosen, rejected = completions.sides(-nll)
            odds_ratio = -logsigmoid(_log_odds(chosen.per_token) - _log_odds(rejected.per_token))
            preference = self.spec.beta * odds_ratio + router_loss
            yield preference.sum() / len(batch) - chosen.logps.sum() / labels


def _log_odds(log_probability: Tensor) -> Tensor:
    # An answer that is certain, as far as fp32 can tell, would have infinite odds.
    bounded = log_probability.clamp(max=-1e-7)
    return bounded - (-bounded.expm1()).log()
