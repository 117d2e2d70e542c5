"""Asks a teacher, and keeps each answer in the store before it asks for more."""

import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from itertools import islice
from textwrap import shorten

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.generation import Generate
from soupctl_reconcilers.artifacts import builders
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.contract.resource import AnyResource
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.grading.calls import Calls
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.inputs.bases import open_base
from soupctl_reconcilers.outputs import AdapterOutputs, Data, ModelOutputs
from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.store.builds import ANSWERS
from soupctl_reconcilers.store.store import BlobError

_AT_ONCE, _BATCH = 4, 32
_RETRIES, _TIMEOUT = 8, 600


class Said(Data):
    text: str
    reasoning: str = ""
    is_cut_off: bool = False
    calls: tuple[tuple[str, str], ...] = ()
    """Each tool's name, and its arguments as JSON."""

    @property
    def is_usable(self) -> bool:
        try:
            arguments = [json.loads(text) for _, text in self.calls]
        except (ValueError, RecursionError):
            return False
        return bool(self.text or arguments) and all(isinstance(each, dict) for each in arguments)


class Answers:
    """By the digest of each prompt. `key` stands for the teacher and how it is asked."""

    def __init__(self, key: str, context: Context) -> None:
        self._key, self._context, self.said = key, context, dict[str, Said]()
        for digest in context.store.listed(ANSWERS, key):
            with suppress(BlobError):
                if builders.is_trusted(digest, key, context):
                    batch = json.loads(context.store.read(digest))
                    for prompt, said in batch.items():
                        self.said.setdefault(prompt, Said.model_validate(said))

    def add(self, batch: Mapping[str, Said]) -> None:
        store = self._context.store
        digest = store.put(json.dumps({p: said.plain() for p, said in batch.items()}).encode())
        store.append(ANSWERS, self._key, digest)
        self._context.scored[digest] = self._key
        self.said.update(batch)


def ask(
    dataset: AnyResource, prompts: Mapping[str, Record], answers: Answers, context: Context
) -> None:
    generate: Generate = dataset.spec.generate
    before = len(answers.said)

    def keep(batch: Mapping[str, Said]) -> None:
        answers.add(batch)
        context.progress.advance("generate", len(answers.said) - before, len(prompts))

    if not prompts:
        return
    if generate.teacher.url:
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for batch in _batches(prompts, _BATCH):
                list(pool.map(lambda p: keep({p: _over_http(generate, prompts[p])}), batch))
        return
    from soupctl_reconcilers.llm.inference.scoring import Scorer

    adapter = dataset.input("adapter", AdapterOutputs) if "adapter" in dataset.upstream else None
    base = open_base(dataset.input("model", ModelOutputs), context)
    with Scorer(base, context.store.checkout(adapter.files) if adapter else None) as scorer:
        for batch in _batches(prompts, _BATCH):
            rows = [(number, _with_a_blank_answer(prompts[p])) for number, p in enumerate(batch, 1)]
            given = scorer.generate(rows, generate.max_new_tokens, Progress())
            keep({p: _said(answer, prompts[p]) for p, answer in zip(batch, given, strict=True)})


def require_key(generate: Generate) -> str | None:
    variable = generate.teacher.api_key_env
    if variable and not os.environ.get(variable, "").strip():
        field = ("spec", "generate", "teacher", "apiKeyEnv")
        raise SoupError(f"{variable} is not set", "set it to the teacher's key", field=field)
    return os.environ[variable].strip() if variable else None


def _batches(prompts: Mapping[str, Record], size: int) -> Iterator[list[str]]:
    keys = iter(prompts)
    return iter(lambda: list(islice(keys, size)), [])


def _with_a_blank_answer(prompt: Record) -> Record:
    """The decoder writes in the place of a row's last answer."""
    return {**prompt, "messages": [*prompt["messages"], Message(role="assistant", content="-")]}


def _said(answer: Answer, prompt: Record) -> Said:
    calls = answer.calls if "tools" in prompt else Calls()
    return Said(
        text=answer.reply.strip() if calls == Calls() else "",
        reasoning=answer.reasoning or "",
        is_cut_off=answer.unfinished or not answer.stopped,
        calls=tuple(calls.elements()) if calls else (),
    )


def _over_http(generate: Generate, prompt: Record) -> Said:
    from soupctl_reconcilers.clients.http import PostError, post_json

    teacher, remedy = generate.teacher, "check it, and apply again: its answers so far are kept"
    request = {
        "model": teacher.model,
        **prompt,
        "temperature": 0,
        "max_tokens": generate.max_new_tokens,
    }
    try:
        url, key = f"{teacher.url}/chat/completions", require_key(generate)
        body = post_json(url, request, retries=_RETRIES, timeout=_TIMEOUT, key=key)
        choice = json.loads(body)["choices"][0]
        called = (call["function"] for call in choice["message"].get("tool_calls") or ())
        return Said(
            text=(choice["message"].get("content") or "").strip(),
            reasoning=choice["message"].get("reasoning_content") or "",
            is_cut_off=choice.get("finish_reason") in ("length", "content_filter"),
            calls=tuple((each["name"], each["arguments"]) for each in called),
        )
    except PostError as error:
        if error.status == HTTPStatus.BAD_REQUEST:
            begins = shorten(prompt["messages"][-1]["content"], 60)
            remedy = f"it was asked {begins!r}. Mend that prompt or the teacher, and apply again"
        raise SoupError(f"the teacher {error}", remedy) from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise SoupError("the teacher's reply is no chat completion", remedy) from None
