"""What git knows about a workspace. This is the only home of GitPython."""

import os
import re
import signal
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.store.builds import Origin

if TYPE_CHECKING:
    from git import Git

_TIMEOUT = "SOUPCTL_GIT_TIMEOUT"
_AUTHOR = {"NAME": "soupctl", "EMAIL": "soupctl@example.invalid"}
_DIFF = ("diff", "--no-ext-diff", "--no-color", "--full-index")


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
    def top(self) -> Path | None:
        """The repository's root."""
        return Path(self._text("rev-parse", "--show-toplevel")).resolve() if self._git else None

    @property
    def prefix(self) -> str:
        """The way from there to the workspace, with a slash at its end unless it is empty."""
        return self._text("rev-parse", "--show-prefix")

    @property
    def branch(self) -> str | None:
        return self._text("symbolic-ref", "--quiet", "--short", "HEAD", ok=(0, 1)) or None

    @property
    def remote(self) -> str | None:
        """The URL of `origin`, without credentials. None for a path on this machine."""
        return _public_url(self._text("config", "remote.origin.url", ok=(0, 1)))

    @property
    def is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository") == "true"

    def origin(self, files: Iterable[str], raw: Iterable[str] = ()) -> tuple[Origin, bytes]:
        """Return the commit, and how these files, folders or globs differ from it.

        Of those that are `raw`, as of large ones, the patch has only the hash.
        """
        commit = self._text("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1))
        if not commit:
            return Origin(), b""
        used = set(files)
        withheld, patch = set(self._changed(used & {*raw})), b""
        for name, is_new in self._changed(used):
            largest = ("-c", f"core.bigFileThreshold={1 if (name, is_new) in withheld else '16m'}")
            sides = (
                ("--no-index", "--", os.devnull, name)
                if is_new
                else ("HEAD", "--", f":(literal){name}")
            )
            patch += self._run(*largest, *_DIFF, *sides, ok=(0, 1))
        origin = Origin(
            repository=self.remote,
            branch=self.branch,
            commit=commit,
            dirty=bool(patch),
            patch=digest_bytes(patch) if patch else None,
        )
        return origin, patch

    def _changed(self, patterns: set[str]) -> Iterator[tuple[str, bool]]:
        """Yield each file, and whether it is new. Hidden ones and caches count only if named."""
        paths = self._paths(patterns)
        named = {part for each in patterns for part in Path(each).parts}
        edited = ("diff", "--name-only", "--no-renames", "-z", "HEAD")
        for listing in (edited, ("ls-files", "-z", "--others")) if paths else ():
            for name in filter(None, self._text(*listing, "--", *paths).split("\0")):
                if listing is edited:  # git names these from the top.
                    name = os.path.relpath(name, self.prefix or ".")
                unnamed = set(Path(name).parts) - named
                if not any(part.startswith(".") or part == "__pycache__" for part in unnamed):
                    yield name, listing is not edited

    def uncommitted(self) -> Iterator[str]:
        """Yield each file that is not as HEAD has it, even one that git ignores."""
        return (name for name, _ in self._changed({"."})) if self.find("HEAD") else iter(())

    def tips(self) -> list[str]:
        """The commit of every branch, tag and stash, here and on remotes, and of HEAD.

        A stash keeps what was staged, and what was untracked, in its parents.
        """
        stashes = self._text("stash", "list", "--format=%H %P").split()
        return sorted({*self._text("rev-list", "--all", "--no-walk").split(), *stashes})

    def log(self, file: str) -> Iterator[Commit]:
        """The commits that changed the file, the oldest first."""
        if self._text("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)):
            listing = self._text("log", "--reverse", "--format=%H%x00%cI%x00%an%x00%s", "--", file)
            yield from (Commit(*line.split("\0")) for line in listing.split("\n") if line)

    def every_version(self, file: str) -> Iterator[tuple[str, bytes]]:
        """Each commit that changed the file, on any branch, with its bytes. The oldest first."""
        commits = self._text(
            "log", "--all", "--full-history", "--reverse", "--format=%H", "--", file
        )
        for commit in commits.split():
            assert self._git is not None
            with suppress(ValueError):  # That commit deleted it.
                yield commit, self._git.get_object_data(f"{commit}:{self.prefix}{file}")[3]

    def find(self, ref: str) -> str | None:
        asked = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        return self._text(*asked, ok=(0, 1, 128)) or None

    def commit_of(self, ref: str) -> str:
        if commit := self.find(ref):
            return commit
        raise SoupError(f"git knows no commit `{ref}` here", "name a branch, a tag or a commit")

    def remote_tip(self, branch: str) -> str | None:
        """As it was last fetched or pushed."""
        return self.find(f"refs/remotes/origin/{branch}")

    def remote_tips(self, pattern: str) -> list[str]:
        listing = ("for-each-ref", "--format=%(objectname)", f"refs/remotes/origin/{pattern}")
        return self._text(*listing).split()

    def trailer(self, commit: str, key: str) -> str:
        """Its value in the newest commit that has one, from this one back."""
        shown = f"--format=%(trailers:key={key},valueonly)"
        return self._text("log", "-1", "--first-parent", f"--grep=^{key}: ", shown, commit)

    def commits_between(self, base: str, tip: str, file: str) -> list[str]:
        """Those of the branch's own line that changed the file."""
        return self._text("rev-list", "--first-parent", f"{base}..{tip}", "--", file).split()

    def file_at(self, commit: str, file: str) -> bytes | None:
        listed = self._text("ls-tree", commit, "--", file).split()
        return self._run("cat-file", "blob", listed[2]) if listed else None

    def staged(self, file: str, stage: int) -> bytes | None:
        """In a merge, stage 1 is the common ancestor, 2 is ours and 3 is theirs."""
        return self._run("cat-file", "blob", f":{stage}:./{file}", ok=(0, 128)) or None

    def fork_point(self, ref: str, head: str = "HEAD") -> str:
        if base := self._text("merge-base", self.commit_of(ref), head, ok=(0, 1)):
            return base
        raise SoupError(f"{head} has no history in common with `{ref}`", "fetch more of it")

    def changed_since(self, commit: str) -> list[str]:
        """In the working tree, new files included."""
        names = self._text("diff", "--name-only", "--no-renames", "--relative", "-z", commit)
        names += "\0" + self._text("ls-files", "-z", "--others", "--exclude-standard")
        return list(filter(None, names.split("\0")))

    def changed_between(self, base: str, tip: str) -> set[str]:
        names = self._text("diff", "--name-only", "--no-renames", "--relative", "-z", base, tip)
        return set(filter(None, names.split("\0")))

    def export(self, commit: str, folder: str, target: Path) -> None:
        """Writes out the folder's regular files as they are in that commit."""
        import io
        import tarfile

        if self._text("ls-tree", commit, "--", folder):
            with tarfile.open(fileobj=io.BytesIO(self._run("archive", commit, folder))) as archive:
                archive.extractall(target, filter(tarfile.TarInfo.isfile, archive), filter="data")

    def fetch(self, *branches: str, unshallow: bool = False) -> None:
        """Each may be a pattern."""
        wanted = (f"+refs/heads/{name}:refs/remotes/origin/{name}" for name in branches)
        self._over_network(
            "fetch", "--quiet", "--prune", *["--unshallow"] * unshallow, "origin", *wanted
        )

    @classmethod
    def following(cls, url: str, folder: Path) -> "Checkout":
        """A clone that is soupctl's own. Nothing is fetched yet."""
        from git import Repo

        if not (folder / ".git").exists():
            Repo.init(folder).close()
        clone = cls(folder)
        clone._run("config", "--", "remote.origin.url", url)
        return clone

    def reset(self, commit: str, branch: str) -> None:
        """Discards every change to a tracked file. What git does not track stays."""
        self._run("checkout", "--quiet", "--force", "-B", branch, commit)

    def default_branch(self) -> str:
        found = re.match(
            r"ref: refs/heads/(\S+)", self._over_network("ls-remote", "--symref", "origin", "HEAD")
        )
        return found[1] if found else "main"

    def descends_from(self, commit: str, earlier: str) -> bool:
        return self._text("merge-base", commit, earlier, ok=(0, 1)) == earlier

    def contains(self, commit: str) -> bool:
        """Return whether HEAD descends from the commit, which may be one that was never fetched."""
        if self.find(commit) and self.descends_from("HEAD", commit):
            return True
        with suppress(SoupError):
            if self.is_shallow:
                self.deepen()
                return not self.is_shallow and self.contains(commit)
        return False

    def deepen(self) -> None:
        if self.is_shallow:
            self._over_network("fetch", "--quiet", "--unshallow", "origin")

    def is_pushed(self, commit: str) -> bool:
        return bool(self._text("for-each-ref", "--contains", commit, "refs/remotes/origin/"))

    def parents(self) -> dict[str, list[str]]:
        """Return those of each commit in the branch's history."""
        lines = map(str.split, self._text("rev-list", "--parents", "HEAD").splitlines())
        return {commit: parents for commit, *parents in lines}

    def tree_at(self, commit: str, folder: str) -> str:
        """Return what stands for the folder's content in that commit."""
        return self._text("ls-tree", commit, "--", folder)

    def differ_in(self, old: str, new: str, files: Iterable[str]) -> bool:
        paths = self._paths(files)
        return bool(paths and self._text("diff", "--name-only", old, new, "--", *paths))

    def _paths(self, files: Iterable[str]) -> list[str]:
        """Return pathspecs for those of these files, folders or globs that git could know."""
        top = self.top or self.root
        inside = (f for f in files if Path(os.path.normpath(self.root / f)).is_relative_to(top))
        return [f":({magic}){each}" for each in sorted(inside) for magic in ("literal", "glob")]

    def date_of(self, commit: str) -> int:
        return int(self._text("show", "--no-patch", "--format=%ct", commit))

    def ever_had(self, file: str, text: str, since: str | None = None) -> bool:
        """Return whether a commit that led to HEAD put this text into the file, or took it out."""
        commits = f"{since}..HEAD" if since else "HEAD"
        return bool(self._text("log", "-1", "-m", f"-S{text}", commits, "--", file, ok=(0, 128)))

    def edits(self, file: str, text: str, *, after: int) -> Iterator[bool]:
        """Yield, for each later commit that put this text in or took it out, whether it is in."""
        log = "log", "--format=%H", f"--since=@{after + 1}", f"-S{text}", "--", file
        for commit in self._text(*log, ok=(0, 128)).split():
            yield bool(self._text("grep", "-lF", "-e", text, commit, "--", file, ok=(0, 1)))

    def commit_files(self, parent: str, files: Mapping[str, bytes], message: str) -> str:
        """A commit that is made without touching the working tree or the index."""
        from tempfile import TemporaryDirectory

        assert self._git is not None
        author = {
            f"GIT_{role}_{key}": value
            for role in ("AUTHOR", "COMMITTER")
            for key, value in _AUTHOR.items()
        }
        with (
            TemporaryDirectory() as folder,
            self._git.custom_environment(GIT_INDEX_FILE=f"{folder}/index", **author),
        ):
            self._run("read-tree", parent)
            for file, data in files.items():
                Path(folder, "blob").write_bytes(data)
                blob = self._text("hash-object", "-w", "--no-filters", f"{folder}/blob")
                self._run(
                    "update-index", "--add", "--cacheinfo", f"100644,{blob},{self.prefix}{file}"
                )
            return self._text("commit-tree", self._text("write-tree"), "-p", parent, "-m", message)

    def push(self, commit: str, branch: str) -> None:
        self._over_network("push", "--quiet", "origin", f"{commit}:refs/heads/{branch}")

    def replace(self, branch: str, old: str | None, new: str | None) -> None:
        """Moves a remote branch, if it is still at `old`. None stands for no branch."""
        lease = f"--force-with-lease=refs/heads/{branch}:{old or ''}"
        self._over_network("push", "--quiet", lease, "origin", f"{new or ''}:refs/heads/{branch}")

    def _over_network(self, *arguments: str) -> str:
        """Run git with a deadline, in a session of its own so that its helpers are stopped too."""
        if self._git is None:
            return ""
        with subprocess.Popen(
            ["git", *arguments],
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as git:
            try:
                output, errors = git.communicate(timeout=(seconds := _deadline()))
            except subprocess.TimeoutExpired:
                message = f"git had no full answer from the remote in {seconds:g} s"
                raise SoupError(message, f"see to the remote, or raise {_TIMEOUT}") from None
            finally:
                if git.poll() is None:
                    os.killpg(git.pid, signal.SIGKILL) if os.name == "posix" else git.kill()
        if git.returncode:
            raise SoupError(f"git failed: {errors.strip()}", "mend the repository, then try again")
        return output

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


def _deadline() -> float:
    if not re.fullmatch(r"\d{1,6}", given := os.environ.get(_TIMEOUT, "120")):
        raise SoupError(f"{_TIMEOUT} is not a number of seconds", "write one such as 600")
    return float(given)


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
