"""kind: Channel"""

from typing import Self

from pydantic import model_validator

from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Schema,
    Selection,
    Tier,
    policy,
    reference,
)
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.release import Version


class After(Schema):
    channel: Name = reference("channel", "It must have held a version first.", tier=Tier.POLICY)
    hours: float | None = policy(
        "How long the version must have stayed there without a break.", None, gt=0, le=24 * 366
    )
    monitor: Name | None = reference(
        "monitor", "Its `compare` must find the version no worse.", None, tier=Tier.POLICY
    )


class Require(Schema):
    gates: OneOrMore[Name] = policy("Gates that a version attests to have passed.", ())
    approvals: int | None = policy(
        "How many people, besides its author, approved the merged pull request that made the move.",
        None,
        ge=1,
        le=100,
    )

    @model_validator(mode="after")
    def _is_something(self) -> Self:
        if not (self.gates or self.approvals):
            raise FieldError("this requires nothing", "give `gates` or `approvals`")
        return self


class ChannelSpec(ResourceSpec):
    """A signed pointer to one version of each of its releases, such as `staging` or `prod`."""

    kind = "Channel"

    follow: Selection | None = reference(
        "release",
        "Releases, by name or by labels. It holds each at the version in its manifest.",
        None,
    )
    versions: dict[Name, Version] | None = reference(
        "release",
        "For each release, any version that was published. This overrides `follow` by labels.",
        None,
        keys=True,
    )
    after: After | None = policy(
        "Let in only what another channel has held. A return to a version never waits.", None
    )
    require: Require | None = policy("What a version needs to come in. A return needs none.", None)

    @model_validator(mode="after")
    def _names_each_release_once(self) -> Self:
        if self.follow is None and self.versions is None and self.after is None:
            raise FieldError("this channel holds nothing", "give `follow` or `versions`")
        followed = self.follow if isinstance(self.follow, tuple) else ()
        if both := sorted(set(followed).intersection(self.versions or ())):
            message = f"`{both[0]}` is under `follow` too"
            raise FieldError(message, "remove one of the two", "versions", both[0])
        return self
