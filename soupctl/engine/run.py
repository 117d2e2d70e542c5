"""Carries out an approved plan, writing the lock after each resource."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Literal

from soupctl.engine import recording
from soupctl.engine.lockfile import Entry
from soupctl.engine.planner import Planner, Survey, blocker
from soupctl.engine.repair import Repairer
from soupctl.engine.reporting import Interruption, Reporter, ResourceProgress
from soupctl.engine.results import Action, Change, Outcome
from soupctl.engine.step import Locked, Step
from soupctl.executors.executor import Executor, Job
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.builds import Origin
from soupctl_reconcilers.contract import Context, Proposal, Work
from soupctl_reconcilers.progress import Stopped
from soupctl_reconcilers.registry import reconciler_of


class Run:
    def __init__(
        self, planner: Planner, executor: Executor, reporter: Reporter, approved: Iterable[Change]
    ) -> None:
        self.planner, self.assessor, self.lock = planner, planner.assessor, planner.lock
        self.executor, self.reporter = executor, reporter
        self._approved = {change.address: change.work for change in approved}
        self._interruption = Interruption()
        self._repairer = Repairer(planner.workspace, self.lock, self.assessor.context)
        self._origins: dict[str, tuple[Origin, bytes]] = {}
        self._steps: dict[str, Step] = {}
        self._skipped: dict[str, str] = {}
        self._done: list[Change] = []
        self._errors: list[Diagnostic] = []

    def carry_out(self, survey: Survey) -> Outcome:
        self._steps = dict(survey.steps)
        try:
            with self._interruption.watched():
                survey = self._fetch(survey)
                if not (survey.plan.resource_drift or survey.plan.errors) and self._preflight(
                    survey
                ):
                    self._build(survey)
        except (Stopped, KeyboardInterrupt):
            remedy = "what was finished is kept; apply again to carry on"
            self._errors.append(Diagnostic("interrupted", remedy))
        after = Survey(self._steps, survey.orphans)
        return Outcome(
            resource_changes=tuple(self._done),
            resource_drift=survey.plan.resource_drift,
            blocked=after.plan.blocked,
            unchecked=after.plan.unchecked,
            checks=after.scores(change.address for change in self._done),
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
                    self._call("preflight", step)
                except (SoupError, OSError) as error:
                    self._errors += self.assessor.diagnose(error, step.resource.node)
            if len(self._errors) > earlier:
                return False
        return True

    def _build(self, survey: Survey) -> None:
        for address, planned in survey.steps.items():
            cause = survey.held.get(address) or blocker(planned, self._steps, self._skipped)
            if cause:
                self._skipped[address] = cause
            elif planned.action and address not in self._skipped:
                self._attempt(planned)
        self.lock.update(dict.fromkeys(survey.deletions))
        self._done += [Change(address, Action.DELETE, Work.NONE) for address in survey.deletions]

    def _attempt(self, planned: Step) -> None:
        """A failure stops only what depends on it."""
        self._interruption.raise_if_requested()
        address, began = planned.address, time.monotonic()
        try:
            step = self._reassess(planned)
            with self._lease(step):
                self._reconcile(self._reassess(step) if step.work.makes else step, began)
        except (SoupError, OSError) as error:
            self._errors += self.assessor.diagnose(error, planned.resource.node)
            self._skipped[address] = address
            self.reporter.note(address, "failed")

    def _lease(self, step: Step) -> AbstractContextManager[None]:
        if not (step.work.makes and step.identity):
            return nullcontext()
        context, sources = self._context(step.address), step.resource.upstream.values()
        inputs = [blob for s in sources if s.outputs for blob in s.outputs.artifacts().values()]
        context.store.initialise()
        return context.store.lease(step.identity, inputs, context.progress)

    def _reassess(self, planned: Step) -> Step:
        """Its inputs are known by now, and someone else may have done the work meanwhile."""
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
        self.lock.update({step.moved_from or address: None, address: entry})
        outputs = reconciler_of(address).outputs.model_validate(entry.outputs)
        self._done.append(replace(step.change(), summary=outputs.brief()))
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
        circumstances = None
        if reconciler_of(step.address).reusable:
            circumstances = recording.Circumstances(recording.now(), *self._origins[step.address])
        return recording.record(step, self._call("build", step), circumstances, context)

    def _call(self, name: Literal["preflight", "build"], step: Step) -> Any:
        self._interruption.raise_if_requested()
        job = Job(name, step.resource, step.facts, self._context(step.address))
        if not step.work.computes:
            return job.run()
        with self._interruption.deferred() if name == "build" else nullcontext():
            return self.executor.run(job)

    def _context(self, address: str) -> Context:
        progress = ResourceProgress(address, self.reporter, self._interruption)
        return replace(self.assessor.context, progress=progress)
