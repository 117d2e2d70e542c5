"""Asks a teacher or a rival, and keeps each answer in the store before it asks for more."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from textwrap import shorten
from typing import Generic, TypeVar

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import FieldPath, SoupError, suggest
from soupctl_crds.endpoints import ModelRef
from soupctl_crds.model import ModelSpec
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import AnyResource, Catalog, Context
from soupctl_reconcilers.events import Cancelled, Progress, Stored
from soupctl_reconcilers.outputs import AdapterOutputs, Data, ModelOutputs
from soupctl_reconcilers.records.media import in_words
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.responders.responder import Reply, Responder
from soupctl_reconcilers.store.builds import ANSWERS
from soupctl_reconcilers.store.store import BlobError

_RETRIES, _TIMEOUT = 8, 600
_ORIGIN = "derivedFrom"
SaidT = TypeVar("SaidT", bound=Data)


def inputs_of(ref: ModelRef, catalog: Catalog, at: FieldPath) -> dict[str, Address]:
    """Return the `model` and any `adapter` that it needs. An endpoint needs neither."""
    if ref.adapter:
        adapter = Address.of("adapter", ref.adapter)
        return {"adapter": adapter, "model": catalog.spec(adapter, AdapterSpec).inputs["model"]}
    if ref.url:
        return {}
    if (model := Address.of("model", ref.name)) not in catalog:
        remedy = suggest(ref.name, (each.name for each in catalog.labelled(ModelSpec, {})))
        raise SoupError(f"there is no {model}", remedy, field=(*at, "model"))
    return {"model": model}


def responder(ref: ModelRef, resource: AnyResource, context: Context, group: str = "") -> Responder:
    """Open the model, whose inputs have roles that begin with `group`."""
    from soupctl_reconcilers.responders.endpoint import Endpoint
    from soupctl_reconcilers.responders.local import Local

    if ref.url:

        def notify(words: str) -> None:
            context.progress.note(f"the {ref.role} {words}")

        return Endpoint(
            ref.url, ref.name, ref.api_key_env, _RETRIES, _TIMEOUT, notify, blobs=context.store.path
        )
    base = open_base(resource.input(f"{group}model", ModelOutputs), context)
    if not ref.adapter:
        return Local(base, None)
    adapter = resource.input(f"{group}adapter", AdapterOutputs)
    return Local(replace(base, tools=adapter.tools), context.store.checkout(adapter.files))


class Answers(Generic[SaidT]):
    """What one model gave, by the digest of each prompt. `key` stands for that model.

    Each batch names what its prompts were `derived_from`, so that a purge finds it.
    """

    def __init__(
        self, shape: type[SaidT], key: str, context: Context, derived_from: Sequence[str] = ()
    ) -> None:
        self.key, self._shape, self._context = key, shape, context
        self._origin = {_ORIGIN: list(derived_from)} if derived_from else {}

    @cached_property
    def said(self) -> dict[str, SaidT]:
        store, found = self._context.store, dict[str, SaidT]()
        for digest in store.listed(ANSWERS, self.key):
            with suppress(BlobError):
                if builders.is_trusted(digest, self.key, self._context):
                    batch = json.loads(store.read(digest))
                    for prompt in batch.keys() - {_ORIGIN}:
                        found.setdefault(prompt, self._shape.model_validate(batch[prompt]))
        return found

    def add(self, batch: Mapping[str, SaidT]) -> None:
        store, progress = self._context.store, self._context.progress
        self.said.update(batch)
        replies = {prompt: said.plain() for prompt, said in batch.items()}
        store.append(
            ANSWERS, self.key, digest := store.put(json.dumps({**replies, **self._origin}).encode())
        )
        progress.emit(Stored(progress.address, digest, self.key))


def ask(
    ref: ModelRef,
    model: Responder,
    prompts: Mapping[str, Record],
    max_tokens: int | None,
    progress: Progress,
) -> Iterator[dict[str, Reply]]:
    """Yield the replies by the names of their prompts, as soon as some are ready."""
    from soupctl_reconcilers.responders.endpoint import EndpointError

    names, done = list(prompts), 0
    try:
        for ready in model.replies(list(prompts.values()), max_tokens):
            yield {names[at]: reply for at, reply in ready.items()}
            progress.advance("generate", done := done + len(ready), len(prompts))
            if progress.stop_requested():
                raise Cancelled
    except EndpointError as error:
        remedy = "check it, and apply again: its answers so far are kept"
        if error.refused:
            begins = shorten(in_words(error.refused["messages"][-1]), 60)
            remedy = f"it was asked {begins!r}. Mend that prompt or the {ref.role}, and apply again"
        raise SoupError(f"the {ref.role} {error}", remedy) from None
