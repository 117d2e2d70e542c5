"""How a Dataset is made by a teacher."""

from typing import Self

from pydantic import model_validator

from soupctl_crds.address import Address
from soupctl_crds.endpoints import ModelRef
from soupctl_crds.fields import (
    Name,
    Schema,
    meaning,
    policy,
    private,
    reference,
)
from soupctl_crds.training import Rewards


class Teacher(ModelRef):
    license: str | None = policy(
        "The terms on which the endpoint's answers may be used.", None, min_length=1
    )

    @model_validator(mode="after")
    def _has_terms(self) -> Self:
        self.require_url_for("license", self.license)
        return self


class Generate(Schema):
    prompts: Name = reference(
        "dataset", "Each row is asked once, without any last answer of its own."
    )
    teacher: Teacher = meaning("Who answers, greedily.")
    system: str | None = private(
        meaning("A system prompt that only the teacher sees.", None, min_length=1)
    )
    max_new_tokens: int = meaning(
        "An answer that is cut off here is dropped.", 256, ge=1, le=1 << 17
    )
    accept: Rewards = meaning("As `train.rewards`. An answer that scores 0 or less is dropped.", ())

    @property
    def inputs(self) -> dict[str, Address]:
        teacher, inputs = self.teacher, {"prompts": Address.of("dataset", self.prompts)}
        if teacher.adapter:
            return inputs | {"adapter": Address.of("adapter", teacher.adapter)}
        return (
            inputs if teacher.url else inputs | {"model": Address.of("model", str(teacher.model))}
        )
