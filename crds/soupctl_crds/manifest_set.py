"""kind: ManifestSet"""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from soupctl_crds.diagnostics import FieldPath
from soupctl_crds.fields import FieldError, meaning
from soupctl_crds.manifest import Spec

MAX_RESOURCES = 10_000


class ManifestSetSpec(Spec):
    """The same manifests for each of several inputs. Its labels are given to each of them."""

    kind = "ManifestSet"

    defaults: dict[str, Any] = meaning("Values for the inputs that do not give their own.", dict)
    inputs: tuple[dict[str, Any], ...] | None = meaning(
        "A mapping of values for each customer, language or the like.", None
    )
    matrix: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = meaning(
        "Lists of values. Every combination of them is made, for each of `inputs`.", dict
    )
    resources: tuple[dict[str, Any], ...] = meaning(
        "Manifests, in which `${KEY}` stands for a value, `${id}` for a name made of the values, "
        "and `$${` for `${`. They need no `apiVersion`.",
        min_length=1,
    )

    @property
    def combinations(self) -> int:
        return (1 if self.inputs is None else len(self.inputs)) * prod(
            map(len, self.matrix.values())
        )

    def given(self) -> Iterator[tuple[FieldPath, Mapping[str, Any]]]:
        """Each mapping of keys to values, with its place in the spec."""
        yield ("defaults",), self.defaults
        yield from ((("inputs", index), each) for index, each in enumerate(self.inputs or ()))
        yield ("matrix",), self.matrix

    @model_validator(mode="after")
    def _has_values_within_the_limit(self) -> Self:
        if self.inputs is None and not self.matrix:
            raise FieldError("this set has no values to fill in", "give `inputs` or a `matrix`")
        if self.combinations * len(self.resources) > MAX_RESOURCES:
            raise FieldError(
                f"this set would yield more than the limit of {MAX_RESOURCES:,} resources",
                "give it fewer values, or split it",
                "matrix" if self.matrix else "inputs",
            )
        return self

    @model_validator(mode="after")
    def _the_matrix_overrides_nothing(self) -> Self:
        for place, values in self.given():
            if place != ("matrix",) and (both := values.keys() & self.matrix.keys()):
                message = f"`{min(both)}` is in the matrix too"
                raise FieldError(message, "remove one of the two", *place, min(both))
        return self
