"""Asks a teacher or a rival, and keeps each answer in the store before it asks for more."""

import json
from collections.abc import Mapping
from contextlib import suppress
from textwrap import shorten

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import FieldPath, SoupError, suggest
from soupctl_crds.endpoints import ModelRef
from soupctl_crds.model import ModelSpec
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import AnyResource, Catalog, Context
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.responders.endpoint import Endpoint, EndpointError
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.responders.responder import Reply, Responder
from soupctl_reconcilers.store.builds import ANSWERS
from soupctl_reconcilers.store.store import BlobError

_RETRIES, _TIMEOUT = 8, 600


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
    if ref.url:

        def notify(words: str) -> None:
            context.progress.note(f"the {ref.role} {words}")

        return Endpoint(ref.url, ref.name, ref.api_key_env, _RETRIES, _TIMEOUT, notify)
    files = resource.input(f"{group}adapter", AdapterOutputs).files if ref.adapter else None
    base = open_base(resource.input(f"{group}model", ModelOutputs), context)
    return Local(base, context.store.checkout(files) if files else None)


class Answers:
    """The replies of one model, by the digest of each prompt. `key` stands for that model."""

    def __init__(self, key: str, context: Context) -> None:
        self.key, self._context, self.said = key, context, dict[str, Reply]()
        for digest in context.store.listed(ANSWERS, key):
            with suppress(BlobError):
                if builders.is_trusted(digest, key, context):
                    batch = json.loads(context.store.read(digest))
                    for prompt, said in batch.items():
                        self.said.setdefault(prompt, Reply.model_validate(said))

    def add(self, batch: Mapping[str, Reply]) -> None:
        store = self._context.store
        digest = store.put(json.dumps({p: said.plain() for p, said in batch.items()}).encode())
        store.append(ANSWERS, self.key, digest)
        self._context.scored[digest] = self.key
        self.said.update(batch)

    def ask(
        self,
        ref: ModelRef,
        model: Responder,
        prompts: Mapping[str, Record],
        max_tokens: int | None,
        if_cut_off: str = "",
    ) -> None:
        """Ask each prompt. A reply that is cut off has `if_cut_off` added to its name."""
        names, done, progress = list(prompts), 0, self._context.progress
        try:
            for ready in model.replies(list(prompts.values()), max_tokens):
                self.add(
                    {names[at] + (if_cut_off if r.is_cut_off else ""): r for at, r in ready.items()}
                )
                progress.advance("generate", done := done + len(ready), len(prompts))
                if progress.stop_requested():
                    raise Cancelled
        except EndpointError as error:
            remedy = "check it, and apply again: its answers so far are kept"
            if error.refused:
                begins = shorten(error.refused["messages"][-1]["content"], 60)
                remedy = (
                    f"it was asked {begins!r}. Mend that prompt or the {ref.role}, and apply again"
                )
            raise SoupError(f"the {ref.role} {error}", remedy) from None
