"""What datasets that are built share: their rows meet the checks of a file's, then and later."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.identity import identity
from soupctl_crds.refusals import BadDataError
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.dataset.facts import Dataset
from soupctl_reconcilers.kinds.dataset.scan import Scan, scan
from soupctl_reconcilers.sources.resolver import Sources
from soupctl_reconcilers.store.builds import BUILDS, read_build
from soupctl_reconcilers.store.media import put_rows
from soupctl_reconcilers.store.store import BlobError


def keep(
    spec: DatasetSpec, found: Scan, context: Context, remedy: str, *, is_learnt: bool = True
) -> None:
    """Store its snapshot, unless a check fails. A secret must not reach the store."""
    failures = [*found.failures, *(found.flaws if is_learnt else ()), found.bad_split]
    if found.digest in context.store.purged:
        failures.append("these very records were purged, and cannot be used again")
    if any(failures):
        context.cache.blob(found.digest).unlink(missing_ok=True)
        raise BadDataError("; ".join(filter(None, failures)), remedy)
    put_rows(found.outputs(spec, Sources()), context.store)


def checked_again(
    dataset: Dataset, inputs: Mapping[str, str | None], context: Context
) -> Scan | None:
    """Hold the rows that the lock or the store has for these inputs to today's `checks`."""
    known = {role: digest for role, digest in inputs.items() if digest}
    if len(known) < len(inputs) or dataset.replace or dataset.repin:
        return None
    own, store = identity(dataset.spec, known), context.store
    with suppress(BlobError, StopIteration):
        if dataset.prior and dataset.is_current(own):
            data: Any = dataset.prior.outputs
        elif dataset.node.is_volatile:
            return None
        else:
            data = read_build(store, next(iter(store.listed(BUILDS, own)))).parsed
        name, digest = "rows.jsonl", data.digest
        columns = {"columns": {"text": "text"}} if data.layout == "text" else {}
        spec = DatasetSpec.model_validate({"source": name, "checks": dataset.spec.checks} | columns)
        return scan(
            spec, Sources({name: store.path(digest)}, {name: digest}, are_stored=True), context
        )
    return None
