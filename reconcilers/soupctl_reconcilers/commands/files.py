"""The workspace files that a command is given, and which are therefore part of its identity."""

import glob
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from soupctl_crds.diagnostics import FieldPath, SoupError
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.disk.files import hash_file

MAX_FILES = 10_000
_NEVER = {"__pycache__", "soupctl.lock"}


def listed(root: Path, patterns: Iterable[str], at: FieldPath = ()) -> list[str]:
    """Return the files that these name. A folder or a glob takes no hidden file, cache or lock."""
    names = set[str]()
    for index, pattern in enumerate(patterns):
        is_named = (root / pattern).exists()
        found = [pattern] if is_named else glob.iglob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        is_empty = True
        for name in (each for match in found for each in _within(root, match)):
            names.add(name)
            is_empty = False
            if len(names) > MAX_FILES:
                message = f"these are more than the limit of {MAX_FILES:,} files"
                raise SoupError(message, "name a lockfile, not what it installs", field=at)
        if is_empty:
            remedy = "paths start from the folder that holds manifests/"
            raise SoupError(f"{pattern} matches no file", remedy, field=(*at, index))
    return sorted(names)


def digests(patterns: Iterable[str], context: Context, at: FieldPath) -> dict[str, str]:
    paths = {name: context.root / name for name in listed(context.root, patterns, at)}
    found = context.cache.digests(paths.values())
    return {name: found[path] for name, path in paths.items()}


def copy(sources: Mapping[str, tuple[Path, str]], folder: Path) -> None:
    """Copy each to its name, if it still has the digest beside it. A `#!` makes it executable."""
    folder.mkdir(exist_ok=True)
    for name, (path, digest) in sources.items():
        (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if hash_file(shutil.copyfile(path, target)) != digest:
            raise SoupError(f"{name} changed after it was planned", "apply again")
        with target.open("rb") as file:
            target.chmod(0o700 if file.read(2) == b"#!" else 0o600)


def _within(root: Path, name: str) -> Iterator[str]:
    for path in [root / name] if (root / name).is_file() else _walk(root / name):
        if path.is_file() and _NEVER.isdisjoint((own := path.relative_to(root)).parts):
            yield own.as_posix()


def _walk(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(folder, name) for name in files if not name.startswith("."))
