"""The rules that hold for every kind: what is refused, and which findings count."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.step import Step
from soupctl.engine.state.integrity import records_of
from soupctl.engine.state.lockfile import Entry
from soupctl_crds.identity import digest_json, hex_of
from soupctl_reconcilers.artifacts import builders
from soupctl_reconcilers.contract import AnyResource, Context, Finding, Purpose, State, Work


def enforce(step: Step, workspace: Workspace, context: Context, *, clean_only: bool) -> Step:
    resource, refusals = step.resource, []
    replaced = resource.prior and not resource.is_current(step.identity)
    if replaced and resource.spec.lifecycle.prevent_destroy and step.work is not Work.FETCH:
        refusals.append("it would be replaced, and `lifecycle.preventDestroy` forbids that")
    if (digest := getattr(step.outputs, "digest", "")) in context.store.purged:
        context.cache.blob(digest).unlink(missing_ok=True)  # Reading them made a copy.
        refusals.append("these very records were purged, and cannot be used again: edit them")
    wanted = step.outputs.artifacts().values() if step.outputs and resource.needed else ()
    if context.store.erased.intersection([*wanted, *([step.identity] * step.work.makes)]):
        refusals.append("its weights were erased with a withdrawn version: change data or settings")
    if step.ready and resource.needed and context.purpose is not Purpose.OFFLINE:
        refusals += _unsigned(step, step.ready, context)
    if clean_only and step.work.makes and not workspace.origin(step.address)[0].clean:
        refusals.append("its release has `requireCleanTree`: commit its manifests and data")
    if not refusals:
        return step
    return replace(
        step, proposal=replace(step.proposal, refusals=(*step.proposal.refusals, *refusals))
    )


def _unsigned(step: Step, entry: Entry, context: Context) -> Iterator[str]:
    """What the lock has stands whoever made it, until something is to be made from it."""
    records = records_of(step.address, entry) if context.builders else {}
    if not all(builders.is_trusted(record, key, context) for record, key in records.items()):
        yield (
            "none of the Workspace's `builders` has signed it: vouch for it with "
            f"`soupctl store endorse`, or make it anew with `--replace {step.address}`"
        )


def weigh(
    findings: Iterable[Finding], resource: AnyResource, context: Context
) -> Iterator[Finding]:
    """A lock reverted past a `lock --update` need not stop a rollback that reads no source."""
    lenient = not (resource.needed or resource.repin or context.purpose is Purpose.DRIFT)
    for finding in findings:
        if finding.moved and lenient and context.store.named(accepted_name(finding.moved)):
            detail = f"{finding.detail}; it was pinned anew later, and no pending work reads it"
            yield replace(finding, state=State.NOTICE, detail=detail)
        elif not (resource.replace and finding.repairable):
            yield finding


def accepted_name(moved: tuple[str, str]) -> str:
    """The store's name for the fact that `lock --update` once went from one digest to the other."""
    return f"accepted/{hex_of(digest_json(list(moved)))}"
