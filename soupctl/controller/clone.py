"""The controller's own clone of the branch, and what it last applied from there."""

import json
import os
from contextlib import suppress
from pathlib import Path

from soupctl import forges
from soupctl.ci import proposals
from soupctl.engine.config.git import Checkout
from soupctl.engine.config.workspace import Workspace, find_root
from soupctl.engine.results import Outcome
from soupctl.engine.state import lockfile
from soupctl.engine.state.lockfile import Entries, Lock
from soupctl.operations import lock_branch
from soupctl.operations.live import Applied
from soupctl.operations.load import load
from soupctl.views import markdown, plans
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_json, short
from soupctl_reconcilers.disk.files import write_atomically


class Clone:
    def __init__(self, url: str, branch: str | None, path: str, folder: Path | None) -> None:
        if Path(path).is_absolute() or ".." in Path(path).parts:
            raise SoupError(f"`{path}` is outside the repository", "give a folder within it")
        self.id = short(digest_json([url, branch, path]))
        caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        self.top = (folder or caches / "soupctl" / "controller").resolve() / self.id
        self.root, self._branch = self.top / path, branch
        self._git = Checkout.following(
            str(Path(url).resolve()) if Path(url).exists() else url, self.top
        )
        self._lock = Path(path, lockfile.NAME).as_posix()
        self._memory = self.top / ".git" / "soupctl-applied.json"
        self.commit: str | None = None
        self._applied_commit: str | None = None
        self._before: Entries = {}
        self._own_files: set[str] = set()
        self._pushed: lock_branch.Pushed | None = None

    @property
    def branch(self) -> str:
        self._branch = self._branch or self._git.default_branch()
        return self._branch

    def fetch(self) -> str:
        self._git.fetch(self.branch, f"{lock_branch.NAME}*")
        return self._git.commit_of(f"origin/{self.branch}")

    def was_rewritten(self, tip: str) -> bool:
        return self.commit is not None and not self._git.descends_from(tip, self.commit)

    def is_news(self, tip: str) -> bool:
        """A commit that the controller's own push made is none."""
        if self.commit is None or tip == self.commit:
            return self.commit is None
        return not self._git.changed_between(self.commit, tip) <= self._own_files

    def check_out(self, tip: str) -> None:
        self._git.reset(tip, self.branch)
        self.commit = tip
        if self._git.file_at(tip, self._lock) is None:
            (self.root / lockfile.NAME).unlink(missing_ok=True)
        lock_branch.LockBranch(find_root(self.root), self.branch).merge_in(fetch=False)
        self._before = Lock.read(self.root).entries

    def push(self, outcome: Outcome, applied: Applied | None) -> str | None:
        """Gives a line for the log, if there was anything to push."""
        branch = lock_branch.LockBranch(
            self.root, self.branch, applied.workspace if applied else None
        )
        pushed = branch.push(self._before, plans.verdict(outcome))
        self._own_files = {self._lock, *branch.routes()}
        self._before = Lock.read(self.root).entries
        if pushed is None or pushed == self._pushed:
            return None
        self._pushed = pushed
        if pushed.branch == self.branch:
            return f"pushed the lockfile as {pushed.commit[:12]}"
        return proposals.propose_lock(
            forges.find(self._git.remote),
            pushed.branch,
            pushed.commit,
            self.branch,
            "\n".join(markdown.render(outcome)),
        )

    def remember(self, earlier: Applied | None) -> Applied | None:
        """Keep what was just applied. Of a broken commit, that is only what it did to the lock."""
        workspace, lock = Workspace.read(self.root), Lock.read(self.root)
        if not workspace.problems:
            self._applied_commit = self.commit
        elif earlier is None:
            return None
        else:
            workspace = earlier.workspace
        memory = {"commit": self._applied_commit, "lock": lock.encode(lock.entries).decode()}
        write_atomically(self._memory, json.dumps(memory).encode())
        return Applied(workspace, lock)

    def recall(self) -> Applied | None:
        """After a restart, when the branch may be broken or away."""
        with suppress(OSError, SoupError):
            memory = json.loads(self._memory.read_bytes())
            self._applied_commit = memory["commit"]
            self._git.reset(memory["commit"], self._git.branch or self.branch)
            write_atomically(self.root / lockfile.NAME, memory["lock"].encode())
            return Applied(load(self.root), Lock.read(self.root))
        return None
