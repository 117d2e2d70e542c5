"""How rows are scored. Importing this loads neither torch nor numpy."""

from soupctl_crds.gate import Check, MetricName
from soupctl_reconcilers.gate.metrics import (
    harness,
    judge,
    likelihood,
    matching,
    probes,
    scorer,
    tools,
)
from soupctl_reconcilers.gate.metrics.generated import generated, marked
from soupctl_reconcilers.gate.metrics.likelihood import by_likelihood
from soupctl_reconcilers.gate.metrics.metric import Metric
from soupctl_reconcilers.gate.statistics import Scale


def _loss(scale: Scale, *, above_base: bool = False) -> Metric:
    return by_likelihood(
        likelihood.as_written,
        likelihood.mean_loss,
        lower_is_better=True,
        scale=scale,
        above_base=above_base,
    )


METRICS: dict[MetricName, Metric] = {
    "exactMatch": marked(matching.exact_match, reads="reply", room=0),
    "contains": marked(matching.contains),
    "regex": marked(matching.regex, reads="content"),
    "numeric": marked(matching.numeric),
    "tokenF1": marked(matching.token_f1),
    "jsonValid": marked(matching.json_valid, reads="reply"),
    "jsonSchema": marked(matching.json_schema, reads="reply"),
    "toolCall": Metric(tools.admit, tools.score),
    "python": generated(scorer.grader, scale=Scale.ANY),
    "judge": generated(judge.grader, rehearse=judge.rehearse),
    "multipleChoice": by_likelihood(likelihood.each_choice, likelihood.likeliest_choice),
    "loss": _loss(Scale.POSITIVE),
    "perplexity": _loss(Scale.EXPONENTIAL),
    "preferenceAccuracy": by_likelihood(likelihood.both_sides, likelihood.prefers_chosen),
    "forgetting": _loss(Scale.ANY, above_base=True),
    "overRefusal": marked(probes.over_refusal, lower_is_better=True),
    "underRefusal": marked(probes.under_refusal, lower_is_better=True),
    "modeCollapse": generated(probes.mode_collapse, lower_is_better=True),
    "repetition": marked(probes.repetition, lower_is_better=True),
    "memorization": marked(probes.memorization, room=0, lower_is_better=True),
    "lmEval": Metric(harness.admit, harness.score, scale=Scale.ANY),
    "stopRate": generated(probes.stop_rate),
}


def direction(check: Check) -> int:
    """1 where a higher score is better, and -1 where a lower one is."""
    return -1 if check.lower_is_better or METRICS[check.metric].lower_is_better else 1
