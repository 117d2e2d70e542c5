"""How a manifest names an API, its key, and a model that is asked for answers."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.fields import FieldError, Name, Schema, meaning, private, provenance, reference


def _endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise FieldError(
            "this is not the base URL of an API",
            "write it like `https://HOST/v1`, with no key in it: `apiKeyEnv` names that",
        )
    return url.rstrip("/").removesuffix("/chat/completions")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise FieldError(
            "this is not the name of an environment variable",
            "write one such as `JUDGE_API_KEY`, and never the key itself",
        )
    return name


Endpoint = Annotated[str, AfterValidator(_endpoint)]
Variable = Annotated[str, AfterValidator(_variable)]


class ModelRef(Schema):
    """A Model, an Adapter on its base, or a model behind an API."""

    model: str | None = meaning(
        "A Model, or with `url` the name that the endpoint goes by.", None, min_length=1
    )
    adapter: Name | None = reference("adapter", "An Adapter, on its base.", None)
    url: Endpoint | None = private(meaning("An OpenAI-compatible API, up to `/v1`.", None))
    api_key_env: Variable | None = private(
        provenance("The environment variable with its key.", None)
    )

    @property
    def name(self) -> str:
        return str(self.adapter or self.model)

    def require_url_for(self, key: str, value: object) -> None:
        if value and not self.url:
            raise FieldError(f"only a {self.role} with a `url` has a `{key}`", "remove it", key)

    @property
    def role(self) -> str:
        return type(self).__name__.lower()

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if (self.model is None) == (self.adapter is None) or (self.url and self.adapter):
            message = f"a {self.role} is a `model`, an `adapter`, or a `url` with a `model`"
            raise FieldError(message, "give one")
        self.require_url_for("apiKeyEnv", self.api_key_env)
        return self
