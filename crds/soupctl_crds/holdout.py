"""Which of a Dataset's rows are kept out of training."""

from typing import Annotated, Self

from pydantic import Discriminator, Field, model_validator
from pydantic import Tag as Choice

from soupctl_crds.fields import FieldError, Schema, content, meaning
from soupctl_crds.rows import Condition


class Holdout(Schema):
    share: float | None = meaning(
        "The share of rows to hold out. Unlike a bare number, it keeps near copies together, and "
        "moves rows where it would otherwise land far from the share.",
        None,
        gt=0,
        lt=1,
    )
    group_by: str | None = content(
        "A column, such as a customer's id. Rows with the same value are on the same side. A row "
        "with no value stands alone.",
        None,
        min_length=1,
    )
    stratify_by: str | None = content(
        "A column, such as the label. Each of its values is held out in about that share, and at "
        "least once unless it has a single row or group.",
        None,
        min_length=1,
    )
    where: dict[str, Condition] = content(
        "In place of `share`: holds out the rows that meet these conditions, as in `where`.", dict
    )

    @property
    def columns(self) -> dict[tuple[str, ...], str]:
        """The columns that it reads, by the field that names each."""
        named = {("groupBy",): self.group_by, ("stratifyBy",): self.stratify_by}
        tested = {("where", name): name for name in self.where}
        return {field: name for field, name in (*named.items(), *tested.items()) if name}

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if (self.share is None) != bool(self.where):
            raise FieldError("a holdout has a `share`, or else `where`", "give one of them")
        if self.where and (key := next(iter(self.columns))[0]) != "where":
            raise FieldError(f"`{key}` has no effect beside `where`", "remove it", key)
        if self.group_by and self.group_by == self.stratify_by:
            message = "a value cannot be both on one side and on both"
            raise FieldError(message, "name another column", "stratifyBy")
        return self


ShareOrHoldout = Annotated[
    Annotated[float, Field(ge=0, lt=1), Choice("<share>")] | Annotated[Holdout, Choice("<rule>")],
    Discriminator(lambda value: "<rule>" if isinstance(value, dict | Holdout) else "<share>"),
]
