"""The rules that hold for every kind: what is refused, and which findings count."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.plan.step import Step
from soupctl.engine.state.integrity import records_of
from soupctl.engine.state.lockfile import Entry
from soupctl_crds.identity import digest_json, hex_of
from soupctl_crds.refusals import Code, Refusal
from soupctl_reconcilers.contract import AnyResource, Context, Finding, Purpose, State, Work
from soupctl_reconcilers.outputs import Content
from soupctl_reconcilers.releases import builders


def enforce(step: Step, workspace: Workspace, context: Context, *, clean_only: bool) -> Step:
    refusals = list(_refusals(step, context))
    if clean_only and step.work.makes and not workspace.origin(step.resource)[0].clean:
        detail = "its release has `requireCleanTree`: commit its manifests and data"
        refusals.append(Refusal(Code.DIRTY_TREE, detail))
    return step.refused(*step.proposal.refusals, *refusals) if refusals else step


def _refusals(step: Step, context: Context) -> Iterator[Refusal]:
    resource, outputs, store = step.resource, step.outputs, context.store
    replaced = resource.prior and not resource.is_current(step.identity)
    if replaced and resource.spec.lifecycle.prevent_destroy and step.work is not Work.FETCH:
        detail = "it would be replaced, and `lifecycle.preventDestroy` forbids that"
        yield Refusal(Code.PROTECTED, detail)
    if isinstance(outputs, Content) and outputs.digest in store.purged:
        context.cache.blob(outputs.digest).unlink(missing_ok=True)  # Reading them made a copy.
        detail = "these very records were purged, and cannot be used again: edit them"
        yield Refusal(Code.ERASED, detail)
    wanted = outputs.artifacts().values() if outputs and resource.needed else ()
    if store.erased.intersection(wanted) or (step.work.makes and step.identity in store.erased):
        detail = "its weights were erased with a withdrawn version: change data or settings"
        yield Refusal(Code.ERASED, detail)
    if step.ready and resource.needed and context.purpose is not Purpose.OFFLINE:
        yield from Code.UNTRUSTED.because(*_unsigned(step, step.ready, context))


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
