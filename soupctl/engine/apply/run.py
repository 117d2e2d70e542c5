"""Carries out an approved plan: downloads, preflights, builds, and then removals."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from soupctl.engine.apply import recording
from soupctl.engine.apply.delegation import is_delegated, job_for
from soupctl.engine.apply.dispatch import dispatch
from soupctl.engine.apply.repair import Repairer
from soupctl.engine.plan.planned import PlannedGraph, blocker
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.step import Deletion, Locked, Step
from soupctl.engine.results import Change, Outcome, Remark
from soupctl.engine.state.lockfile import Entry
from soupctl.executors.executor import Executor, Job
from soupctl.executors.provenance import Invocation
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import AbsentKeyError, Diagnostic, DriftError, SoupError
from soupctl_crds.refusals import RefusedError
from soupctl_reconcilers import events
from soupctl_reconcilers.contract import Context, Proposal, Work
from soupctl_reconcilers.contract.context import Site
from soupctl_reconcilers.contract.protocols import Live, Signing
from soupctl_reconcilers.outputs import Outputs, parse_outputs
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.store.builds import Origin

log = logging.getLogger(__name__)


class Run:
    def __init__(
        self,
        planner: Planner,
        executor: Executor,
        approved: Iterable[Change],
        listener: events.Listener | None,
        token: events.CancelToken,
    ) -> None:
        self._planner, self._workspace, self._executor = planner, planner.workspace, executor
        self._listener, self._token = listener, token
        self._approved = {change.address: change.work for change in approved}
        self._refining = threading.Lock()
        self._writer = recording.LockWriter(planner.lock)
        self._repairer = Repairer(planner.workspace, planner.lock, planner.context)
        self._origins: dict[Address, tuple[Origin, bytes]] = {}
        self._steps: dict[Address, Step] = {}
        self._skipped: dict[Address, Address] = {}
        self._done: dict[Address, Change] = {}
        self._failed: set[Address] = set()
        self._restored: set[Address] = set()
        self._errors: list[Diagnostic] = []
        self._drift: list[Remark] = []

    def carry_out(self, planned: PlannedGraph, urgent: PlannedGraph, parallelism: int) -> Outcome:
        """Carry out the urgent work whatever happens, and the rest if the plan is sound.

        Urgent work goes before any that takes long. Otherwise it goes last, so that a server can
        pass from a withdrawn version straight to the next one.
        """
        self._steps = dict(planned.steps)
        takes_long = any(s.work.makes or s.work is Work.FETCH for s in planned.pending)
        try:
            if planned.is_sound and takes_long and urgent.steps:
                self._hurry(urgent)
                planned = self._plan_again()
            if planned.is_sound:
                planned = self._fetch(planned)
            if planned.is_sound and self._preflight(planned):
                self._build(planned, parallelism)
            self._hurry(urgent)
        except (events.Cancelled, KeyboardInterrupt):
            remedy = "what was finished is kept; apply again to carry on"
            self._errors.append(Diagnostic("interrupted", remedy))
        finally:
            self._writer.write()
        after = PlannedGraph(self._steps, planned.orphans)
        order = (*self._steps, *(deletion.address for deletion in planned.deletions))
        done = [self._done[address] for address in order if address in self._done]
        return Outcome(
            notices=after.trials(self._done),
            resource_changes=tuple(done),
            resource_drift=(*planned.plan.resource_drift, *dict.fromkeys(self._drift)),
            blocked=after.plan.blocked,
            waiting=after.plan.waiting,
            unchecked=after.plan.unchecked,
            checks=after.scores(change.address for change in done),
            errors=(*planned.plan.errors, *self._errors),
            up_to_date=planned.plan.up_to_date,
        )

    def _fetch(self, planned: PlannedGraph) -> PlannedGraph:
        """Downloads come first: they turn guesses into facts, and the plan often shrinks."""
        fetches = [step for step in planned.pending if step.work is Work.FETCH]
        for step in fetches:
            self._change(step)
            if step.address not in self._skipped:
                self._planner.read_again(step.address)
        return self._plan_again() if fetches else planned

    def _plan_again(self) -> PlannedGraph:
        self._writer.write()
        planned = self._planner.plan()
        refused = {a: s for a, s in self._steps.items() if a in self._skipped and s.objections}
        self._steps = planned.steps | refused
        return planned

    def _hurry(self, urgent: PlannedGraph) -> None:
        """Take each urgent step that has not been tried yet."""
        self._writer.write()
        for address, step in urgent.steps.items():
            is_done = address in self._done and not (step.action and address in self._restored)
            if is_done or address in self._failed:
                continue
            self._done.pop(address, None)
            self._skipped.pop(address, None)
            held_back = self._steps.setdefault(address, step)
            if step.action:
                self._change(step)
            if step.divergence and address not in self._done:
                self._restore(step)
            is_another = held_back.identity != step.identity or held_back.proposal.refusals
            if held_back.action and is_another and address in self._done:
                self._steps[address] = held_back  # Its own change is still to come.

    def _preflight(self, planned: PlannedGraph) -> bool:
        """Whether all the work can start. The cheap checks, such as for a key, go first."""
        skipped = dict(self._skipped)
        for address, step in planned.steps.items():
            if cause := blocker(step, planned.steps, skipped):
                skipped[address] = cause
        involved = [*planned.pending, *(s for s in planned.steps.values() if s.resource.needed)]
        due = [
            step
            for address, step in {step.address: step for step in involved}.items()
            if address not in skipped and (step.work.makes or not step.resource.node.is_reusable)
        ]
        earlier = len(self._errors)
        has_a_key = cache(lambda: any(map(self._can_sign, planned.steps.values())))
        for computes in (False, True):
            for step in (step for step in due if step.work.computes == computes):
                try:
                    if computes:
                        self._emit(events.Noted(step.address, "checking its inputs"))
                    if step.resource.node.is_reusable:
                        self._origins[step.address] = self._workspace.origin(step.resource)
                    job = self._job("preflight", step)
                    is_made_here = step.work.makes and not (
                        computes and job.context.site is Site.CLIENT
                    )
                    if is_made_here and job.context.builders:
                        builders.signer(job.context)
                    self._call(job, step)
                except (SoupError, OSError) as error:
                    if isinstance(error, AbsentKeyError) and has_a_key():
                        self._put_off(step.address, "for a run that has its signing key")
                    else:
                        self._errors += self._workspace.diagnose(error, step.address)
            if len(self._errors) > earlier:
                return False
        return True

    def _can_sign(self, step: Step) -> bool:
        kind = reconciler_of(step.address)
        return isinstance(kind, Signing) and kind.can_sign(step.facts, self._planner.context)

    def _put_off(self, cause: Address, until: str) -> None:
        """Leave a step for another run, and with it all that is made from it."""
        waiting = {cause: until}
        for address, step in self._steps.items():
            if not waiting.keys().isdisjoint(step.sources):
                waiting[address] = f"for {cause}"
            if address in waiting and address not in self._skipped:
                self._skipped[address] = cause
                if step.action:
                    proposal = replace(step.proposal, waiting=waiting[address])
                    self._steps[address] = replace(step, proposal=proposal)

    def _build(self, planned: PlannedGraph, parallelism: int) -> None:
        def take(address: Address) -> None:
            step = planned.steps[address]
            if cause := planned.held.get(address) or blocker(step, self._steps, self._skipped):
                self._skipped[address] = cause
            elif step.action and address not in self._skipped and not self._drift:
                self._change(step)
            if step.divergence and address not in self._done and not self._drift:
                self._restore(step)

        self._planner.context.store.initialise()
        slow = {step.address for step in planned.pending if step.work.computes}
        dispatch(_prerequisites(planned), take, self._token, slow=slow, limit=parallelism)
        for deletion in () if self._drift else reversed(planned.deletions):
            self._delete(deletion)

    def _change(self, planned: Step) -> None:
        """The lock is written around all real work."""
        with self._attempting(planned.address):
            step, began = self._refine(planned), time.monotonic()
            if step.work.is_bookkeeping:
                self._reconcile(step, began)
                return
            self._writer.write()
            with self._claimed(step) as claimed, self._moving(claimed, _wanted(claimed)):
                self._reconcile(claimed, began)
                self._writer.write()

    def _restore(self, step: Step) -> None:
        kind, began = reconciler_of(step.address), time.monotonic()
        assert isinstance(kind, Live)
        is_behind = self._planner.stamps.is_ahead(step.address, step.locked_identity)
        if is_behind and step.address in self._failed:  # What did move of its own change stays.
            return
        with self._attempting(step.address), self._moving(step, step.locked_identity):
            kind.restore(step.resource, step.facts, self._context(step.address))
            self._finish(step.restoration(), began)
            self._restored.add(step.address)

    def _delete(self, deletion: Deletion) -> None:
        address, kind = deletion.address, reconciler_of(deletion.address)
        with self._attempting(address):
            if isinstance(kind, Live) and deletion.removal.work is not Work.NONE:
                outputs = parse_outputs(address, deletion.entry.outputs)
                with self._planner.stamps.moving(address, None, deletion.entry.identity):
                    kind.remove(address, outputs, self._workspace.manifests, self._context(address))
            self._writer.add({address: None})
            self._done[address] = deletion.change()

    @contextmanager
    def _attempting(self, address: Address) -> Iterator[None]:
        """A failure stops only what depends on it."""
        self._stop_if_cancelled()
        try:
            yield
        except (SoupError, OSError) as error:
            if isinstance(error, DriftError):
                found = error.diagnostics
                self._drift += [Remark(d.address or address, d.message, d.remedy) for d in found]
            elif isinstance(error, RefusedError) and (step := self._steps.get(address)):
                causes = (f"{d.message}; {d.remedy}" for d in error.diagnostics)
                self._steps[address] = step.refused(*error.code.because(*causes))
            else:
                self._errors += self._workspace.diagnose(error, address)
            self._skipped[address] = address
            self._failed.add(address)
            self._emit(events.Failed(address, str(error)))

    @contextmanager
    def _claimed(self, step: Step) -> Iterator[Step]:
        """The step as it stands once no other run, and no Job of a dead one, is at work on it."""
        if not (step.work.makes and step.identity):
            yield step
            return
        context, sources = self._context(step.address), step.resource.upstream.values()
        inputs = [blob for s in sources if s.outputs for blob in s.outputs.artifacts().values()]
        with context.store.lease(step.proposal.lease or step.identity, inputs, context.progress):
            if step.work.computes:
                self._executor.attach(self._job("build", step))
            yield self._refine(step)

    @contextmanager
    def _moving(self, step: Step, identity: str | None) -> Iterator[None]:
        """Move live state alone, and only if no newer commit has moved it meanwhile."""
        kind, address = reconciler_of(step.address), step.address
        if not (isinstance(kind, Live) and identity):
            yield
            return
        self._planner.context.store.initialise()
        stamps, force = self._planner.stamps, step.overrules
        with (
            kind.exclusive(step.resource, self._context(address)),
            stamps.moving(address, identity, step.locked_identity, force=force),
        ):
            yield

    def _refine(self, planned: Step) -> Step:
        """Its inputs are known by now, and someone else may have done the work meanwhile."""
        node = planned.resource.node
        built = {role: each for role, each in node.after.items() if each not in self._skipped}
        with self._refining:
            step = self._planner.step(replace(node, after=built), planned.locked, self._steps)
        if step.errors:
            raise SoupError.of(step.errors)
        if not self._approved.get(step.address, Work.NONE).covers(step.work):
            message = f"it now needs work that the plan did not show: {step.work}"
            raise SoupError(message, "plan again")
        return step

    def _reconcile(self, step: Step, began: float) -> None:
        address = step.address
        if step.proposal.refusals:
            self._skipped[address] = address
        if step.proposal.refusals or not step.action:
            self._steps[address] = step
            return
        self._emit(
            events.Started(
                address,
                step.work,
                _subject(step),
                step.resource.spec.public().model_dump(
                    mode="json", by_alias=True, exclude_none=True
                ),
            )
        )
        entry = self._entry_for(step)
        self._writer.add({step.moved_from or address: None, address: entry})
        outputs = parse_outputs(address, entry.outputs)
        self._steps[address] = Step(
            step.resource,
            Locked(address, entry),
            identity=entry.identity,
            proposal=Proposal(outputs=outputs),
            ready=entry,
        )
        self._finish(replace(step.change(), summary=outputs.brief()), began, outputs)

    def _finish(self, change: Change, began: float, outputs: Outputs | None = None) -> None:
        self._done[change.address] = change
        self._emit(
            events.Finished(change.address, change.summary, time.monotonic() - began, outputs)
        )

    def _entry_for(self, step: Step) -> Entry:
        self._planner.context.store.initialise()
        if step.ready:
            fetch = step.work is Work.FETCH
            return self._repairer.take_over(step.address, step.ready) if fetch else step.ready
        job = self._job("build", step)
        return recording.record(step, self._call(job, step), job.invocation, job.context)

    def _job(self, name: Literal["preflight", "build"], step: Step) -> Job:
        origin = self._origins.get(step.address)
        return job_for(
            name, step, self._context(step.address), Invocation(*origin) if origin else None
        )

    def _call(self, job: Job, step: Step) -> Any:
        self._stop_if_cancelled()
        return self._executor.run(job) if is_delegated(step, job.context) else job.run()

    def _context(self, address: Address) -> Context:
        progress = events.Progress(address, self._emit, self._token)
        return replace(self._planner.context, progress=progress)

    def _emit(self, event: events.Event) -> None:
        log.log(
            logging.DEBUG if isinstance(event, events.Advanced | events.Stored) else logging.INFO,
            "%s",
            event,
        )
        if isinstance(event, events.Stored):
            builders.endorse({event.digest: event.key}, self._planner.context)
        elif self._listener:
            self._listener(event)

    def _stop_if_cancelled(self) -> None:
        if self._token.is_cancelled:
            raise events.Cancelled


def _wanted(step: Step) -> str | None:
    return step.identity if step.action and not step.proposal.refusals else None


def _subject(step: Step) -> events.Subject | None:
    if (address := step.resource.node.tracked_under) is None:
        return None
    identities = {source.address: source.identity for source in step.resource.upstream.values()}
    identity = identities.get(address, step.identity)
    return events.Subject(address.name, identity) if identity else None


def _prerequisites(planned: PlannedGraph) -> dict[Address, tuple[Address, ...]]:
    """Each resource's inputs, and the twin whose build it is to reuse."""
    builders = {s.identity: s.address for s in reversed(planned.pending) if s.work.makes}
    waits_for = {address: step.resource.node.earlier for address, step in planned.steps.items()}
    for step in planned.pending:
        if step.work is Work.REUSE and not step.ready:
            waits_for[step.address] += (builders[step.identity],)
    return waits_for
