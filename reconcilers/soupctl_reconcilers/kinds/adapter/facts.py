"""What a training depends on outside the lockfile: its rewards' code, and the columns they read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import canonical, digest_json
from soupctl_reconcilers.contract import Context, Finding, State
from soupctl_reconcilers.kinds.adapter.inputs import datasets_of, rows_of, train_of
from soupctl_reconcilers.kinds.adapter.recipe import Adapter
from soupctl_reconcilers.outputs import (
    DatasetOutputs,
)
from soupctl_reconcilers.records.snapshot import Tally
from soupctl_reconcilers.sources import loaded
from soupctl_reconcilers.store.store import BlobError

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Facts:
    sources: Mapping[str, str] = field(default_factory=dict)
    """The files of its reward functions."""
    digests: Mapping[str, str | None] = field(default_factory=dict)
    """Of those functions, and of the kept columns and the files that they read."""
    findings: tuple[Finding, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    """The digest of each file that its `command` is given."""


def reward_facts(resource: Adapter, context: Context) -> Facts:
    from soupctl_reconcilers.sources.rewards import code_digests, read_sources

    rewards, audit = train_of(resource).rewards, train_of(resource).audit
    sources = read_sources(rewards, context.root)
    sources |= read_sources(audit, context.root, ("spec", "train", "audit"))
    facts = Facts(sources, code_digests(rewards, sources) | code_digests(audit, sources, "audit"))
    if not any(reward.columns for reward in (*rewards, *audit)):
        return facts
    try:
        digests = [_kept_digest(resource, data, context) for data in datasets_of(resource)]
        digest = digest_json(digests) if digests else None
    except BlobError:
        # Only a pinned dataset goes unread, and its pin stands for its rows.
        digest = resource.prior.inputs.get("columns") if resource.prior else None
        unread = Finding(State.UNCHECKED, "the columns that its rewards use were not read")
        facts = replace(facts, findings=(unread,))
    return replace(facts, digests={**facts.digests, "columns": digest})


def _kept_digest(resource: Adapter, dataset: DatasetOutputs, context: Context) -> str:
    """Digest the training rows' values in the columns that rewards read."""
    readers = {
        column: (key, index)
        for key, rewards in train_of(resource).all_rewards.items()
        for index, reward in enumerate(rewards)
        for column in reward.columns
    }
    columns = sorted(readers)

    def compute() -> str:
        tally = Tally()
        for _, record in rows_of(dataset, context):
            kept = record.get("kept", {})
            if missing := next((column for column in columns if column not in kept), None):
                raise SoupError(
                    f"a dataset of this adapter does not keep `{missing}`",
                    "add it to the dataset's `keep`",
                    field=("spec", "train", *readers[missing], "columns"),
                )
            tally.add([canonical([kept[column] for column in columns])])
        return tally.digest

    key = dataset.digest, dataset.holdout_share, columns
    return context.cache.memo("kept columns", *key, compute=compute)


def shortcuts_of(resource: Adapter, facts: Facts, context: Context) -> list[str]:
    from soupctl_reconcilers.sources.rewards import shortcuts

    rows = (record for data in datasets_of(resource) for _, record in rows_of(data, context))
    return list(shortcuts(train_of(resource).rewards, facts.sources, loaded.watch(context), rows))
