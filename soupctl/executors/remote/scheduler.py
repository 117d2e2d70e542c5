"""What a cluster must do for work to run on it. `RemoteExecutor` does all the rest."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import ClassVar

from soupctl.executors.executor import Job
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_json, hex_of
from soupctl_crds.places import is_bucket


class Submission(Enum):
    """What the cluster has under the name of a job."""

    NONE = auto()
    RUNNING = auto()
    """It has not ended, and has the settings that it would be given now."""
    STALE = auto()


class StuckError(SoupError):
    """The job cannot start or go on, and the message has the scheduler's own reason."""


class PreemptedError(SoupError):
    """The job lost its machine, and the cluster will not start it again by itself."""


def name_of(job: Job) -> str:
    """Return a name that is the same for the same work into the same store, whoever asks."""
    work = hex_of(job.identity or digest_json(job.address))
    return f"soupctl-{job.address.kind}-{work[:20]}-{(job.context.store.id or 'new')[:8]}"


def worker_command(job: Job, order: str) -> list[str]:
    location = job.context.store.location
    store = location if is_bucket(location) else str((job.context.root / location).resolve())
    return ["soupctl", "worker", store, order]


class Scheduler(ABC):
    """It runs `soupctl worker`, under a name that is the same for the same work."""

    key: ClassVar[str]
    """Its field under the Workspace's `executor`, and in a build's provenance."""

    @abstractmethod
    def label(self, job: Job) -> str:
        """Return what messages call the job."""

    @abstractmethod
    def provenance(self, job: Job) -> dict[str, str]:
        """Return where the job runs. A release shows `job`, and only digests of the rest."""

    @abstractmethod
    def preflight(self, job: Job) -> None:
        """Fail if the cluster would refuse the job."""

    @abstractmethod
    def submit(self, job: Job, order: str) -> bool:
        """Start a worker on the order. Return False if the job's name is taken."""

    @abstractmethod
    def find(self, job: Job) -> Submission: ...

    @abstractmethod
    def wait(self, job: Job) -> SoupError | None:
        """Relay its progress until it ends, and return why it failed. It may raise `StuckError`."""

    @abstractmethod
    def cancel(self, job: Job) -> None:
        """Ask for it to be stopped and forgotten. A cluster that is away is no error."""

    @abstractmethod
    def remove(self, job: Job) -> None:
        """Stop it, and wait until its name is free."""
