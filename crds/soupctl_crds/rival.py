"""What a check compares the adapter with, besides its base and its last release."""

from typing import Self

from pydantic import model_validator

from soupctl_crds.endpoints import ModelRef
from soupctl_crds.fields import Schema, meaning, policy, private


class Reflector(ModelRef):
    pass


class Optimize(Schema):
    budget: int = meaning(
        "The most requests that the search makes, including the reflector's but not a judge's. "
        "Prompts are ranked on a sixth as many rows, up to 100.",
        300,
        ge=30,
        le=10**6,
    )
    reflector: Reflector | None = meaning(
        "Who reads the mistakes and writes new prompts. Omitted: the rival itself.", None
    )


class Prices(Schema):
    input: float = policy("For a million tokens of prompts.", ge=0)
    output: float = policy("For a million tokens of answers, reasoning included.", ge=0)


class Rival(ModelRef):
    """Another model that answers the same rows, once."""

    system: str | None = private(
        meaning("Its own system prompt, in place of the rows'.", None, min_length=1)
    )
    examples: int = meaning(
        "How many training rows it is shown as earlier turns. Each answer gets one before any gets "
        "a second, so four show each of four labels.",
        0,
        ge=0,
        le=1000,
    )
    optimize: Optimize | None = meaning(
        "Search for its best system prompt, on training rows. Needs the extra `optimize`.", None
    )
    prices: Prices | None = policy(
        "With `url`: gives its cost for a thousand requests, with no discount for cached prompts.",
        None,
    )

    @property
    def reflector(self) -> Reflector | None:
        return self.optimize.reflector if self.optimize else None

    @property
    def models(self) -> list[ModelRef]:
        """Return itself, and its reflector if that is another."""
        return [self, *filter(None, [self.reflector])]

    @model_validator(mode="after")
    def _is_paid_for(self) -> Self:
        self.require_url_for("prices", self.prices)
        return self
