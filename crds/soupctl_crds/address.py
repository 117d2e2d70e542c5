"""The address of a resource: `KIND/NAME`, or `KIND/NAME/KEY` where one manifest has several."""

from typing import Any, Self

ROUND = "round-"
"""Begins the key of a trial's round, which is an adapter like the trial itself."""


class Address(str):
    """It is its own text, as the lock, the JSON output and the public functions spell it."""

    __slots__ = ()

    @classmethod
    def of(cls, kind: str, *names: str) -> Self:
        return cls("/".join((kind, *names)))

    @property
    def kind(self) -> str:
        return self.partition("/")[0]

    @property
    def name(self) -> str:
        """Of its manifest: `quality` in `gate/quality/router`."""
        return self.short.partition("/")[0]

    @property
    def key(self) -> str:
        """Which of its manifest's resources it is: `router` in `gate/quality/router`."""
        return self.short.partition("/")[2]

    @property
    def short(self) -> str:
        """Without the kind."""
        return self.partition("/")[2]

    @property
    def manifest(self) -> "Address":
        return Address.of(self.kind, self.name)

    def is_within(self, other: "Address") -> bool:
        """A manifest's address stands for each of its resources."""
        return other in (self, self.manifest)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        from pydantic_core import core_schema  # `--help` has no need of it.

        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())
