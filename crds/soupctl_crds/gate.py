"""kind: Gate"""

from typing import Literal, Self

from pydantic import model_validator

from soupctl_crds.fields import FieldError, Name, Schema, meaning, policy, reference
from soupctl_crds.manifest import ResourceSpec


class Check(Schema):
    name: Name = policy("Names the check in reports and attestations.")
    metric: Literal["exactMatch", "loss"] = meaning(
        "`exactMatch` is the share of greedy answers that equal the expected one, white space "
        "around them aside. `loss` is the mean cross-entropy per answer token."
    )
    dataset: Name | None = reference(
        "dataset", "Scores all its rows. Omitted: the holdout of the adapter's own dataset.", None
    )
    max_rows: int | None = meaning("Scores a stable sample of this size.", None, ge=1, le=10**12)
    max_new_tokens: int | None = meaning(
        "Where generation is cut off. Omitted: a little past the longest expected answer.",
        None,
        ge=1,
        le=10**8,
    )
    min: float | None = policy("The lowest score that passes.", None)
    max: float | None = policy("The highest score that passes.", None)
    min_gain_over_base: float | None = policy(
        "How much better than the base the score must be. For `loss`, lower is better.", None, ge=0
    )
    max_drop_from_base: float | None = policy(
        "How much worse than the base the score may be.", None, ge=0
    )

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> Self:
        if {self.min, self.max, self.min_gain_over_base, self.max_drop_from_base} == {None}:
            raise FieldError(
                f"check `{self.name}` has no threshold, so it could never fail",
                "add `min`, `max`, `minGainOverBase` or `maxDropFromBase`",
            )
        if self.min is not None and self.max is not None and self.min > self.max:
            raise FieldError("`min` is above `max`, so nothing could pass", "swap them", "min")
        if self.metric == "loss" and self.max_new_tokens is not None:
            raise FieldError("`loss` generates nothing", "remove `maxNewTokens`", "maxNewTokens")
        return self


class GateSpec(ResourceSpec):
    """Checks that an adapter must pass before release. It runs once for each adapter naming it."""

    kind = "Gate"

    checks: tuple[Check, ...] = meaning("All must pass.", unordered=True, min_length=1)

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [check.name for check in self.checks]
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"two checks are named `{name}`"
                raise FieldError(message, "rename one", "checks", index, "name")
        return self
