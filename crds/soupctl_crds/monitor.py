"""kind: Monitor"""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.fields import FieldError, Name, OneOrMore, Place, Schema, Tier, policy, reference
from soupctl_crds.gate import File, Pattern, workspace_file
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.places import downloadable


class Valid(Schema):
    """What a well-formed output is. One of the two."""

    pattern: Pattern | None = policy("A regular expression that is found in it.", None)
    schema_file: File | None = policy("A JSON Schema that it satisfies.", None)

    @model_validator(mode="after")
    def _just_one(self) -> Self:
        if (self.pattern is None) == (self.schema_file is None):
            raise FieldError("`valid` needs `pattern` or `schemaFile`", "give just one")
        return self


class Compare(Schema):
    baseline: Name = reference("channel", "Its version is the one to beat.", tier=Tier.POLICY)
    candidate: Name = reference("channel", "Its version is on trial.", tier=Tier.POLICY)
    score: str = policy(
        "Where a row has its score from 0 to 1, as in `metadata.feedback`.", min_length=1
    )
    margin: float = policy("How much lower a mean score is still no worse.", 0.02, ge=0, lt=1)

    @model_validator(mode="after")
    def _two_channels(self) -> Self:
        if self.baseline == self.candidate:
            raise FieldError(
                "a channel cannot be compared with itself", "name another", "candidate"
            )
        return self


def _log(source: str) -> str:
    return downloadable(source) if "://" in source else workspace_file(source)


class MonitorSpec(ResourceSpec):
    """Production outputs, which `drift` compares with a reference. It never stops `apply`."""

    kind = "Monitor"

    release: Name | None = reference(
        "release",
        "What is being served. Omitted beside `compare`: each release of both channels.",
        None,
        tier=Tier.POLICY,
    )
    source: OneOrMore[Annotated[Place, AfterValidator(_log)]] = policy(
        "Files, globs, keys or URLs: JSON Lines, or logs of OpenTelemetry, Langfuse, "
        "LiteLLM or OpenAI.",
        min_length=1,
    )
    compare: Compare | None = policy("Judges a canary, in the place of the signals of drift.", None)
    field: str | None = policy(
        "Where a row has its output, as in `reply.text`. Only for a layout that is not recognised.",
        None,
        min_length=1,
    )
    model: str | None = policy(
        "Counts only outputs logged under this model name. Omitted: all.", None, min_length=1
    )
    dataset: Name | None = reference(
        "dataset",
        "Its answers are the reference. Omitted: the outputs recorded at the release's gate.",
        None,
        tier=Tier.POLICY,
    )
    window: int = policy("How many of the latest outputs are compared.", 500, ge=10, le=10_000)
    min_rows: int = policy(
        "With fewer in the window or the reference, it is not checked.", 50, ge=10, le=5_000
    )
    max_age_hours: float | None = policy(
        "Leaves out older outputs, so that a log that has stopped is not checked.", None, gt=0
    )
    valid: Valid | None = policy("What a well-formed output is. Omitted: any JSON.", None)
    false_alarm_rate: float = policy(
        "How often a window like the reference may raise an alarm, over all signals.",
        0.01,
        ge=0.001,
        le=0.5,
    )

    @model_validator(mode="after")
    def _can_be_checked(self) -> Self:
        if not (self.release or self.compare):
            raise FieldError("this monitor watches nothing", "give a `release`")
        beside = {"release", "source", "compare", "lifecycle"}
        for name, field in type(self).model_fields.items() if self.compare else ():
            if name not in beside and name in self.model_fields_set:
                key = field.alias or name
                raise FieldError(f"`{key}` has no effect beside `compare`", "remove it", key)
        if self.window < self.min_rows:
            message = f"`window` is below `minRows` ({self.min_rows}), so nothing would be checked"
            raise FieldError(message, "raise it, or lower `minRows`", "window")
        return self
