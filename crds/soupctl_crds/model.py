"""kind: Model"""

import re
from typing import Self

from pydantic import model_validator

from soupctl_crds.fields import FieldError, Place, Schema, content, meaning, policy
from soupctl_crds.manifest import ResourceSpec


class Located(Schema):
    source: Place = content("`hf://OWNER/NAME`, or a folder with safetensors weights.")
    revision: str | None = content(
        "A Hub branch, tag or commit; `main` if omitted. Resolved once, then pinned in the lock.",
        None,
        min_length=1,
    )

    @property
    def repository(self) -> str | None:
        return self.source.removeprefix("hf://") if self.source.startswith("hf://") else None

    @model_validator(mode="after")
    def _one_kind_of_source(self) -> Self:
        if "://" in self.source and not re.fullmatch(r"hf://[\w.-]+(/[\w.-]+)?", self.source):
            raise FieldError(
                f"`{self.source}` is neither on the Hub nor a folder",
                "write `hf://OWNER/NAME`, with any branch or commit under `revision`",
                "source",
            )
        if self.revision and not self.repository:
            raise FieldError("a folder has no revisions", "remove `revision`", "revision")
        return self


class ModelSpec(ResourceSpec, Located):
    """A base model, pinned by the digest of its weights, config, tokenizer and chat template."""

    kind = "Model"

    chat_template: Place | None = content(
        "A Jinja file to use in place of the model's own chat template.", None
    )
    trust_remote_code: bool = meaning(
        "Allow the Python files that come with the model to run. They join its digest.", False
    )
    license: str | None = policy("Read from the model card if omitted.", None, min_length=1)

    def committed_files(self) -> tuple[str, ...]:
        return (self.chat_template,) if self.chat_template else ()
