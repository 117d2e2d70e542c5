"""Carries out an approved plan."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal

from soupctl.engine.apply import recording
from soupctl.engine.apply.delegation import is_delegated, job_for
from soupctl.engine.apply.dispatch import dispatch
from soupctl.engine.apply.repair import Repairer
from soupctl.engine.plan.planner import Planner, Survey, blocker
from soupctl.engine.plan.step import Locked, Step
from soupctl.engine.reporting import Interruption, Reporter, ResourceProgress
from soupctl.engine.results import Action, Change, Outcome, Remark
from soupctl.engine.state.lockfile import Entry
from soupctl.executors.executor import Executor, Job
from soupctl.executors.provenance import Invocation
from soupctl_crds.diagnostics import Diagnostic, DriftError, SoupError
from soupctl_reconcilers.contract import Context, Proposal, Work
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.store.builds import Origin


class Run:
    def __init__(
        self, planner: Planner, executor: Executor, reporter: Reporter, approved: Iterable[Change]
    ) -> None:
        self.planner, self.assessor = planner, planner.assessor
        self.executor, self.reporter = executor, reporter
        self._approved = {change.address: change.work for change in approved}
        self._interruption = Interruption()
        self._assessing = threading.Lock()
        self._ledger = recording.Ledger(planner.lock)
        self._repairer = Repairer(planner.workspace, planner.lock, self.assessor.context)
        self._origins: dict[str, tuple[Origin, bytes]] = {}
        self._steps: dict[str, Step] = {}
        self._skipped: dict[str, str] = {}
        self._done: dict[str, Change] = {}
        self._errors: list[Diagnostic] = []
        self._drift: list[Remark] = []

    def carry_out(self, survey: Survey, parallelism: int) -> Outcome:
        self._steps = dict(survey.steps)
        try:
            with self._interruption.watched():
                survey = self._fetch(survey)
                is_sound = not (survey.plan.resource_drift or survey.plan.errors)
                if is_sound and self._preflight(survey):
                    self._build(survey, parallelism)
        except (Cancelled, KeyboardInterrupt):
            remedy = "what was finished is kept; apply again to carry on"
            self._errors.append(Diagnostic("interrupted", remedy))
        after = Survey(self._steps, survey.orphans)
        done = [self._done[a] for a in (*survey.steps, *survey.deletions) if a in self._done]
        return Outcome(
            resource_changes=tuple(done),
            resource_drift=(*survey.plan.resource_drift, *dict.fromkeys(self._drift)),
            blocked=after.plan.blocked,
            unchecked=after.plan.unchecked,
            checks=after.scores(change.address for change in done),
            errors=(*survey.plan.errors, *self._errors),
            up_to_date=survey.plan.up_to_date,
        )

    def _fetch(self, survey: Survey) -> Survey:
        """Downloads come first: they turn guesses into facts, and the plan often shrinks."""
        fetches = [step for step in survey.pending if step.work is Work.FETCH]
        for step in fetches:
            self._attempt(step)
            if step.address not in self._skipped:
                self.assessor.read_again(step.address)
        if fetches:
            survey = self.planner.survey()
            self._steps = dict(survey.steps)
        return survey

    def _preflight(self, survey: Survey) -> bool:
        """Whether all the work can start. The cheap checks, such as for a key, go first."""
        skipped = dict(self._skipped)
        for address, step in survey.steps.items():
            if cause := blocker(step, survey.steps, skipped):
                skipped[address] = cause
        involved = [*survey.pending, *(s for s in survey.steps.values() if s.resource.needed)]
        due = [
            step
            for address, step in {step.address: step for step in involved}.items()
            if address not in skipped and (step.work.makes or not reconciler_of(address).reusable)
        ]
        earlier = len(self._errors)
        for computes in (False, True):
            for step in (step for step in due if step.work.computes == computes):
                try:
                    if computes:
                        self.reporter.note(step.address, "checking its inputs")
                    if reconciler_of(step.address).reusable:
                        self._origins[step.address] = self.assessor.origin(step.address)
                    self._call(self._job("preflight", step), step)
                except (SoupError, OSError) as error:
                    self._errors += self.assessor.diagnose(error, step.resource.node)
            if len(self._errors) > earlier:
                return False
        return True

    def _build(self, survey: Survey, parallelism: int) -> None:
        def take(address: str) -> None:
            planned = survey.steps[address]
            cause = survey.held.get(address) or blocker(planned, self._steps, self._skipped)
            if cause:
                self._skipped[address] = cause
            elif planned.action and address not in self._skipped and not self._drift:
                self._attempt(planned)

        self.assessor.context.store.initialise()
        slow = {step.address for step in survey.pending if step.work.computes}
        try:
            dispatch(_prerequisites(survey), take, slow=slow, limit=parallelism)
            for address in () if self._drift else survey.deletions:
                self._ledger.add({address: None})
                self._done[address] = Change(address, Action.DELETE, Work.NONE)
        finally:
            self._ledger.write()

    def _attempt(self, planned: Step) -> None:
        """A failure stops only what depends on it. The lock is written around all real work."""
        self._interruption.raise_if_requested()
        address, began = planned.address, time.monotonic()
        try:
            step = self._reassess(planned)
            if step.work.is_bookkeeping:
                return self._reconcile(step, began)
            self._ledger.write()
            with self._claimed(step) as claimed:
                self._reconcile(claimed, began)
                self._ledger.write()
        except (SoupError, OSError) as error:
            if isinstance(error, DriftError):
                found = error.diagnostics
                self._drift += [Remark(d.address or address, d.message, d.remedy) for d in found]
            else:
                self._errors += self.assessor.diagnose(error, planned.resource.node)
            self._skipped[address] = address
            self.reporter.note(address, "failed")

    @contextmanager
    def _claimed(self, step: Step) -> Iterator[Step]:
        """The step as it stands once no other run, and no Job of a dead one, is at work on it."""
        if not (step.work.makes and step.identity):
            yield step
            return
        context, sources = self._context(step.address), step.resource.upstream.values()
        inputs = [blob for s in sources if s.outputs for blob in s.outputs.artifacts().values()]
        context.store.initialise()
        with context.store.lease(step.identity, inputs, context.progress):
            if step.work.computes:
                with self._interruption.deferred():
                    self.executor.attach(self._job("build", step))
            yield self._reassess(step)

    def _reassess(self, planned: Step) -> Step:
        """Its inputs are known by now, and someone else may have done the work meanwhile."""
        with self._assessing:
            step = self.assessor.assess(planned.resource.node, planned.locked, self._steps)
        if step.errors:
            raise SoupError.of(step.errors)
        costly = step.work.makes or step.work is Work.PUBLISH
        if costly and step.work is not self._approved.get(step.address):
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
        entry = self._entry_for(step)
        self._ledger.add({step.moved_from or address: None, address: entry})
        outputs = reconciler_of(address).outputs.model_validate(entry.outputs)
        self._done[address] = replace(step.change(), summary=outputs.brief())
        self._steps[address] = replace(
            step,
            locked=Locked(address, entry),
            identity=entry.identity,
            proposal=Proposal(outputs=outputs),
            findings=(),
            ready=entry,
        )
        seconds = time.monotonic() - began
        took = f" in {seconds:,.0f} s" if seconds >= 1 else ""
        self.reporter.note(address, f"done{took}: {outputs.brief()}")

    def _entry_for(self, step: Step) -> Entry:
        context = self._context(step.address)
        context.store.initialise()
        if step.ready:
            fetch = step.work is Work.FETCH
            return self._repairer.take_over(step.address, step.ready) if fetch else step.ready
        job = self._job("build", step)
        return recording.record(step, self._call(job, step), job.invocation, context)

    def _job(self, name: Literal["preflight", "build"], step: Step) -> Job:
        origin = self._origins.get(step.address)
        invocation = Invocation(*origin) if origin else None
        return job_for(name, step, self._context(step.address), invocation)

    def _call(self, job: Job, step: Step) -> Any:
        self._interruption.raise_if_requested()
        if not is_delegated(step, job.context):
            return job.run()
        with self._interruption.deferred() if job.step == "build" else nullcontext():
            return self.executor.run(job)

    def _context(self, address: str) -> Context:
        progress = ResourceProgress(address, self.reporter, self._interruption)
        return replace(self.assessor.context, progress=progress)


def _prerequisites(survey: Survey) -> dict[str, tuple[str, ...]]:
    """Each resource's inputs, and the twin whose build it is to reuse."""
    builders = {s.identity: s.address for s in reversed(survey.pending) if s.work.makes}
    waits_for = {address: step.sources for address, step in survey.steps.items()}
    for step in survey.pending:
        if step.work is Work.REUSE and not step.ready:
            waits_for[step.address] += (builders[step.identity],)
    return waits_for
