"""How a Dataset is made by a teacher."""

from typing import Self

from pydantic import model_validator

from soupctl_crds.address import Address
from soupctl_crds.fields import (
    FieldError,
    Name,
    Schema,
    meaning,
    policy,
    private,
    provenance,
    reference,
)
from soupctl_crds.gate import Endpoint, Variable
from soupctl_crds.training import Rewards


class Teacher(Schema):
    model: str | None = meaning(
        "A Model, or with `url` the name that the endpoint goes by.", None, min_length=1
    )
    adapter: Name | None = reference("adapter", "An Adapter, on its base.", None)
    url: Endpoint | None = private(meaning("An OpenAI-compatible API, up to `/v1`.", None))
    api_key_env: Variable | None = private(
        provenance("The environment variable with its key.", None)
    )
    license: str | None = policy(
        "The terms on which the endpoint's answers may be used.", None, min_length=1
    )

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if (self.model is None) == (self.adapter is None) or (self.url and self.adapter):
            raise FieldError(
                "a teacher is a `model`, an `adapter`, or a `url` with a `model`", "give one"
            )
        for key, value in (("apiKeyEnv", self.api_key_env), ("license", self.license)):
            if value and not self.url:
                raise FieldError(f"only a teacher with a `url` has a `{key}`", "remove it", key)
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
