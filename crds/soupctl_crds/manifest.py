"""What all manifests share."""

from typing import Any, ClassVar, Literal

from soupctl_crds.fields import Name, Schema, cosmetic, policy

API_VERSION = "soupctl.dev/v1"


class Metadata(Schema):
    name: Name = cosmetic("A DNS label, unique within the kind.")
    labels: dict[str, str] = cosmetic("For choosing resources with `-l`.", dict)


class Envelope(Schema):
    """A manifest, apart from its `spec`."""

    api_version: Literal["soupctl.dev/v1"] = cosmetic("The version of the schema.")
    kind: str = cosmetic("What is declared.")
    metadata: Metadata = cosmetic("The name and labels.")


class Lifecycle(Schema):
    prevent_destroy: bool = policy(
        "Refuse any plan that would replace or forget this resource. Kept in the lockfile, so it "
        "still holds once the manifest is deleted.",
        False,
    )


class Spec(Schema):
    """The `spec` of a manifest."""

    kind: ClassVar[str]
    implicit: ClassVar[tuple[str, ...]] = ()
    """Names that exist without a manifest, with the default spec."""

    def written(self) -> dict[str, Any]:
        """As the shortest manifest would have it."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class ResourceSpec(Spec):
    """The `spec` of a kind that is built and recorded in the lock."""

    lifecycle: Lifecycle = policy("Guards against accidents.", Lifecycle)

    def committed_files(self) -> tuple[str, ...]:
        """The paths and globs that it reads from git. A build is dirty if they differ from HEAD."""
        return ()

    def raw_files(self) -> tuple[str, ...]:
        """Those of them that it cleans, whose text must therefore stay out of the store."""
        return ()

    def sent_files(self) -> tuple[str, ...]:
        """The paths and globs that a worker needs in order to build it."""
        return self.committed_files()

    def shared_files(self) -> tuple[str, ...]:
        """Those that a worker needs for any resource that reads this manifest."""
        return ()

    def as_made(self) -> "ResourceSpec":
        """Without what it says of earlier versions, which no new one is made from."""
        return self

    def public(self) -> "ResourceSpec":
        """Without paths of this machine, since a build's spec is attested in its release."""
        return self
