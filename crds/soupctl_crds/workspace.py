"""kind: Workspace"""

import re
from typing import Annotated

from pydantic import AfterValidator

from soupctl_crds.fields import FieldError, Place, provenance
from soupctl_crds.manifest import Spec


def store_location(place: str) -> str:
    if "://" in place and not re.match(r"s3://[^/]", place):
        raise FieldError(f"`{place}` cannot hold a store", "name a folder or `s3://BUCKET/PREFIX`")
    return place


class WorkspaceSpec(Spec):
    """Settings for the whole workspace. There is at most one."""

    kind = "Workspace"

    store: Annotated[Place, AfterValidator(store_location)] = provenance(
        "A folder, or `s3://BUCKET/PREFIX`. Whoever can write to it is trusted as a builder.",
        ".soupctl/store",
    )
