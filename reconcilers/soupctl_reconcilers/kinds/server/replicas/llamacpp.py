"""llama.cpp's router, which runs a process for each section of a presets file."""

import posixpath
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.server import SPECIAL_IN_PRESETS
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.kinds.server.replicas.replica import Replica, ReplicaError
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.releases.layout import CHAT_TEMPLATE, GGUF

PRESETS = "presets.ini"
_TO_STOP = 30


class LlamaCpp(Replica):
    format = "gguf"
    options: ClassVar[Mapping[str, Any]] = {"cache_prompt": False, "grammar": 'root ::= "a"'}
    """The probabilities are those before the grammar, which keeps half a character from failing."""

    def listed(self) -> dict[str, str | None]:
        return {
            name: path and posixpath.dirname(path) for name, path in self._given("--lora").items()
        }

    def has_another_base(self, name: str, seal: Seal) -> bool:
        return self._given("--model").get(name) not in (None, self.directory.mounted_base(seal))

    def load(self, name: str, seal: Seal) -> None:
        """A section that changes has its process restarted. Any other is stopped by name."""
        folder = self.directory.mounted(seal)
        is_listed = self.listed().get(name) == folder
        template = (
            {"chat-template-file": f"{folder}/{CHAT_TEMPLATE}"}
            if CHAT_TEMPLATE in seal.files
            else {}
        )
        base = self.directory.mounted_base(seal)
        self._set(name, {"model": base, "lora": f"{folder}/{GGUF}", **template})
        if is_listed:
            self._stop(name)
        if self.listed().get(name) != folder:
            remedy = f"start it with `--models-preset {self.directory.spec.dir}/{PRESETS}`"
            raise self.error(f"has not taken up the section for {name}", remedy)

    def unload(self, name: str) -> None:
        self._set(name, None)

    @contextmanager
    def bare(self, seal: Seal) -> Iterator[str]:
        name = f"{self.directory.name}@_base"
        self._set(name, {"model": self.directory.mounted_base(seal)})
        try:
            yield name
        finally:
            self._set(name, None)

    def _given(self, option: str) -> dict[str, str | None]:
        """Map each name to the value of one of its process's options."""
        with self.reading():
            return {
                card["id"]: dict(pairwise(card["status"]["args"])).get(option)
                for card in self.cards()
            }

    def _stop(self, name: str) -> None:
        """The next request starts it again."""
        with suppress(ReplicaError):  # It is not running.
            self.call("POST", "/models/unload", {"model": name})
        deadline = time.monotonic() + _TO_STOP
        with self.reading():
            while time.monotonic() < deadline and any(
                card["id"] == name and card["status"]["value"] == "loaded" for card in self.cards()
            ):
                time.sleep(0.05)

    def _set(self, name: str, settings: Mapping[str, str] | None) -> None:
        presets = self.directory.path.parent / PRESETS
        set_section(presets, name, settings)
        self.cards("?reload=1")


def set_section(presets: Path, name: str, settings: Mapping[str, str] | None) -> None:
    """Every other section stays as it was written."""
    if unfit := [value for value in (settings or {}).values() if SPECIAL_IN_PRESETS.search(value)]:
        raise SoupError(f"llama.cpp's presets cannot hold the path {unfit[0]!r}", "rename it")
    presets.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(presets.with_name(f".{PRESETS}.lock")):
        sections = re.split(r"(?m)^(?=\[)", presets.read_text("utf-8") if presets.exists() else "")
        kept = [
            f"{s.rstrip()}\n\n" for s in sections if s.strip() and not s.startswith(f"[{name}]")
        ]
        own = (
            [f"[{name}]\n", *(f"{key} = {value}\n" for key, value in settings.items())]
            if settings
            else []
        )
        write_atomically(presets, "".join([*kept, *own]).encode())
