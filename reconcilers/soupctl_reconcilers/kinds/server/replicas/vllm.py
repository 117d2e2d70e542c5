"""vLLM and SGLang, which hold one base and load adapters on request."""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.formats.limits import RSLORA, Shape
from soupctl_reconcilers.kinds.server.replicas.replica import Replica, ReplicaError
from soupctl_reconcilers.outputs import Seal

_MOST_RANK = 512
_OLDEST = (0, 33)
"""Before it, the prefix cache goes by the name alone, or `load_inplace` sticks to each request."""


class Vllm(Replica):
    @classmethod
    def objections(cls, shape: Shape) -> Iterator[str]:
        if shape.variant:
            yield f"cannot load an adapter with {shape.variant}"
        if (shape.rank or 0) > _MOST_RANK:
            yield f"cannot load an adapter with a rank over {_MOST_RANK}"

    def listed(self) -> dict[str, str | None]:
        return {card["id"]: str(card.get("root")) for card in self.cards() if card.get("parent")}

    def load(self, name: str, seal: Seal) -> None:
        """Its prefix cache goes by name and path, so the same folder is spelt anew each time."""
        self._require_supported()
        path, was = self.directory.mounted(seal), self.listed().get(name)
        path = f"{was}/." if was and posixpath.normpath(was) == path else path
        body = {"lora_name": name, "lora_path": path, "load_inplace": was is not None}
        self.call("POST", "/v1/load_lora_adapter", body)

    def unload(self, name: str) -> None:
        self.call("POST", "/v1/unload_lora_adapter", {"lora_name": name})

    @contextmanager
    def bare(self, seal: Seal) -> Iterator[str]:
        yield self._base

    def _require_supported(self) -> None:
        with self.reading():
            version = str(json.loads(self.call("GET", "/version"))["version"])[:40]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
            oldest = ".".join(map(str, _OLDEST))
            message = f"{self.url} runs vLLM {version}, which cannot replace an adapter safely"
            raise SoupError(message, f"upgrade it to {oldest} or later")

    @cached_property
    def _base(self) -> str:
        with self.reading():
            base, *_ = (card["id"] for card in self.cards() if not card.get("parent"))
            return str(base)


class Sglang(Vllm):
    """It loads an unloaded name again, from its old path, as soon as a request asks for it."""

    @classmethod
    def objections(cls, shape: Shape) -> Iterator[str]:
        if shape.variant:
            yield f"cannot load an adapter with {shape.variant}"
        for key in shape.scaling:
            setting = "useRslora" if key == RSLORA else key
            yield f"ignores `{setting}`, and so would answer otherwise than was gated"

    def load(self, name: str, seal: Seal) -> None:
        path, was = self.directory.mounted(seal), self.listed().get(name)
        with self.directory.hiding(was if was != path else None):
            if was:
                self._unload(name)
            try:
                self.call("POST", "/load_lora_adapter", {"lora_name": name, "lora_path": path})
            except ReplicaError:
                if self.listed().get(name) != path:  # Else a request was quicker.
                    raise

    def unload(self, name: str) -> None:
        with self.directory.hiding(self.listed().get(name)):
            self._unload(name)

    def _unload(self, name: str) -> None:
        self.call("POST", "/unload_lora_adapter", {"lora_name": name})

    def model(self, name: str) -> str:
        return f"{self._base}:{name}"
