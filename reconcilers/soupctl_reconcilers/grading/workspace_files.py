"""The workspace files that grading rests on: those that are named, and those that they load."""

import os
import re
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from soupctl_crds.diagnostics import SoupError

_NOT_THE_WORKSPACES = ("site-packages", "dist-packages", "__pycache__")
_WORD = re.compile(r"""[^\s"'`;&|<>()=,]+""")
_QUOTED = re.compile(r"""(?<=["'])[\w./ -]{1,200}\.\w+(?=["'])""")
_TICK_NS = 10_000_000
"""A file's times come from a coarser clock."""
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
    """The workspace files that a user's code imports, opens, lists or runs, noted as it does so.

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
        before, began = set(sys.modules), time.time_ns() - _TICK_NS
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
            self._ignored.update(self._written_since(began))

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Take one of Python's audit events."""
        match event, arguments:
            case "open", (path, _, flags) if flags & (os.O_WRONLY | os.O_CREAT):
                self._ignored.add(self._name(path) or "")
            case "open", (path, None, _):  # From `os.open`, whose path may start anywhere.
                self._note_files([path])
            case "open" | "sqlite3.connect", (path, *_):
                self._note(path)
            case "os.scandir" | "os.listdir", (path,) if not _is_importing():
                self._note(path)
            case "os.system", (command,):
                self._note_files(_WORD.findall(os.fsdecode(command)))
            case "subprocess.Popen", (_, words, folder, _):
                words = [*map(os.fsdecode, words)]
                words += _WORD.findall(" ".join(words))
                self._note_files(Path(os.fsdecode(folder or ""), word) for word in words)

    def note_named_in(self, source: str) -> None:
        """A compiled library opens files unheard, so any file whose path is in quotes counts."""
        self._note_files(self.root / path for path in _QUOTED.findall(source))

    def _written_since(self, began: int) -> Iterator[str]:
        for name in self._read.keys() - self._ignored:
            with suppress(OSError):
                if began <= (self.root / name).stat().st_mtime_ns <= time.time_ns():
                    yield name

    def _take_in(self, name: str, module: ModuleType) -> None:
        about = getattr(module, "__dict__", {})
        self._note(file := about.get("__file__"))
        if any(map(self._name, [file] if file else about.get("__path__") or ())):
            self._modules[name] = module
            if file:
                self.note_named_in(Path(file).read_text("utf-8", "replace"))

    def _note_files(self, paths: Iterable[Any]) -> None:
        for path in filter(os.path.isfile, paths):
            self._note(path)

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
        return inside.as_posix() if inside.parts else None


def _is_importing() -> bool:
    """Python lists folders to find modules, and only the module that it finds counts."""
    return "importlib" in sys._getframe(3).f_code.co_filename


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
