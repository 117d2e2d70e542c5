"""How one snapshot of a dataset differs from another."""

from contextlib import suppress

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.records.fingerprints import Fingerprints


def difference(before: str, after: str, context: Context) -> tuple[int, int] | None:
    """Count the rows added and removed between two snapshots, if the earlier one is at hand."""

    def compare() -> list[int]:
        from soupctl_reconcilers.records.canonical import unmarked

        earlier = context.cache.blob(before)
        if context.purpose is not Purpose.OFFLINE:
            earlier = context.store.path(before)
        with earlier.open("rb") as old_lines, context.cache.blob(after).open("rb") as new_lines:
            old, new = (
                Fingerprints(unmarked(line)[0] for line in each) for each in (old_lines, new_lines)
            )
        return [new.count_not_in(old), old.count_not_in(new)]

    with suppress(SoupError, FileNotFoundError):
        added, removed = context.cache.memo("difference", before, after, compute=compare)
        return added, removed
    return None
