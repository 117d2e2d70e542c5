"""kind: Workspace"""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.fields import FieldError, Place, Schema, policy, provenance
from soupctl_crds.kubernetes import Kubernetes
from soupctl_crds.manifest import Spec
from soupctl_crds.release import Sign


def store_location(place: str) -> str:
    if "://" in place and not re.match(r"s3://[^/]", place):
        raise FieldError(f"`{place}` cannot hold a store", "name a folder or `s3://BUCKET/PREFIX`")
    return place


class Executor(Schema):
    kubernetes: Kubernetes | None = provenance("Run each as a Job.", None)


class WorkspaceSpec(Spec):
    """Settings for the whole workspace. There is at most one."""

    kind = "Workspace"

    store: Annotated[Place, AfterValidator(store_location)] = provenance(
        "A folder, or `s3://BUCKET/PREFIX`. Without `builders`, all who write to it are trusted.",
        ".soupctl/store",
    )
    executor: Executor = provenance(
        "Where training and scoring run. Omitted: on the machine that runs `apply`.", Executor
    )
    builders: tuple[Sign, ...] = policy(
        "Who may train and score. What none of them has signed is neither reused nor sealed.", ()
    )

    @model_validator(mode="after")
    def _workers_reach_the_store(self) -> Self:
        if self.executor.kubernetes and not self.store.startswith("s3://"):
            raise FieldError(
                "a Job cannot reach a store that is a folder",
                "set `store: s3://BUCKET/PREFIX`; `soupctl store copy` moves what you have",
                "executor",
            )
        return self
