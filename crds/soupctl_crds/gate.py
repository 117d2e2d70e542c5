"""kind: Gate"""

import re
from math import inf
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.endpoints import Endpoint, Variable
from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Place,
    Schema,
    Tier,
    content,
    declared,
    meaning,
    policy,
    private,
    provenance,
    reference,
)
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.metrics import TRAITS, MetricName, Traits
from soupctl_crds.rival import Rival

Ignorable = Literal["case", "spacing", "punctuation", "articles"]

_MATCHES_ANYTHING = re.compile(r"(\(\?\w+\))?\^?(\.|\[\\s\\S\])\*\??\$?|[$^]")
_THRESHOLDS = ("min", "max", "minGainOverBase", "maxDropFromBase", "maxDropFromRelease")
_OF_A_RIVAL = ("minGainOverRival", "maxDropFromRival")


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        message = f"this is not a regular expression: {error}"
        raise FieldError(message, "write it as Python's `re` reads it, in single quotes") from None
    return text


def workspace_file(place: str) -> str:
    if "://" in place:
        raise FieldError(f"`{place}` is not a file", "name one in the workspace")
    return place


Pattern = Annotated[str, AfterValidator(_pattern)]
File = Annotated[Place, AfterValidator(workspace_file)]


class Judge(Schema):
    """A model that grades answers, behind an OpenAI-compatible API."""

    url: Endpoint = meaning(
        "The API's base, as in `https://HOST/v1`. It is sent the rows, and is never attested."
    )
    model: str = meaning("The model that grades. Attested.", min_length=1)
    prompt: str = private(meaning("What makes an answer good.", min_length=1))
    scale: int = meaning("It grades from 0 to this; scores are divided by it.", 1, ge=1, le=100)
    api_key_env: Variable | None = provenance(
        "The environment variable that holds the key. Omitted: no key is sent.", None
    )
    retries: int = provenance(
        "How often to try again after a broken connection, or a 408, 429, 500, 502 to 504 or 529.",
        4,
        ge=0,
        le=10,
    )


