"""kind: Release"""

import re
from typing import Annotated

from pydantic import AfterValidator

from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Place,
    Schema,
    content,
    policy,
    reference,
)
from soupctl_crds.manifest import ResourceSpec


def _version(text: str) -> str:
    # What is both a folder name and an OCI tag, and is not the pointer beside the versions.
    if re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,126}\w)?", text, re.ASCII) and text.lower() != "current":
        return text
    raise FieldError(
        f"`{text}` cannot be a version", "use letters, digits, dots and hyphens, as in `1.0.0`"
    )


def _folder(place: str) -> str:
    if "://" in place:
        raise FieldError(f"cannot publish to `{place}`", "name a folder, such as `dist`")
    return place.rstrip("/") or "/"


class Sign(Schema):
    public_key: Place = policy(
        "The PEM file of an ECDSA P-256 public key. A new key signs new versions only."
    )


class ReleaseSpec(ResourceSpec):
    """A signed, attested version of an adapter. It is sealed once and afterwards only copied."""

    kind = "Release"

    adapter: Name = reference("adapter", "What is released. All its gates must pass.")
    version: Annotated[str, AfterValidator(_version)] | None = content(
        "Omitted: 12 hex digits of the adapter's digest.", None
    )
    sign: Sign = policy("Who signs.")
    publish: OneOrMore[Annotated[Place, AfterValidator(_folder)]] = policy(
        "Folders. Each gets `NAME/VERSION/`, and `NAME/current` naming the version in force.",
        ("dist",),
        min_length=1,
    )
    ungated: bool = policy("Required to release an adapter that has no gates.", False)
    require_clean_tree: bool = policy(
        "Seal only a build whose manifests and data were committed when it was made.", False
    )
