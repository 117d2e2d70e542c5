"""What every type of server implements, and the OpenAI routes that they share."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any, ClassVar

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import Format
from soupctl_reconcilers.clients.http import PostError, post_json
from soupctl_reconcilers.formats.limits import Shape
from soupctl_reconcilers.kinds.server.directory import Directory
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.responders.endpoint import Endpoint, EndpointError

_TO_LIST, _TO_ANSWER = 10, 120
"""Seconds. An answer may have to wait for a model to load."""


class ReplicaError(SoupError):
    """A replica could not be asked. That says nothing about what it serves."""


class Replica(ABC):
    format: ClassVar[Format] = "peft"
    options: ClassVar[Mapping[str, Any]] = {}
    """For each request of log-probabilities."""

    def __init__(self, url: str, directory: Directory) -> None:
        self.url, self.directory = url, directory

    @classmethod
    def objections(cls, shape: Shape) -> Iterator[str]:
        """Yield why it cannot serve such an adapter, in words that follow its type."""
        return iter(())

    @abstractmethod
    def listed(self) -> dict[str, str | None]:
        """Map each name that it answers to onto the folder of that adapter."""

    @abstractmethod
    def load(self, name: str, seal: Seal) -> None:
        """Read the files anew, in the place of whatever has that name."""

    @abstractmethod
    def unload(self, name: str) -> None: ...

    @abstractmethod
    def bare(self, seal: Seal) -> AbstractContextManager[str]:
        """Give the model to ask for, to be answered by that version's base with no adapter."""

    def has_another_base(self, name: str, seal: Seal) -> bool:
        """Return whether the name is set up with another base than that version is to have."""
        return False

    def model(self, name: str) -> str:
        return name

    @contextmanager
    def asking(self, model: str, options: Mapping[str, Any]) -> Iterator[Endpoint]:
        """Give a responder for one of its models. Its failures are those of this replica."""
        variable = self.directory.spec.api_key_env if self._key else None
        try:
            yield Endpoint(f"{self.url}/v1", model, variable, 0, _TO_ANSWER, options=options)
        except EndpointError as error:
            raise self.error(str(error)) from None

    def cards(self, query: str = "") -> list[dict[str, Any]]:
        with self.reading():
            reply = self.call(
                "GET", f"/v1/models{query}", timeout=_TO_ANSWER if query else _TO_LIST
            )
            return [{**card, "id": str(card["id"])} for card in json.loads(reply)["data"]]

    def call(
        self, method: str, path: str, body: object = None, timeout: float = _TO_ANSWER
    ) -> bytes:
        try:
            url, key = self.url + path, self._key
            return post_json(url, body, retries=0, timeout=timeout, key=key, method=method)
        except PostError as error:
            if error.status and 300 <= error.status < 400:
                raise self.error(
                    "answered with a redirect", "list each replica's own address"
                ) from None
            raise self.error(str(error)) from None

    def error(self, words: str, remedy: str = "see to that server") -> ReplicaError:
        return ReplicaError(f"{self.url} {words}", remedy)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self.error(f"does not answer as {self.directory.spec.type} does") from error

    @cached_property
    def _key(self) -> str | None:
        if (variable := self.directory.spec.api_key_env) and not os.environ.get(
            variable, ""
        ).strip():
            raise self.error(f"needs a key, and {variable} is not set", "set it")
        return os.environ[variable].strip() if variable else None
