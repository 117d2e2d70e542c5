"""How an Adapter is made from other adapters: by merging them, or by importing one."""

from typing import Any, Literal, Self

from pydantic import model_validator

from soupctl_crds.address import Address
from soupctl_crds.fields import FieldError, Name, Schema, meaning, reference
from soupctl_crds.model import Located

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


class Import(Located):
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