class Check(Schema):
    name: Name = policy("Names the check in reports and attestations.")
    metric: MetricName = meaning("How rows are scored.")
    dataset: Name | None = reference(
        "dataset", "Scores its rows. Omitted: the holdout of the adapter's own dataset.", None
    )
    split: Literal["all", "holdout"] = content("Which rows of that `dataset` are scored.", "all")
    max_rows: int | None = meaning(
        "Scores a sample of this size, chosen by a hash of the prompt, so a larger sample contains "
        "every smaller one.",
        None,
        ge=1,
        le=10**12,
    )
    max_new_tokens: int | None = meaning(
        "Where generation is cut off. Omitted: 8 tokens past the longest expected answer, and at "
        "least 256 for all metrics but `exactMatch`, `classification` and `memorization`.",
        None,
        ge=1,
        le=10**8,
    )

    ignore: OneOrMore[Ignorable] = meaning(
        "For `exactMatch`, `classification` and `contains`. Outer white space and Unicode form "
        "never count. Articles are the English ones. Punctuation includes `_` and `-`, but a "
        "number keeps its sign and the marks between its digits.",
        (),
        unordered=True,
    )
    text: str | None = private(
        meaning(
            "What `contains` looks for. Omitted: each row's expected answer.", None, min_length=1
        )
    )
    pattern: Pattern | None = private(meaning("What `regex` searches each answer for.", None))
    tolerance: float = meaning("How far a `numeric` answer may be from the expected one.", 0, ge=0)
    schema_file: File | None = content("The JSON Schema for `jsonSchema`.", None)
    scorer: File | None = content(
        "For `python`: a file that defines `score(output, expected, row)`, or `FILE:FUNCTION`.",
        None,
    )
    judge: Judge | None = meaning("For `judge`: who grades, and by what.", None)
    choices: OneOrMore[str] = private(
        meaning("For `multipleChoice`: the answers on offer in every row.", (), unordered=True)
    )
    choices_column: str | None = meaning(
        "For `multipleChoice`: a kept column with each row's own list of answers.", None
    )
    words: int = meaning(
        "For `memorization`: how many words in a row count as recited.", 12, ge=1, le=10**6
    )
    task: File | None = content(
        "For `lmEval`: a task of lm-evaluation-harness, by name or YAML file.", None
    )
    measure: str | None = meaning(
        "For `lmEval`: a metric of the task, or `METRIC,FILTER`. Omitted: its first.",
        None,
        min_length=1,
    )
    rival: Rival | None = meaning("Another model that answers the same rows, to compare.", None)

    min: float | None = policy("The lowest score that passes.", None)
    max: float | None = policy("The highest score that passes.", None)
    min_gain_over_base: float | None = policy(
        "How much better the score must be than the base's, and than that of always giving the "
        "commonest training answer. The gain must also be distinguishable from zero.",
        None,
        ge=0,
    )
    max_drop_from_base: float | None = policy(
        "How much worse than the base the score may be.", None, ge=0
    )
    max_drop_from_release: float | None = policy(
        "How much worse the score may be than that of what the adapter's Release last published.",
        None,
        ge=0,
    )
    min_gain_over_rival: float | None = policy(
        "How much better the score must be than the rival's. The gain must also be "
        "distinguishable from zero.",
        None,
        ge=0,
    )
    max_drop_from_rival: float | None = policy(
        "How much worse than the rival the score may be.", None, ge=0
    )
    against: Name | None = reference(
        "channel",
        "With `maxDropFromRelease`: compare with the version that this channel holds instead.",
        None,
        tier=Tier.POLICY,
    )
    slice_by: str | None = policy(
        "A kept column. Each of its values gets a score, which is attested under that value.", None
    )
    worst_slice: float | None = policy(
        "The worst score that any slice, class, field or other figure of the metric may have.",
        None,
    )
    confidence: float | None = policy(
        "Thresholds apply to the unfavourable end of this interval, as in `0.95`.",
        None,
        ge=0.5,
        le=0.9999,
    )
    severity: Literal["block", "warn"] = policy(
        "With `warn`, a failure is reported and attested, and blocks nothing.", "block"
    )
    lower_is_better: bool = policy(
        "For `contains`, `regex`, `python`, `judge` and `lmEval`: which way is better.", False
    )

    @property
    def traits(self) -> Traits:
        return TRAITS[self.metric]

    @property
    def thresholds(self) -> dict[str, float]:
        given = self._given()
        return {
            key: given[key] for key in (*_THRESHOLDS, *_OF_A_RIVAL, "worstSlice") if key in given
        }

    @property
    def direction(self) -> int:
        """1 where a higher score is better, and -1 where a lower one is."""
        return -1 if self.lower_is_better or self.traits.lower_is_better else 1

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and the highest score that its metric can give."""
        return self.traits.range

    @property
    def out_of_range(self) -> list[str]:
        """The thresholds that no score could be. Locks hold such checks, so they still parse."""
        low, high = self.range
        levels = ("min", "max", "worstSlice")
        return [
            name
            for name, bound in self.thresholds.items()
            if not (low <= bound <= high if name in levels else bound <= high - low)
        ]

    def can_block(
        self,
        base: float | None,
        release: float | None,
        rival: float | None = None,
        *,
        is_a_share: bool = False,
    ) -> bool:
        """Return whether some adapter would fail it, given the scores that it is held against.

        None stands for a score that is not compared. `is_a_share` says that rows score 0 to 1.
        """
        if self._is_blind:
            return False
        low, high = (0, 1) if is_a_share else self.range
        worst, way = (low if self.direction > 0 else high), self.direction
        drops = (
            (base, self.max_drop_from_base),
            (release, self.max_drop_from_release),
            (rival, self.max_drop_from_rival),
        )
        return self.severity == "block" and (
            (self.min is not None and self.min > low)
            or (self.max is not None and self.max < high)
            or (self.worst_slice is not None and way * (self.worst_slice - worst) > 0)
            or self.min_gain_over_base is not None
            or self.min_gain_over_rival is not None
            or any(
                round(way * (score - worst), 12) > allowed
                for score, allowed in drops
                if score is not None and allowed is not None
            )
        )

    @property
    def _is_blind(self) -> bool:
        """Whether its settings give every answer a good score."""
        if self.pattern:
            return bool(_MATCHES_ANYTHING.fullmatch(self.pattern)) and self.direction > 0
        return (self.max_new_tokens or inf) < self.traits.fewest_tokens

    @property
    def may_block(self) -> bool:
        """Whether it can block an adapter whose base and baseline have the best score there is."""
        best = self.range[1 if self.direction > 0 else 0]
        return self.can_block(best, best, best)

    @property
    def file(self) -> tuple[str, str] | None:
        """The key that names a workspace file, and its path."""
        if self.scorer:
            return "scorer", re.sub(r":\w+$", "", self.scorer)
        return ("schemaFile", self.schema_file) if self.schema_file else None

    @property
    def function(self) -> str:
        named = re.search(r":(\w+)$", self.scorer or "")
        return named[1] if named else "score"

    @property
    def scores_training_rows(self) -> bool:
        return self.traits.scores_training_rows

    def _given(self) -> dict[str, Any]:
        held = ((field, getattr(self, field.attribute)) for field in declared(Check).values())
        return {field.key: value for field, value in held if value != field.default}

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if not self.thresholds:
            raise FieldError(
                f"check `{self.name}` has no threshold, so it could never fail",
                f"add one of `{'`, `'.join(_THRESHOLDS)}`",
            )
        if self.min is not None and self.max is not None and self.min > self.max:
            raise FieldError("`min` is above `max`, so nothing could pass", "swap them", "min")
        if self.split != "all" and not self.dataset:
            raise FieldError("there is no `dataset` to split", "name one, or remove it", "split")
        if self.against and self.max_drop_from_release is None:
            raise FieldError("nothing is compared", "add `maxDropFromRelease`", "against")
        if not self.rival and (key := next((k for k in _OF_A_RIVAL if k in self.thresholds), None)):
            raise FieldError("there is no rival to compare with", "name one in `rival`", key)
        if self.worst_slice is not None and not (self.slice_by or self.traits.has_figures):
            raise FieldError("there are no slices", "name a column in `sliceBy`", "worstSlice")
        return self

    @model_validator(mode="after")
    def _suits_its_metric(self) -> Self:
        given, metric = self._given(), self.metric
        for key in given:
            takers = [name for name, traits in TRAITS.items() if key in traits.takes]
            if key in self.traits.refuses or (takers and metric not in takers):
                whose = f"; it is for `{'`, `'.join(takers)}`" if takers else ""
                raise FieldError(f"`{key}` has no effect on `{metric}`", f"remove it{whose}", key)
        if (keys := self.traits.needs) and len(given.keys() & keys) != 1:
            message = f"`{metric}` needs `{'` or `'.join(keys)}`"
            raise FieldError(message, "give it" if len(keys) == 1 else "give just one", "metric")
        if self.scores_training_rows and (self.max_new_tokens or self.words) < self.words:
            message = f"an answer is cut off before it could recite {self.words:,} words"
            raise FieldError(message, "raise `maxNewTokens`, or lower `words`", "maxNewTokens")
        if len(self.choices) == 1:
            raise FieldError("one answer is no choice", "list two or more", "choices")
        return self


class GateSpec(ResourceSpec):
    """Checks that an adapter must pass before release. It runs once for each adapter naming it."""

    kind = "Gate"

    checks: tuple[Check, ...] = meaning("All must pass.", unordered=True, min_length=1)

    @property
    def baselines(self) -> set[str | None]:
        """The channels that its checks compare with. None stands for the last release."""
        return {check.against for check in self.checks if check.max_drop_from_release is not None}

    def committed_files(self) -> tuple[str, ...]:
        return tuple(check.file[1] for check in self.checks if check.file)

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [check.name for check in self.checks]
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"two checks are named `{name}`"
                raise FieldError(message, "rename one", "checks", index, "name")
        return self
