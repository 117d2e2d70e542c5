"""What a training reads from its model, datasets and parent, and what it requires of them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.training import Train
from soupctl_reconcilers.bases.model_files import cannot_take, open_base
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.adapter.recipe import Adapter
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.methods import METHODS
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    DatasetOutputs,
    ModelOutputs,
)
from soupctl_reconcilers.outputs.adapter import LearntTools
from soupctl_reconcilers.records import catalogue
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.snapshot import read_rows

if TYPE_CHECKING:
    from soupctl_reconcilers.records.sample import Choice

_HOLDS = {
    "conversation": "prompts with answers",
    "preference": "preference pairs",
    "labelled": "answers labelled good or bad",
    "text": "raw text",
    "prompts": "prompts with no answers",
}


def train_of(resource: Adapter) -> Train:
    assert resource.spec.train is not None
    return resource.spec.train


def datasets_of(resource: Adapter) -> list[DatasetOutputs]:
    """Return all the datasets, or none while any is unknown."""
    known = [resource.known(role, DatasetOutputs) for role in train_of(resource).datasets]
    return [dataset for dataset in known if dataset] if all(known) else []


def parent_of(resource: Adapter) -> AdapterOutputs | None:
    return resource.known("from", AdapterOutputs) if train_of(resource).parent else None


def rows_of(dataset: DatasetOutputs, context: Context, *, held_out: bool = False) -> Iterator[Row]:
    snapshot = context.store.path(dataset.digest, reread=True)
    return read_rows(snapshot, dataset, "holdout" if held_out else "train")


def validation_rows(resource: Adapter, context: Context) -> "Choice | None":
    from soupctl_reconcilers.records.sample import choose

    datasets, most = datasets_of(resource), resource.spec.execution.validation_rows
    if not (most and any(dataset.holdout.rows for dataset in datasets)):
        return None
    held = chain.from_iterable(rows_of(dataset, context, held_out=True) for dataset in datasets)
    trained = chain.from_iterable(rows_of(dataset, context) for dataset in datasets)
    # Numbered afresh, since two datasets have the same numbers.
    return choose(enumerate(record for _, record in held), trained, most)


def base_of(resource: Adapter, context: Context) -> Base:
    """Return the base, to be prompted with as much of the tools as the training asks."""
    base, shown = (
        open_base(resource.input("model", ModelOutputs), context),
        train_of(resource).tools,
    )
    if shown == "full":
        return base
    first: dict[str | None, str] = {}
    for role, data in zip(train_of(resource).datasets, datasets_of(resource), strict=True):
        for number, record in rows_of(data, context):
            digest = catalogue.digest_of(record["tools"]) if record.get("tools") else None
            first.setdefault(digest, f"row {number:,} of {resource.node.inputs[role]}")
    at, (learnt, *others) = ("spec", "train", "tools"), first
    if others:
        message = f"{' and '.join(list(first.values())[:2])} have different tools"
        raise SoupError(
            message, "give every row the same catalogue, or set `tools: full`", field=at
        )
    if learnt is None:
        raise SoupError("the rows have no `tools` to learn", "remove `tools`", field=at)
    return replace(base, tools=LearntTools(catalogue=learnt, shown=shown))


def require_a_row_for_each_process(resource: Adapter) -> None:
    processes, rows = resource.spec.execution.processes, train_of(resource).batch_size
    if processes > rows:
        raise SoupError(
            f"{processes:,} processes cannot share a batch of {count(rows, 'row')}",
            "lower `processes`: `batchSize` counts the rows of all of them together",
            field=("spec", "execution", "processes"),
        )


def require_rows(resource: Adapter) -> None:
    spec = train_of(resource)
    for index, (portion, dataset) in enumerate(
        zip(spec.dataset, datasets_of(resource), strict=True)
    ):
        at, holds = ("spec", "train", "dataset", index), _HOLDS[dataset.layout]
        methods = [name for name, traits in METHODS.items() if dataset.layout in traits.layouts]
        if not dataset.train.rows:
            message = f"dataset/{portion.name} has no rows outside its holdout"
            raise SoupError(message, "lower its `holdout`", field=at)
        if spec.method not in methods and not spec.command:
            raise SoupError(
                f"dataset/{portion.name} holds {holds}, which `{spec.method}` cannot learn from",
                "use " + " or ".join(f"`method: {method}`" for method in methods)
                if methods
                else "have a teacher answer them, in a Dataset with `generate`",
                field=at,
            )


def require_encoders(resource: Adapter, context: Context) -> None:
    spec, model = train_of(resource), resource.known("model", ModelOutputs)
    for index, data in enumerate(datasets_of(resource)):
        at = "spec", "train", "dataset", index
        if words := cannot_take(model, data, context):
            message = f"dataset/{spec.dataset[index].name} has {data.media}, and {words}"
            raise SoupError(message, "name a base that does", field=at)
        if data.media and resource.spec.execution.shard:
            message = "a base that is sharded cannot encode media"
            raise SoupError(message, "use `offload`", field=("spec", "execution", "shard"))
