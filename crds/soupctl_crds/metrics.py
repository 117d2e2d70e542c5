"""The metrics, each with the fields of a check that it takes and the scores that it gives."""

from math import inf
from typing import Literal, NamedTuple

MetricName = Literal[
    "exactMatch",
    "classification",
    "contains",
    "regex",
    "numeric",
    "tokenF1",
    "jsonValid",
    "jsonSchema",
    "jsonFields",
    "toolCall",
    "python",
    "judge",
    "multipleChoice",
    "loss",
    "perplexity",
    "preferenceAccuracy",
    "forgetting",
    "overRefusal",
    "underRefusal",
    "modeCollapse",
    "repetition",
    "memorization",
    "stopRate",
    "lmEval",
]


class Traits(NamedTuple):
    takes: tuple[str, ...] = ()
    """Its own fields. Every other metric refuses them, unless it takes them too."""
    needs: tuple[str, ...] = ()
    """The fields of which a check must give exactly one."""
    refuses: tuple[str, ...] = ()
    """The fields, common to all checks, that would have no effect."""
    range: tuple[float, float] = (0, 1)
    lower_is_better: bool = False
    generates: bool = True
    is_like_production: bool = True
    """Its answers are plain ones to ordinary prompts, which a Monitor can compare with."""
    scores_training_rows: bool = False
    runs_user_code: bool = False
    has_figures: bool = False
    """It breaks its score down, so `worstSlice` needs no `sliceBy`."""
    names_fields_of_rows: bool = False
    """Its figures are named after what is in the rows, which may be private."""
    fewest_tokens: int = 0
    """In fewer, no answer could fail it."""


_ANY = (-inf, inf)
_BY_LIKELIHOOD = Traits(
    refuses=("maxNewTokens", "rival"), generates=False, is_like_production=False
)
_LOSS = _BY_LIKELIHOOD._replace(lower_is_better=True)
_CHOICES = ("choices", "choicesColumn")

TRAITS: dict[str, Traits] = {
    "exactMatch": Traits(("ignore",)),
    "classification": Traits(("ignore",), has_figures=True),
    "contains": Traits(("ignore", "text", "lowerIsBetter")),
    "regex": Traits(("pattern", "lowerIsBetter"), needs=("pattern",)),
    "numeric": Traits(("tolerance",)),
    "tokenF1": Traits(),
    "jsonValid": Traits(),
    "jsonSchema": Traits(("schemaFile",), needs=("schemaFile",)),
    "jsonFields": Traits(has_figures=True, names_fields_of_rows=True),
    "toolCall": Traits(has_figures=True, is_like_production=False),
    "python": Traits(
        ("scorer", "lowerIsBetter"),
        ("scorer",),
        range=_ANY,
        runs_user_code=True,
        has_figures=True,
        names_fields_of_rows=True,
    ),
    "judge": Traits(("judge", "lowerIsBetter"), needs=("judge",)),
    "multipleChoice": _BY_LIKELIHOOD._replace(takes=_CHOICES, needs=_CHOICES),
    "loss": _LOSS._replace(range=(0, inf)),
    "perplexity": _LOSS._replace(range=(1, inf)),
    "preferenceAccuracy": _BY_LIKELIHOOD,
    "forgetting": _LOSS._replace(needs=("dataset",), range=_ANY),
    "overRefusal": Traits(lower_is_better=True, fewest_tokens=3),
    "underRefusal": Traits(lower_is_better=True, is_like_production=False),
    "modeCollapse": Traits(lower_is_better=True),
    "repetition": Traits(lower_is_better=True, fewest_tokens=5),
    "memorization": Traits(
        ("words",),
        refuses=("dataset", "rival"),
        lower_is_better=True,
        is_like_production=False,
        scores_training_rows=True,
    ),
    "stopRate": Traits(),
    "lmEval": Traits(
        ("task", "measure", "lowerIsBetter"),
        needs=("task",),
        refuses=("dataset", "maxNewTokens", "sliceBy", "rival"),
        range=_ANY,
        runs_user_code=True,
    ),
}
