"""How an Adapter is made from other adapters: by merging them, or by importing one."""

import re
from typing import Any, Literal, Self

from pydantic import model_validator

from soupctl_crds.address import Address
from soupctl_crds.fields import FieldError, Name, Place, Schema, content, meaning, policy, reference
from soupctl_crds.release import Keyless, Text

_ADDRESS = r"hf://[\w.-]+(/[\w.-]+)?(@[\w.-]+)?|(oci|s3|gs|az)://[^/@\s]+/\S+"
_USED = {
    "linear": (),
    "svd": ("rank",),
    "ties": ("rank", "density"),
    "dare": ("rank", "density", "seed"),
}


class Source(Schema):
    adapter: Name = reference("adapter", "An adapter for the same base model.")
    weight: float = meaning("Multiplies its updates. It may be negative.", 1)


class Merge(Schema):
    strategy: Literal["linear", "ties", "dare", "svd"] = meaning(
        "`linear` is the exact weighted sum. The others approximate, and record by how much.",
        "linear",
    )
    sources: tuple[Source, ...] = meaning("What is merged.", min_length=1)
    rank: int | None = meaning(
        "The rank of the result. `svd` needs it; for `ties` and `dare` it is otherwise the sum of "
        "the sources' ranks.",
        None,
        ge=1,
        le=4096,
    )
    density: float = meaning("The share of entries that `ties` and `dare` keep.", 0.5, gt=0, le=1)
    seed: int = meaning("Seeds which entries `dare` drops.", 0, ge=0, lt=2**32)

    @property
    def method(self) -> str:
        return "merge"

    @property
    def inputs(self) -> dict[str, Address]:
        return {f"source/{i}": Address.of("adapter", s.adapter) for i, s in enumerate(self.sources)}

    def committed_files(self) -> tuple[str, ...]:
        return ()

    def settings(self) -> dict[str, Any]:
        used = self.model_dump(include={"strategy", *_USED[self.strategy]}, exclude_none=True)
        return used | {"weights": [source.weight for source in self.sources]}

    @model_validator(mode="after")
    def _all_of_use(self) -> Self:
        if unused := self.model_fields_set - {"strategy", "sources", *_USED[self.strategy]}:
            raise FieldError(
                f"`{self.strategy}` does not use `{min(unused)}`", "remove it", min(unused)
            )
        if self.strategy == "svd" and self.rank is None:
            raise FieldError("`svd` needs a `rank`", "add one, or use `linear`", "strategy")
        for index, source in enumerate(self.sources):
            if source.weight == 0:
                raise FieldError(
                    "a weight of 0 adds nothing", "remove this source", "sources", index
                )
        return self


class Verify(Schema):
    public_key: Place | None = content("The PEM file of the publisher's public key.", None)
    keyless: Keyless | None = content("The publisher's identity, as Sigstore certifies it.", None)
    policy: Place | None = content("A policy file with `signers`, as `verify` takes it.", None)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if [self.public_key, self.keyless, self.policy].count(None) != 2:
            raise FieldError(
                "`verify` takes a `publicKey`, `keyless` or a `policy`", "give exactly one"
            )
        return self


class DeclaredDataset(Schema):
    name: Text = policy(
        "What its makers call it. If that is the name or the source of a Dataset here, gates "
        "leave out that Dataset's training rows."
    )
    license: Text | None = policy("Omitted: unknown.", None)


class Import(Schema):
    source: Place = content(
        "A peft adapter's folder, `hf://OWNER/NAME`, or any address that `verify` takes."
    )
    revision: str | None = content(
        "A Hub branch, tag or commit; `main` if omitted. Resolved once, and then pinned.",
        None,
        min_length=1,
    )
    verify: Verify | None = content(
        "Who must have signed it. Its attested lineage and licences then count as known.", None
    )
    license: Text | None = policy("Its licence, for an adapter that attests none.", None)
    datasets: tuple[DeclaredDataset, ...] = policy("What its makers say it was trained on.", ())

    @property
    def is_local(self) -> bool:
        return "://" not in self.source

    @property
    def on_the_hub(self) -> tuple[str, str] | None:
        """The repository and the revision."""
        repository, _, revision = self.source.removeprefix("hf://").partition("@")
        is_there = self.source.startswith("hf://")
        return (repository, self.revision or revision or "main") if is_there else None

    @model_validator(mode="after")
    def _one_kind_of_source(self) -> Self:
        if not (self.is_local or re.fullmatch(_ADDRESS, self.source)):
            remedy = "write `hf://OWNER/NAME`, `oci://HOST/PATH/NAME:VERSION` or `s3://BUCKET/PATH`"
            raise FieldError(
                f"`{self.source}` is neither an address nor a folder", remedy, "source"
            )
        if self.revision and (not self.on_the_hub or "@" in self.source):
            problem = "a folder has no revisions" if self.is_local else "`source` says which it is"
            raise FieldError(problem, "remove `revision`", "revision")
        return self

    @property
    def method(self) -> str:
        return "import"

    @property
    def inputs(self) -> dict[str, Address]:
        return {}

    def committed_files(self) -> tuple[str, ...]:
        return ()

    def settings(self) -> dict[str, Any]:
        return {}
