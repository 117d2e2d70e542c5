"""The scheduler that runs each worker as a Kubernetes Job."""

from contextlib import suppress

from soupctl.executors.executor import Job
from soupctl.executors.remote.kubernetes.cluster import Cluster, ClusterError
from soupctl.executors.remote.kubernetes.manifest import SETTINGS, digest_of, manifest
from soupctl.executors.remote.kubernetes.watch import Queue, Watch, ending_of
from soupctl.executors.remote.scheduler import Scheduler, Submission, name_of
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.kubernetes import Kubernetes


class KubernetesJobs(Scheduler):
    key = "kubernetes"

    def __init__(self, settings: Kubernetes) -> None:
        self._settings = settings
        self._cluster = Cluster(settings.namespace)
        self._queue = Queue(settings.start_timeout_seconds)
        self._had_dry_run = False

    def label(self, job: Job) -> str:
        return f"Job {self._settings.namespace}/{name_of(job)}"

    def provenance(self, job: Job) -> dict[str, str]:
        settings = self._settings
        return {"namespace": settings.namespace, "job": name_of(job), "image": settings.image}

    def preflight(self, job: Job) -> None:
        if not self._had_dry_run:
            self._had_dry_run = True
            self._cluster.create(manifest(self._settings, job, order="none"), dry_run=True)

    def submit(self, job: Job, order: str) -> bool:
        wanted = manifest(self._settings, job, order)
        return self._watch(job).retrying(lambda: self._cluster.create(wanted))

    def find(self, job: Job) -> Submission:
        if (found := self._watch(job).retrying(lambda: self._cluster.job(name_of(job)))) is None:
            return Submission.NONE
        annotations = (found.metadata and found.metadata.annotations) or {}
        is_alike = annotations.get(SETTINGS) == digest_of(self._settings, job)
        return Submission.RUNNING if is_alike and not ending_of(found) else Submission.STALE

    def wait(self, job: Job) -> SoupError | None:
        return self._watch(job).until_ended()

    def cancel(self, job: Job) -> None:
        with suppress(ClusterError):  # It expires anyway.
            self._cluster.delete(name_of(job))

    def remove(self, job: Job) -> None:
        watch = self._watch(job)
        watch.retrying(lambda: self._cluster.delete(name_of(job)))
        watch.until_gone()

    def _watch(self, job: Job) -> Watch:
        return Watch(self._cluster, name_of(job), self._queue, job.context.progress)
