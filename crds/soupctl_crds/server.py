"""kind: Server"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Place,
    Selection,
    content,
    policy,
    reference,
)
from soupctl_crds.manifest import ResourceSpec

SPECIAL_IN_PRESETS = re.compile(r'[,;#"\\\x00-\x1f\x7f]|^\s|\s$')


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", text):
        remedy = "write `http://HOST:PORT`, with no password or query; a key goes in `apiKeyEnv`"
        raise FieldError("this is not a server's address", remedy)
    return text.rstrip("/").removesuffix("/v1")


class ServerSpec(ResourceSpec):
    """Model servers that answer with what a channel holds, and are probed for proof of it."""

    kind = "Server"

    channel: Name = reference("channel", "It serves the versions that this holds.")
    releases: Selection | None = reference(
        "release", "Which of the channel's, by name or by labels. Omitted: all.", None
    )
    type: Literal["llamacpp", "vllm", "sglang"] = content(
        "`llamacpp` takes releases in the format `gguf`, and the others take `peft`."
    )
    urls: OneOrMore[Annotated[str, AfterValidator(_url)]] = content(
        "Each replica's own address, not that of a load balancer.", min_length=1
    )
    dir: Place = content("A folder that soupctl writes and the servers read.")
    mount_path: str | None = content(
        "The servers' name for `dir`, if that differs.", None, pattern="^/"
    )
    api_key_env: str | None = policy(
        "The environment variable that holds the servers' API key.", None, pattern=r"^[A-Za-z_]\w*$"
    )
    base: Place | None = content(
        "For `llamacpp`: the base model's GGUF file, as the servers name it.", None
    )
    suspend: bool = policy("Hands off: nothing is loaded, unloaded or probed.", False)

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type != "llamacpp" and self.base:
            raise FieldError(f"`{self.type}` has loaded its base already", "remove `base`", "base")
        if self.type == "llamacpp" and not self.base:
            raise FieldError("`llamacpp` needs a `base`", "name its GGUF file", "type")
        paths = {"base": self.base, "dir": self.dir, "mountPath": self.mount_path}
        for key, path in paths.items() if self.base else ():
            if path and (found := SPECIAL_IN_PRESETS.search(path)):
                message = f"llama.cpp's presets cannot hold a path with {found[0]!r}"
                raise FieldError(message, "rename it", key)
        if len(set(self.urls)) < len(self.urls):
            raise FieldError("a replica is listed twice", "list each once", "urls")
        return self
