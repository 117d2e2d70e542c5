"""Asks a teacher, and keeps each answer in the store before it asks for more."""

import json
from collections.abc import Mapping
from contextlib import suppress
from textwrap import shorten

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.generation import Generate
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.contract.resource import AnyResource
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.releases import builders
from soupctl_reconcilers.responders.endpoint import Endpoint, EndpointError
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.responders.responder import Reply, Responder
from soupctl_reconcilers.store.builds import ANSWERS
from soupctl_reconcilers.store.store import BlobError

_RETRIES, _TIMEOUT = 8, 600


class Answers:
    """By the digest of each prompt. `key` stands for the teacher and how it is asked."""

    def __init__(self, key: str, context: Context) -> None:
        self._key, self._context, self.said = key, context, dict[str, Reply]()
        for digest in context.store.listed(ANSWERS, key):
            with suppress(BlobError):
                if builders.is_trusted(digest, key, context):
                    batch = json.loads(context.store.read(digest))
                    for prompt, said in batch.items():
                        self.said.setdefault(prompt, Reply.model_validate(said))

    def add(self, batch: Mapping[str, Reply]) -> None:
        store = self._context.store
        digest = store.put(json.dumps({p: said.plain() for p, said in batch.items()}).encode())
        store.append(ANSWERS, self._key, digest)
        self._context.scored[digest] = self._key
        self.said.update(batch)


def ask(
    dataset: AnyResource, prompts: Mapping[str, Record], answers: Answers, context: Context
) -> None:
    generate: Generate = dataset.spec.generate
    if not (keys := list(prompts)):
        return
    before, teacher = len(answers.said), _teacher(dataset, context)
    try:
        for ready in teacher.replies(list(prompts.values()), generate.max_new_tokens):
            answers.add({keys[at]: reply for at, reply in ready.items()})
            context.progress.advance("generate", len(answers.said) - before, len(prompts))
    except EndpointError as error:
        remedy = "check it, and apply again: its answers so far are kept"
        if error.refused:
            begins = shorten(error.refused["messages"][-1]["content"], 60)
            remedy = f"it was asked {begins!r}. Mend that prompt or the teacher, and apply again"
        raise SoupError(f"the teacher {error}", remedy) from None


def _teacher(dataset: AnyResource, context: Context) -> Responder:
    teacher = dataset.spec.generate.teacher
    if teacher.url:

        def notify(words: str) -> None:
            context.progress.note(f"the teacher {words}")

        return Endpoint(teacher.url, teacher.model, teacher.api_key_env, _RETRIES, _TIMEOUT, notify)
    adapter = dataset.input("adapter", AdapterOutputs) if "adapter" in dataset.upstream else None
    base = open_base(dataset.input("model", ModelOutputs), context)
    return Local(base, context.store.checkout(adapter.files) if adapter else None)
