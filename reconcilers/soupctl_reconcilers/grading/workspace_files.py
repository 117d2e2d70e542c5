"""The workspace files that grading rests on: those that are named, and those that they load."""

import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from soupctl_crds.diagnostics import SoupError

_NOT_THE_WORKSPACES = ("site-packages", "dist-packages", "__pycache__")
_watching: list["Loads"] = []


def read_text(root: Path, path: str) -> str:
    """Read a workspace file, the same whatever its line ends."""
    if not (root / path).is_file():
        raise SoupError(f"there is no file {path}", "paths start from the folder with manifests/")
    try:
        return (root / path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SoupError(f"{path} is not UTF-8", "save it as that") from None


class Loads:
    """The workspace files that a user's code imports, opens or runs, noted while it does so.

    No reading of the code could list them. Hidden files, such as `.env`, and installed packages
    do not count, and neither does a file that the code itself writes, such as a log.
    """

    def __init__(self, root: Path, digest: Callable[[str], str]) -> None:
        self.root, self._digest = root, digest
        self._read: dict[str, str] = {}
        self._ignored: set[str] = set()
        self._modules: dict[str, ModuleType] = {}

    @property
    def files(self) -> dict[str, str]:
        """The digest of each file as it was first read, by its path from the workspace."""
        return {name: self._read[name] for name in sorted(self._read.keys() - self._ignored)}

    @contextmanager
    def running(self, script: Path) -> Iterator[None]:
        """Run from the workspace as a script would, with modules that no other run shares."""
        _listen()
        self._ignored.add(self._name(script) or "")
        settings = sys.path, sys.dont_write_bytecode
        sys.path, sys.dont_write_bytecode = [*sys.path, str(script.parent), str(self.root)], True
        sys.modules.update(self._modules)
        before = set(sys.modules)
        _watching.append(self)
        try:
            with chdir(self.root):
                yield
        finally:
            _watching.remove(self)
            sys.path, sys.dont_write_bytecode = settings
            for name in sys.modules.keys() - before:
                self._take_in(name, sys.modules[name])
            for name in self._modules:
                sys.modules.pop(name, None)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Take one of Python's audit events."""
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._ignored.add(self._name(arguments[0]) or "")
        elif event in ("open", "sqlite3.connect"):
            self._note(arguments[0])
        elif event == "subprocess.Popen":
            for word in filter(os.path.isfile, arguments[1]):
                self._note(word)

    def _take_in(self, name: str, module: ModuleType) -> None:
        about = getattr(module, "__dict__", {})
        self._note(file := about.get("__file__"))
        if any(map(self._name, [file] if file else about.get("__path__") or ())):
            self._modules[name] = module

    def _note(self, path: object) -> None:
        if (name := self._name(path)) and name not in self._read:
            self._read[name] = ""  # Hashing opens it again.
            self._read[name] = self._digest(name)

    def _name(self, path: object) -> str | None:
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        whole = Path(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100  (links stay as they are)
        if not whole.is_relative_to(self.root) or whole.is_relative_to(_standard_library()):
            return None
        inside = whole.relative_to(self.root)
        if any(part.startswith(".") or part in _NOT_THE_WORKSPACES for part in inside.parts):
            return None
        return inside.as_posix()


@cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


@cache
def _listen() -> None:
    """Add the audit hook once, since Python cannot remove one."""
    _standard_library()
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _watching:
        _watching[-1].hear(event, arguments)
