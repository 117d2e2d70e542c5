"""What git knows about a workspace. This is the only home of GitPython."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.builds import Origin

if TYPE_CHECKING:
    from git import Git

_DIFF = ("-c", "core.bigFileThreshold=16m", "diff", "--no-ext-diff", "--no-color", "--full-index")


@dataclass(frozen=True)
class Commit:
    id: str
    date: str
    author: str
    subject: str


class Checkout:
    """Paths are relative to the workspace, which may lie anywhere in the repository, or in none."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._git = _open(root)

    @property
    def exists(self) -> bool:
        return self._git is not None

    def origin(self, files: Iterable[str]) -> tuple[Origin, bytes]:
        """The commit, and how these files differ from it. They may be globs."""
        commit = self._text("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1))
        if not commit:
            return Origin(), b""
        top = Path(self._text("rev-parse", "--show-toplevel")).resolve()
        inside = sorted(
            f for f in files if Path(os.path.normpath(self.root / f)).is_relative_to(top)
        )
        patch = b""
        if paths := [f":({magic}){file}" for file in inside for magic in ("literal", "glob")]:
            patch = self._run(*_DIFF, "HEAD", "--", *paths)
            new = self._text("ls-files", "-z", "--others", "--", *paths)
            for name in filter(None, new.split("\0")):
                patch += self._run(*_DIFF, "--no-index", "--", os.devnull, name, ok=(0, 1))
        remote = self._text("config", "remote.origin.url", ok=(0, 1))
        origin = Origin(
            repository=_public_url(remote),
            branch=self._text("symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1)) or None,
            commit=commit,
            dirty=bool(patch),
            patch=digest_bytes(patch) if patch else None,
        )
        return origin, patch

    def tips(self) -> list[str]:
        """The commit of every branch, tag and stash, here and on remotes, and of HEAD."""
        return sorted(set(self._text("rev-list", "--all", "--no-walk").split()))

    def log(self, file: str) -> Iterator[Commit]:
        """The commits that changed the file, the oldest first."""
        if self._text("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)):
            listing = self._text("log", "--reverse", "--format=%H%x00%cI%x00%an%x00%s", "--", file)
            yield from (Commit(*line.split("\0")) for line in listing.split("\n") if line)

    def commit_of(self, ref: str) -> str:
        asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if commit := self._text(*asked, ok=(0, 1, 128)):
            return commit
        raise SoupError(f"git knows no commit `{ref}` here", "name a branch, a tag or a commit")

    def file_at(self, commit: str, file: str) -> bytes | None:
        listed = self._text("ls-tree", commit, "--", file).split()
        return self._run("cat-file", "blob", listed[2]) if listed else None

    def staged(self, file: str, stage: int) -> bytes | None:
        """In a merge, stage 1 is the common ancestor, 2 is ours and 3 is theirs."""
        return self._run("cat-file", "blob", f":{stage}:./{file}", ok=(0, 128)) or None

    def _text(self, *arguments: str, ok: tuple[int, ...] = (0,)) -> str:
        return self._run(*arguments, ok=ok).decode(errors="replace").strip()

    def _run(self, *arguments: str, ok: tuple[int, ...] = (0,)) -> bytes:
        if self._git is None:
            return b""
        status, output, errors = self._git.execute(
            ["git", *arguments],
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
        )
        if status not in ok:
            raise SoupError(f"git failed: {errors}", "mend the repository, then try again")
        return bytes(output)


def _open(root: Path) -> "Git | None":
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return None
    try:
        from git import Git
    except ImportError:
        message = "the workspace is in a git repository, but `git` cannot be run"
        raise SoupError(message, "install git") from None
    return Git(root)


def _public_url(remote: str) -> str | None:
    """Without credentials, and not at all if it is a path on this machine."""
    if url := re.fullmatch(r"(https?|ssh|git)://(?:.*@)?([^?#]+).*", remote):
        return f"{url[1]}://{url[2]}"
    if scp := re.fullmatch(r"[^/@]+@([\w.-]+):/?(.+)", remote):
        return f"ssh://{scp[1]}/{scp[2]}"
    return None
