"""`lock --update`: accepts a source as it is now, and says why in the lock."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from soupctl.engine.apply import recording
from soupctl.engine.apply.delegation import is_delegated, job_for, open_executor
from soupctl.engine.config.scope import Scope, match
from soupctl.engine.config.workspace import find_root
from soupctl.engine.plan.planner import Planner
from soupctl.engine.plan.policy import accepted_name
from soupctl.engine.plan.step import Step
from soupctl.engine.state.hold import hold
from soupctl.engine.state.lockfile import Entry, Lock, Repin
from soupctl.executors.executor import InProcess
from soupctl.executors.provenance import Invocation
from soupctl.operations.load import load
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.refusals import BadDataError
from soupctl_reconcilers.contract import RESTORE_LOCK, Built, Persistence, Purpose
from soupctl_reconcilers.events import Listener, Progress
from soupctl_reconcilers.outputs import Content, parse_outputs


def repin(
    directory: Path, addresses: Iterable[str], reason: str, timeout: float, listener: Listener
) -> dict[Address, Repin | None]:
    """None for an address whose pin was right already."""
    if not reason.strip():
        raise SoupError(
            "a new pin needs a reason", 'add `--reason "..."`; it is kept in the lockfile'
        )
    with hold(find_root(directory), timeout):
        workspace = load(directory)
        lock, chosen = (
            Lock.read(workspace.root),
            tuple(sorted(match(addresses, workspace.graph.nodes))),
        )
        for address in chosen:
            node = workspace.graph.nodes[address]
            if node.persistence is not Persistence.PINNED and not node.is_renewable:
                remedy = f"use `soupctl apply --repair`, or `soupctl apply --replace {address}`"
                raise SoupError(
                    f"{address} has no pin: what was built is never accepted altered", remedy
                )
        before = Planner(workspace, lock, Purpose.PLAN, Scope(chosen)).plan().steps
        planner = Planner(workspace, lock, Purpose.APPLY, Scope(chosen, repin=chosen))
        planner.needed = set(chosen)
        steps = [planner.step(before[a].resource.node, before[a].locked, {}) for a in chosen]
        if errors := [error for step in steps for error in step.errors]:
            raise SoupError.of(errors)
        return {
            step.address: _accept(step, before[step.address], planner, reason, listener)
            for step in steps
        }


def _accept(
    step: Step, before: Step, planner: Planner, reason: str, listener: Listener
) -> Repin | None:
    context = planner.context
    if step.locked and step.resource.prior is None:
        raise SoupError(f"the entry of {step.address} in the lockfile was edited", RESTORE_LOCK)
    if step.proposal.refusals:
        raise BadDataError(f"{step.address}: {'; '.join(map(str, step.proposal.refusals))}")
    context.store.initialise()
    is_a_build = step.resource.node.is_reusable
    invocation = Invocation(*planner.workspace.origin(step.resource)) if is_a_build else None
    entry = recording.record(step, _build(step, planner, listener, invocation), invocation, context)
    old = step.locked.entry if step.locked else None
    if old and (old.identity, old.outputs) == (entry.identity, entry.outputs):
        return None
    for moved in {finding.moved for finding in before.findings if finding.moved}:
        context.store.name(accepted_name(moved), moved[1])
    update = Repin(
        old=_pin(step.address, old) if old else "", new=_pin(step.address, entry), reason=reason
    )
    planner.lock.update(
        {step.moved_from or step.address: None, step.address: entry.with_build(update=update)}
    )
    return update


def _build(
    step: Step, planner: Planner, listener: Listener, invocation: Invocation | None
) -> Built:
    progress = Progress(step.address, listener)
    context = replace(planner.context, progress=progress)
    settings = planner.workspace.manifests.settings
    executor = open_executor(settings) if is_delegated(step, context) else InProcess()
    with closing(executor):
        executor.run(job_for("preflight", step, context))
        built: Built = executor.run(job_for("build", step, context, invocation))
    return built


def _pin(address: Address, entry: Entry) -> str:
    outputs = parse_outputs(address, entry.outputs)
    return outputs.digest if isinstance(outputs, Content) else entry.identity
