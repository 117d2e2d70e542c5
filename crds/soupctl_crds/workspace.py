"""kind: Workspace"""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.endpoints import Endpoint
from soupctl_crds.fields import FieldError, Place, Schema, policy, provenance
from soupctl_crds.kubernetes import Kubernetes
from soupctl_crds.manifest import Spec
from soupctl_crds.places import IN_A_BUCKET, is_bucket
from soupctl_crds.release import Sign
from soupctl_crds.skypilot import SkyPilot
from soupctl_crds.slurm import Slurm


def store_location(place: str) -> str:
    if "://" in place and not (is_bucket(place) and re.match(r"\w+://[\w.-]+(/|$)", place)):
        remedy = f"name a folder, or write `BUCKET/PREFIX` after {IN_A_BUCKET}"
        raise FieldError(f"`{place}` cannot hold a store", remedy)
    return place


class Executor(Schema):
    kubernetes: Kubernetes | None = provenance("Run each as a Job.", None)
    slurm: Slurm | None = provenance("Run each as a batch job. `{}` takes every default.", None)
    skypilot: SkyPilot | None = provenance("Run each as a managed job, on a rented machine.", None)

    @property
    def remote(self) -> tuple[str, Schema] | None:
        """The key and the settings of the scheduler that is given."""
        return next(((key, settings) for key, settings in self if settings), None)

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if len(keys := [key for key, settings in self if settings]) > 1:
            raise FieldError(f"`{keys[0]}` is given too", "keep one executor", keys[1])
        return self


class Mlflow(Schema):
    uri: Endpoint = provenance("The tracking server. Credentials come from MLflow's own variables.")
    experiment: str = provenance("It is made if it is missing.", "soupctl", min_length=1)


class Tensorboard(Schema):
    dir: Place = provenance("It gets a folder for each build.")


class Wandb(Schema):
    project: str = provenance("The key and the mode come from wandb's own variables.", min_length=1)


class Tracker(Schema):
    mlflow: Mlflow | None = provenance("Needs the extra `mlflow`.", None)
    tensorboard: Tensorboard | None = provenance("Needs the extra `tensorboard`.", None)
    wandb: Wandb | None = provenance("Needs the extra `wandb`.", None)

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if [self.mlflow, self.tensorboard, self.wandb].count(None) != 2:
            raise FieldError(
                "a tracker is `mlflow`, `tensorboard` or `wandb`", "give each an entry"
            )
        return self


class WorkspaceSpec(Spec):
    """Settings for the whole workspace. There is at most one."""

    kind = "Workspace"

    store: Annotated[Place, AfterValidator(store_location)] = provenance(
        f"A folder, or a prefix in {IN_A_BUCKET}. Without `builders`, all who write to it are "
        "trusted.",
        ".soupctl/store",
    )
    executor: Executor = provenance(
        "Where training and scoring run. Omitted: on the machine that runs `apply`.", Executor
    )
    trackers: tuple[Tracker, ...] = provenance("Where settings, curves and scores are sent.", ())
    builders: tuple[Sign, ...] = policy(
        "Who may train and score. What none of them has signed is neither reused nor sealed.", ()
    )

    @model_validator(mode="after")
    def _workers_reach_the_store(self) -> Self:
        if self.executor.remote and not (self.executor.slurm or is_bucket(self.store)):
            raise FieldError(
                "its workers cannot reach a store that is a folder",
                "set `store: s3://BUCKET/PREFIX`; `soupctl store copy` moves what you have",
                "executor",
            )
        return self
