"""kind: Model"""

import re
from typing import Annotated, Any, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator, model_validator

from soupctl_crds.fields import FieldError, OneOrMore, Place, Schema, content, meaning, policy
from soupctl_crds.identity import canonical
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.scalars import FreeForm

_RESERVED = ("messages", "tools", "add_generation_prompt", "trust_remote_code", "local_files_only")


def _is_jinja(text: Any) -> bool:
    return isinstance(text, str) and ("{{" in text or "{%" in text)


def _unless_jinja(value: Any, as_path: ValidatorFunctionWrapHandler) -> Any:
    return value if _is_jinja(value) else as_path(value)


class Located(Schema):
    source: Place = content("`hf://OWNER/NAME`, or a folder with safetensors weights.")
    revision: str | None = content(
        "A Hub branch, tag or commit; `main` if omitted. Resolved once, and then pinned.",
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

    chat_template: Annotated[Place, WrapValidator(_unless_jinja)] | None = content(
        "A Jinja file, or the Jinja itself, to use in place of the model's own chat template.", None
    )
    template_args: dict[str, FreeForm] = meaning(
        "Variables for the chat template, as in `{enable_thinking: false}`. Booleans and numbers "
        "keep their types, unless they are in quotes. A bare `yes`, `no`, `on` or `off` is "
        "refused, and so is a name that the template never reads.",
        dict,
    )
    processor_args: dict[str, FreeForm] = meaning(
        "Settings for the processor of images or audio, as in `{do_image_splitting: false}`.", dict
    )
    stop_tokens: OneOrMore[str] = meaning(
        "Single tokens that end an answer, beside those that the model's config lists.",
        (),
        unordered=True,
    )
    trust_remote_code: bool = meaning(
        "Allow the Python files that come with the model to run. They join its digest.", False
    )
    license: str | None = policy("Read from the model card if omitted.", None, min_length=1)

    @property
    def template_file(self) -> str | None:
        return None if _is_jinja(self.chat_template) else self.chat_template

    def committed_files(self) -> tuple[str, ...]:
        return (self.template_file,) if self.template_file else ()

    @model_validator(mode="after")
    def _plain_variables(self) -> Self:
        given = {"templateArgs": self.template_args, "processorArgs": self.processor_args}
        for key, name, value in ((k, n, v) for k, each in given.items() for n, v in each.items()):
            if name in _RESERVED or not name.isidentifier():
                message = f"`{name}` is not a variable that can be set"
                raise FieldError(message, "remove it", key, name)
            try:
                canonical(value)
            except ValueError:
                message = f"`{name}` holds a number that JSON cannot keep exactly"
                raise FieldError(message, "put it in quotes", key, name) from None
        return self
