"""The executor: an order into the store, a Job to carry it out, and its reply checked."""

import threading
from contextlib import suppress

from soupctl.executors.executor import Executor, Job
from soupctl.executors.kubernetes.cluster import Cluster, ClusterError
from soupctl.executors.kubernetes.manifest import SETTINGS, digest_of, manifest, name_of
from soupctl.executors.kubernetes.orders import Order, Reply, files_of
from soupctl.executors.kubernetes.watch import Queue, StuckError, Watch, ending_of
from soupctl_crds.diagnostics import DriftError, SoupError
from soupctl_crds.identity import short
from soupctl_crds.kubernetes import Kubernetes
from soupctl_reconcilers.contract import Built
from soupctl_reconcilers.contract.protocols import Sharing
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.store.builds import read_build
from soupctl_reconcilers.store.store import IN_USE, Condition


class KubernetesJobs(Executor):
    def __init__(self, settings: Kubernetes) -> None:
        self._settings = settings
        self._cluster = Cluster(settings.namespace)
        self._queue = Queue(settings.start_timeout_seconds)
        self._sharing = threading.Lock()
        self._had_dry_run = False

    def run(self, job: Job) -> Built | None:
        if job.step == "preflight":
            self._dry_run(job)
            return None
        name, watch = name_of(job), self._watch(job)
        wanted = manifest(self._settings, job, order := self._place_order(job))
        while not watch.retrying(lambda: self._cluster.create(wanted)):
            self.attach(job)
        job.context.progress.note(f"started Job {self._settings.namespace}/{name}")
        failure = self._wait_for(name, watch)
        reply = Reply.to(order, job.context.store)
        if reply is None:  # The Job is left to be looked at.
            raise failure or SoupError(f"Job {name} ended without a reply", "check its image")
        with suppress(ClusterError):  # It expires anyway.
            self._cluster.delete(name)
        return _checked(reply, job)

    def attach(self, job: Job) -> None:
        """One that is not what would be started now is stopped, and leaves its checkpoint."""
        name, watch, progress = name_of(job), self._watch(job), job.context.progress
        if (found := watch.retrying(lambda: self._cluster.job(name))) is None:
            return
        annotations = (found.metadata and found.metadata.annotations) or {}
        is_alike = annotations.get(SETTINGS) == digest_of(self._settings, job)
        if is_alike and not (job.resource.replace or ending_of(found)):
            progress.note(f"attached to Job {self._settings.namespace}/{name}")
            if failure := self._wait_for(name, watch):
                progress.note(str(failure))
        watch.retrying(lambda: self._cluster.delete(name))
        watch.until_gone()

    def _dry_run(self, job: Job) -> None:
        """The resource's own preflight needs the training stack, so it is left to the worker."""
        files_of(job)
        if not self._had_dry_run:
            self._had_dry_run = True
            self._cluster.create(manifest(self._settings, job, order="none"), dry_run=True)

    def _place_order(self, job: Job) -> str:
        settings, store = self._settings, job.context.store
        with self._sharing:  # Many adapters have one base, which is to be uploaded once.
            for source in job.resource.upstream.values():
                if isinstance(kind := reconciler_of(source.address), Sharing):
                    kind.share(source.outputs, job.context)
        where = {"namespace": settings.namespace, "job": name_of(job), "image": settings.image}
        order = store.put(Order.of(job, where).model_dump_json(by_alias=True).encode())
        if job.identity:
            store.append(IN_USE, job.identity, order)
        return order

    def _watch(self, job: Job) -> Watch:
        return Watch(self._cluster, name_of(job), self._queue, job.context.progress)

    def _wait_for(self, name: str, watch: Watch) -> SoupError | None:
        try:
            return watch.until_ended()
        except (StuckError, Cancelled, KeyboardInterrupt):
            with suppress(ClusterError):
                self._cluster.delete(name)
            raise


def _checked(reply: Reply, job: Job) -> Built:
    """Every byte that the worker says it stored is hashed here, before anything rests on it."""
    if reply.drift:
        raise DriftError.of(reply.drift)
    if reply.outputs is None:
        raise SoupError.of(reply.errors)
    store, remedy = job.context.store, f"apply again with `--replace {job.address}`"
    outputs = reconciler_of(job.address).outputs.model_validate(reply.outputs)
    for name, digest in outputs.artifacts().items():
        if (condition := store.condition(digest, reread=True)[0]) is not Condition.INTACT:
            message = f"{name}, which the worker stored as {short(digest)}, is {condition}"
            raise SoupError(message, remedy)
    if job.invocation:
        build = read_build(store, reply.record) if reply.record else None
        if not build or (build.identity, build.outputs) != (job.identity, reply.outputs):
            raise SoupError("the worker's record is of another build than was asked for", remedy)
    return Built(outputs, record=reply.record)
