"""An Adapter's `output`."""

from typing import Self

from pydantic import model_validator

from soupctl_crds.fields import FieldError, OneOrMore, Schema, policy
from soupctl_crds.gate import File


class Output(Schema):
    schema_file: File | None = policy(
        "A JSON Schema that every answer fits. It is published.", None
    )
    choices: OneOrMore[str] = policy(
        "Every answer is one of these. They are published.", (), max_length=1000
    )

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if bool(self.schema_file) == bool(self.choices):
            raise FieldError("an output has a `schemaFile`, or else `choices`", "give one of them")
        for index in (i for i, text in enumerate(self.choices) if not text or text != text.strip()):
            raise FieldError(
                "this is empty, or has a space at its end", "mend it", "choices", index
            )
        return self
