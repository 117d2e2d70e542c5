"""What a remote job runs: one order from the store, and its reply."""

import os
import signal
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from soupctl.executors import provenance
from soupctl.executors.executor import Job
from soupctl.executors.pool import Pool
from soupctl.executors.remote.orders import Event, Order, Reply, Versioned
from soupctl_crds.commands import SIGNING_VARIABLES
from soupctl_crds.diagnostics import Diagnostic, SoupError, some
from soupctl_crds.identity import identity
from soupctl_reconcilers import __version__, events
from soupctl_reconcilers.contract import AnyResource, Built, Context, Purpose, Site
from soupctl_reconcilers.contract.protocols import Admitting
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.mirror import Mirror
from soupctl_reconcilers.store.store import open_store

STOPPED = 128 + signal.SIGTERM
"""The exit code of a worker that was told to stop, after which another is started."""


class _Log:
    def __init__(self) -> None:
        self.token, self._last = events.CancelToken(), 0.0

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Noted(message=message):
                self._write(Event(note=message))
            case events.Advanced(_, activity, done, total, detail, values):
                if values or done == total or time.monotonic() - self._last >= 1:
                    self._last = time.monotonic()
                    self._write(Event(advance=(activity, done, total, detail), values=dict(values)))

    def stop(self, *_: object) -> None:
        """Before the first step there is nothing to save, and a download could take too long."""
        self.token.cancel()
        if not self._last:
            raise SystemExit(STOPPED)

    def _write(self, event: Event) -> None:
        print(event.model_dump_json(exclude_none=True), flush=True)


def carry_out(location: str, order: str) -> int:
    log = _Log()
    signal.signal(signal.SIGTERM, log.stop)
    with tempfile.TemporaryDirectory(prefix="soupctl-") as folder:
        root, cache = Path(folder, "workspace"), Cache(Path(folder))
        store = open_store(location, root, cache)
        # It may be pre-empted between its reply and its exit.
        if (reply := Reply.to(order, store)) is None:
            try:
                progress = events.Progress(listener=log, token=log.token)
                context = Context(root, cache, store, Purpose.APPLY, progress, site=Site.WORKER)
                reply = _answer(_read(store.read(order)), context)
            except events.Cancelled:
                return STOPPED
            except (SoupError, OSError) as error:
                if log.token.is_cancelled:
                    return STOPPED
                reply = Reply(errors=SoupError.from_any(error).diagnostics)
            reply.send(order, store)
        return int(reply.outputs is None)


def _read(data: bytes) -> Order:
    if keys := sorted(name for name in os.environ if name.startswith(SIGNING_VARIABLES)):
        raise SoupError(
            f"the worker was given {some(keys)}, and nothing for signing belongs there",
            "take it out of the executor's `secrets`, `setup` or image, and replace that key",
        )
    if (wanted := Versioned.model_validate_json(data).soupctl) != __version__:
        raise SoupError(
            f"the worker has soupctl {__version__}, and this is {wanted}",
            "install this version where it runs, or build its image again",
        )
    return Order.model_validate_json(data)


def _answer(order: Order, context: Context) -> Reply:
    resource, reconciler = order.resource(), reconciler_of(order.address)
    if drift := _drift(resource):
        return Reply(drift=drift)
    if order.builders:
        context = replace(context, builders=order.builders)
        builders.signer(context)
    context.store.export(order.files, context.root)
    facts = reconciler.resolve(resource, context)
    inputs = {role: str(digest) for role, digest in reconciler.identify(resource, facts).items()}
    if order.identity and identity(resource.spec, inputs) != order.identity:
        message = "the worker was given other inputs than were planned"
        raise SoupError(message, "a file was edited during the run: apply again")

    def listen(event: events.Event) -> None:
        if isinstance(event, events.Stored):
            builders.endorse({event.digest: event.key}, context)
        else:
            context.progress.emit(event)

    progress = replace(context.progress, listener=listen)
    job = Job("build", resource, facts, replace(context, progress=progress), order.processes)
    with closing(Pool()) as pool:
        pool.run(replace(job, step="preflight"))
        built: Built = pool.run(job)

    builders.endorse(built.scored, context)
    record = None
    if order.invocation:
        built = replace(built, details=(built.details or {}) | order.executor)
        record = provenance.keep(resource, inputs, built, order.invocation, context)
    if built.checkpoints:
        Mirror(context.store, built.checkpoints.name).delete()
    return Reply(outputs=provenance.stored_outputs(built), record=record)


def _drift(resource: AnyResource) -> tuple[Diagnostic, ...]:
    return tuple(
        Diagnostic(f"on the worker, {found.detail}", found.remedy, address=source.address)
        for source in resource.upstream.values()
        if isinstance(kind := reconciler_of(source.address), Admitting)
        for found in kind.admit(source.address, source.outputs)
    )
