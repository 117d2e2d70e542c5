"""vLLM and SGLang, which hold one base and load adapters on request."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from soupctl_reconcilers.kinds.server.replicas.replica import Replica
from soupctl_reconcilers.outputs import Seal


class Vllm(Replica):
    def listed(self) -> dict[str, str | None]:
        return {card["id"]: str(card.get("root")) for card in self.cards() if card.get("parent")}

    def load(self, name: str, seal: Seal) -> None:
        """Its prefix cache goes by name and path, so the same folder is spelt anew each time."""
        path, was = self.directory.mounted(seal), self.listed().get(name)
        path = f"{was}/." if was and posixpath.normpath(was) == path else path
        body = {"lora_name": name, "lora_path": path, "load_inplace": was is not None}
        self.call("POST", "/v1/load_lora_adapter", body)

    def unload(self, name: str) -> None:
        self.call("POST", "/v1/unload_lora_adapter", {"lora_name": name})

    @contextmanager
    def bare(self) -> Iterator[str]:
        yield self._base

    @cached_property
    def _base(self) -> str:
        with self.reading():
            base, *_ = (card["id"] for card in self.cards() if not card.get("parent"))
            return str(base)


class Sglang(Vllm):
    def load(self, name: str, seal: Seal) -> None:
        if name in self.listed():
            self.unload(name)
        body = {"lora_name": name, "lora_path": self.directory.mounted(seal)}
        self.call("POST", "/load_lora_adapter", body)

    def unload(self, name: str) -> None:
        self.call("POST", "/unload_lora_adapter", {"lora_name": name})

    def model(self, name: str) -> str:
        return f"{self._base}:{name}"
