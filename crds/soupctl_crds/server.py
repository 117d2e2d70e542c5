"""kind: Server"""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.endpoints import Variable
from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Place,
    Schema,
    Selection,
    Tier,
    content,
    policy,
    reference,
)
from soupctl_crds.gate import File
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.release import USUAL_QUANTIZATION, Quantization

SPECIAL_IN_PRESETS = re.compile(r'[,;#"\\\x00-\x1f\x7f]|^\s|\s$')


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^/@?#\s]+(/[^?#\s]*)?", text):
        remedy = "write `http://HOST:PORT`, with no password or query; a key goes in `apiKeyEnv`"
        raise FieldError("this is not a server's address", remedy)
    return text.rstrip("/").removesuffix("/v1")


class Canary(Schema):
    channel: Name = reference("channel", "Its version is loaded too, where that is another.")
    percent: int = content("The share of requests that `routes` sends to it.", ge=0, le=100)
    monitor: Name | None = reference(
        "monitor", "Takes the share to zero on `worse`.", None, tier=Tier.POLICY
    )


class Routes(Schema):
    type: Literal["litellm", "inferenceModelRewrite"] = content("The gateway that reads them.")
    path: File = content("A YAML file in the workspace, which is committed with the lockfile.")
    pool: Name | None = content(
        "For `inferenceModelRewrite`: the InferencePool. Omitted: the Server's name.", None
    )

    @model_validator(mode="after")
    def _has_a_pool(self) -> Self:
        if self.pool and self.type == "litellm":
            raise FieldError("`litellm` has no pools", "remove it", "pool")
        if PurePosixPath(self.path).is_absolute() or {"..", "manifests"} & {
            *PurePosixPath(self.path).parts
        }:
            raise FieldError(
                "routes go in the workspace, outside manifests/", "write `routes.yaml`", "path"
            )
        return self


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
    api_key_env: Variable | None = policy(
        "The environment variable that holds the servers' API key.", None
    )
    base: Place | None = content(
        "For `llamacpp`: a GGUF file of your own, as the servers name it. Omitted: soupctl writes "
        "each version's base into `dir`.",
        None,
    )
    quantization: Quantization | None = content(
        "Of the bases that soupctl writes. Omitted: `q8_0`.", None
    )
    gates: OneOrMore[Name] = reference(
        "gate",
        "Those of a new version's gates that the server's own answers must pass before it is used.",
        (),
        tier=Tier.POLICY,
    )
    canary: Canary | None = content("A second version, for a share of the requests.", None)
    routes: Routes | None = content("Weights for your gateway, which splits the traffic.", None)
    suspend: bool = policy("Hands off: nothing is loaded, unloaded or probed.", False)

    @property
    def writes_bases_as(self) -> Quantization | None:
        is_ours = self.type == "llamacpp" and not self.base
        return (self.quantization or USUAL_QUANTIZATION) if is_ours else None

    @property
    def base_setting(self) -> str | None:
        """Return what the manifest says of the servers' base: a file, or a quantization."""
        return self.base or self.writes_bases_as

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type != "llamacpp" and self.base:
            raise FieldError(f"`{self.type}` has loaded its base already", "remove `base`", "base")
        if self.quantization and not self.writes_bases_as:
            message = "soupctl writes no base for this server"
            raise FieldError(message, "remove `quantization`", "quantization")
        paths = {"base": self.base, "dir": self.dir, "mountPath": self.mount_path}
        for key, path in paths.items() if self.type == "llamacpp" else ():
            if path and (found := SPECIAL_IN_PRESETS.search(path)):
                message = f"llama.cpp's presets cannot hold a path with {found[0]!r}"
                raise FieldError(message, "rename it", key)
        if self.canary and not self.routes:
            raise FieldError(
                "without `routes`, a canary gets no requests", "add `routes`", "canary"
            )
        if self.canary and self.canary.channel == self.channel:
            raise FieldError(
                "this is the channel that is served", "name another", "canary", "channel"
            )
        if len(set(self.urls)) < len(self.urls):
            raise FieldError("a replica is listed twice", "list each once", "urls")
        return self
