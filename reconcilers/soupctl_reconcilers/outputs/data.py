"""What the outputs of all kinds share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from soupctl_crds.refusals import Refusal

if TYPE_CHECKING:
    from soupctl_reconcilers.outputs.gate import CheckResult


class Data(BaseModel):
    """Stored JSON. A field added later needs a default, so that what is stored still opens."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, frozen=True, defer_build=True
    )

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Outputs(Data):
    def artifacts(self) -> dict[str, str]:
        """The blobs that must be in the store, by a name fit for messages."""
        return {}

    def records(self) -> dict[str, str | None]:
        """The store's records that it rests on, each with its key there, if that is known."""
        return {}

    def objection(self) -> Refusal | None:
        """Why nothing may be built on this result, as for a gate that failed."""
        return None

    def results(self) -> "Sequence[CheckResult]":
        """Return the checks that it has a verdict on."""
        return ()

    def brief(self) -> str:
        """A few words for `status`."""
        return ""

    def public(self) -> Self:
        """Without paths of this machine, since a build's inputs are attested in its release."""
        return self


class Content(Outputs):
    """The outputs of a resource that one digest stands for."""

    digest: str
