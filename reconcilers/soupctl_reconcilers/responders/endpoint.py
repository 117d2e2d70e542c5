"""A model behind an OpenAI-compatible API."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.records.media import Blobs, no_blobs
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.responders import chat_completions
from soupctl_reconcilers.responders.chat_completions import Json
from soupctl_reconcilers.responders.responder import Reply, Responder

_AT_ONCE = 4
_LIKELIEST = 10
_BAD_REQUEST = (400, 422)
_UNPARSED = ("Failed to parse input at", "The model produced output that does not match")
_CONSEQUENCES = {
    "temperature": "refuses temperature 0, so it is asked without one and its answers may vary",
    "max_tokens": "refuses `max_tokens`, so it is sent `max_completion_tokens`",
}


class EndpointError(Exception):
    """Its message ends a sentence that begins with who was asked."""

    def __init__(self, message: str, refused: Record | None = None) -> None:
        super().__init__(message)
        self.refused = refused
        """The prompt, if the endpoint found fault with the request."""


@dataclass
class Endpoint(Responder):
    url: str
    """The API's base, up to `/v1`."""
    model: str
    key_variable: str | None
    retries: int
    timeout: float
    notify: Callable[[str], None] = lambda _: None
    """It is told, once, of each setting that the endpoint refuses."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further fields for each request, which only some servers know."""
    counts_garble: bool = False
    """Output that llama.cpp cannot parse is the model's fault, and counts as no answer."""
    blobs: Blobs = no_blobs
    _refused: set[str] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def replies(
        self, prompts: Sequence[Record], max_tokens: int | None
    ) -> Iterator[dict[int, Reply]]:
        """After a failure nothing more is asked, and what was under way is still yielded."""
        failures = list[Exception]()

        def ask(at: int) -> dict[int, Reply]:
            try:
                return {} if failures else {at: self._reply(prompts[at], max_tokens)}
            except (EndpointError, SoupError) as failure:
                failures.append(failure)
                return {}

        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            asked = as_completed([pool.submit(ask, at) for at in range(len(prompts))])
            yield from filter(None, (each.result() for each in asked))
        finally:
            pool.shutdown(cancel_futures=True)
        if failures:
            raise failures[0]

    def first_token(self, prompt: Record) -> dict[str, float]:
        """Return the log-probabilities of the likeliest first tokens. It takes raw text too."""
        if "text" in prompt:
            path, asked = "completions", {"prompt": prompt["text"], "logprobs": _LIKELIEST}
        else:
            top = {"logprobs": True, "top_logprobs": _LIKELIEST}
            path, asked = "chat/completions", chat_completions.request(prompt, self.blobs) | top
        if (found := chat_completions.first_token(self._post(path, prompt, asked, 1))) is None:
            raise EndpointError("gave log-probabilities that cannot be read")
        return found

    def _reply(self, prompt: Record, max_tokens: int | None) -> Reply:
        began = time.monotonic()
        body = self._post(
            "chat/completions", prompt, chat_completions.request(prompt, self.blobs), max_tokens
        )
        if not body and self.counts_garble:
            return Reply(text="", is_cut_off=True)
        if (reply := chat_completions.reply(body)) is None:
            raise EndpointError("gave a reply that is no chat completion")
        if chat_completions.has_failed(body):
            raise EndpointError("broke off a reply with an error")
        usage = chat_completions.usage(body, round(time.monotonic() - began, 3))
        return reply.model_copy(update={"usage": usage})

    def _post(self, path: str, prompt: Record, asked: Json, max_tokens: int | None) -> bytes:
        from soupctl_reconcilers.clients.http import PostError, post_json

        settings = self._settings(max_tokens)
        request = {"model": self.model, **asked, **self.options, **settings}
        url, key = f"{self.url}/{path}", key_in(self.key_variable)
        try:
            return post_json(url, request, retries=self.retries, timeout=self.timeout, key=key)
        except PostError as error:
            if self.counts_garble and error.reason.startswith(_UNPARSED):
                return b""
            if error.status not in _BAD_REQUEST:
                raise EndpointError(str(error)) from None
            if not self._gives_way(settings, error.reason):
                raise EndpointError(str(error), prompt) from None
            return self._post(path, prompt, asked, max_tokens)

    def _settings(self, max_tokens: int | None) -> dict[str, int]:
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        sampling = {} if "temperature" in self._refused else {"temperature": 0}
        return sampling | ({} if max_tokens is None else {limit: max_tokens})

    def _gives_way(self, settings: dict[str, int], reason: str) -> bool:
        """A reasoning model takes no temperature, and has another name for the limit."""
        signs = {"temperature": "temperature", "max_tokens": "max_completion_tokens"}
        named = [
            name for name, sign in signs.items() if name in settings and sign in reason.lower()
        ]
        with self._lock:
            for name in set(named) - self._refused:
                self._refused.add(name)
                self.notify(f"{_CONSEQUENCES[name]}: {reason}")
        return bool(named)


def key_in(variable: str | None) -> str | None:
    """Return the API key that an environment variable holds, which must not be blank."""
    if variable and not os.environ.get(variable, "").strip():
        raise SoupError(f"{variable} is not set", "set it to the endpoint's key")
    return os.environ[variable].strip() if variable else None
