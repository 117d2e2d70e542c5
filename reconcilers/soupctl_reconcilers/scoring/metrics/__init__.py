"""How rows are scored. Importing this loads neither torch nor numpy."""

from soupctl_crds.metrics import MetricName
from soupctl_reconcilers.scoring.metrics import (
    classification,
    harness,
    json_fields,
    judge,
    likelihood,
    matching,
    pairs,
    probes,
    scorer,
    tools,
)
from soupctl_reconcilers.scoring.metrics.generated import generated, marked
from soupctl_reconcilers.scoring.metrics.likelihood import by_likelihood
from soupctl_reconcilers.scoring.metrics.metric import Metric
from soupctl_reconcilers.scoring.statistics import Scale


def _loss(scale: Scale, *, above_base: bool = False) -> Metric:
    return by_likelihood(
        likelihood.as_written, likelihood.mean_loss, scale=scale, above_base=above_base
    )


METRICS: dict[MetricName, Metric] = {
    "exactMatch": marked(matching.exact_match, reads="reply", room=0, compares=True),
    "classification": generated(
        classification.grader,
        room=0,
        compares=True,
        shuffle=classification.accuracy_when_shuffled,
        is_macro_f1=True,
    ),
    "contains": marked(matching.contains, compares=True),
    "regex": marked(matching.regex, reads="content"),
    "numeric": marked(matching.numeric, compares=True, gist=matching.number_of),
    "tokenF1": marked(matching.token_f1, compares=True, shuffle=matching.f1_when_shuffled),
    "jsonValid": marked(matching.json_valid, reads="reply"),
    "jsonSchema": marked(matching.json_schema, reads="reply"),
    "jsonFields": generated(
        json_fields.grader,
        compares=True,
        usual=json_fields.commonest_values,
        gives_partial_credit=True,
    ),
    "toolCall": Metric(
        tools.admit,
        tools.score,
        score_answers=tools.score,
        questions=tools.questions,
        guess=tools.guess,
        gist=tools.gist,
    ),
    "python": generated(
        scorer.grader, compares=True, is_pure=False, scale=Scale.ANY, gives_partial_credit=True
    ),
    "judge": generated(
        judge.grader,
        compares=True,
        is_pure=False,
        is_paid_for=True,
        gives_partial_credit=True,
        preflight=judge.preflight,
    ),
    "multipleChoice": by_likelihood(
        likelihood.each_choice, likelihood.likeliest_choice, guess=likelihood.commonest_choice
    ),
    "loss": _loss(Scale.POSITIVE),
    "perplexity": _loss(Scale.EXPONENTIAL),
    "preferenceAccuracy": by_likelihood(
        likelihood.both_sides,
        likelihood.prefers_chosen,
        guess=likelihood.commoner_side,
        narrow=pairs.paired,
    ),
    "forgetting": _loss(Scale.ANY, above_base=True),
    "overRefusal": marked(probes.over_refusal, requires=probes.require_known_language),
    "underRefusal": marked(probes.under_refusal, requires=probes.require_known_language),
    "modeCollapse": generated(probes.mode_collapse),
    "repetition": marked(probes.repetition),
    "memorization": marked(probes.memorization, room=0, narrow=probes.long_enough_to_recite),
    "lmEval": Metric(harness.admit, harness.score, scale=Scale.ANY),
    "stopRate": generated(probes.stop_rate),
}
