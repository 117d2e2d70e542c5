"""Puts an order into the store, has a scheduler run a worker on it, and checks the reply."""

import threading
import time
from pkgutil import resolve_name

from soupctl.executors.executor import Executor, Job
from soupctl.executors.remote.orders import REPLIES, Order, Reply, files_of
from soupctl.executors.remote.scheduler import PreemptedError, Scheduler, StuckError, Submission
from soupctl_crds.diagnostics import DriftError, SoupError
from soupctl_crds.identity import short
from soupctl_crds.places import is_bucket
from soupctl_reconcilers.contract import Built
from soupctl_reconcilers.contract.protocols import Sharing
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.outputs import parse_outputs
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.store.builds import read_build
from soupctl_reconcilers.store.store import IN_USE, Condition

_SCHEDULERS = {
    "kubernetes": "kubernetes.jobs:KubernetesJobs",
    "skypilot": "skypilot:ManagedJobs",
    "slurm": "slurm:SlurmJobs",
}
_MOST_SUBMISSIONS = 5
_SECONDS_TO_APPEAR = 60
"""For how long NFS may remember that a folder was empty."""


class RemoteExecutor(Executor):
    def __init__(self, key: str, settings: object) -> None:
        if key == "kubernetes":
            require_extra("cloud", "the executor `kubernetes`")
        self._scheduler: Scheduler = resolve_name(f"{__package__}.{_SCHEDULERS[key]}")(settings)
        self._sharing = threading.Lock()

    def run(self, job: Job) -> Built | None:
        scheduler = self._scheduler
        if job.step == "preflight":  # The resource's own needs the training stack, as workers have.
            files_of(job)
            scheduler.preflight(job)
            return None
        order = self._place_order(job)
        for _ in range(_MOST_SUBMISSIONS):
            while not scheduler.submit(job, order):
                self.attach(job)
            job.context.progress.note(f"started {scheduler.label(job)}")
            failure = self._wait_for(job)
            reply = _reply_to(order, job, is_due=failure is None)
            if reply or not isinstance(failure, PreemptedError):
                break
            job.context.progress.note(str(failure))
        if reply is None:  # The job is left to be looked at.
            message = f"{scheduler.label(job)} ended without a reply"
            raise failure or SoupError(message, "check that it runs `soupctl worker`")
        scheduler.cancel(job)
        return _checked(reply, job)

    def attach(self, job: Job) -> None:
        """See out a job that is what would be started now. Any other leaves its checkpoint."""
        if (found := self._scheduler.find(job)) is Submission.NONE:
            return
        if found is Submission.RUNNING and not job.resource.replace:
            job.context.progress.note(f"attached to {self._scheduler.label(job)}")
            if failure := self._wait_for(job):
                job.context.progress.note(str(failure))
        self._scheduler.remove(job)

    def _place_order(self, job: Job) -> str:
        with self._sharing:  # Many adapters have one base, which is to be uploaded once.
            for source in job.resource.upstream.values():
                if isinstance(kind := reconciler_of(source.address), Sharing):
                    kind.share(source.outputs, job.context)
        order = Order.of(job, {self._scheduler.key: self._scheduler.provenance(job)})
        digest = job.context.store.put(order.model_dump_json(by_alias=True).encode())
        if job.identity:
            job.context.store.append(IN_USE, job.identity, digest)
        return digest

    def _wait_for(self, job: Job) -> SoupError | None:
        try:
            return self._scheduler.wait(job)
        except (StuckError, Cancelled, KeyboardInterrupt):
            self._scheduler.cancel(job)
            raise


def _reply_to(order: str, job: Job, *, is_due: bool) -> Reply | None:
    store, progress = job.context.store, job.context.progress
    for _ in range(_SECONDS_TO_APPEAR if is_due and not is_bucket(store.location) else 0):
        if store.listed(REPLIES, order) or progress.stop_requested():
            break
        time.sleep(1)
    return Reply.to(order, store)


def _checked(reply: Reply, job: Job) -> Built:
    """Every byte that the worker says it stored is hashed here, before anything rests on it."""
    if reply.drift:
        raise DriftError.of(reply.drift)
    if reply.outputs is None:
        raise SoupError.of(reply.errors)
    store, remedy = job.context.store, f"apply again with `--replace {job.address}`"
    outputs = parse_outputs(job.address, reply.outputs)
    for name, digest in outputs.artifacts().items():
        if (condition := store.condition(digest, reread=True)[0]) is not Condition.INTACT:
            message = f"{name}, which the worker stored as {short(digest)}, is {condition}"
            raise SoupError(message, remedy)
    if job.invocation:
        build = read_build(store, reply.record) if reply.record else None
        if not build or (build.identity, build.outputs) != (job.identity, reply.outputs):
            raise SoupError("the worker's record is of another build than was asked for", remedy)
    return Built(outputs, record=reply.record)
