"""Takes the lock back to a branch or, where that is protected, to a branch of its own.

`soupctl/lock` is one commit on top of the branch, which changes nothing but locks and routes.
Until it is merged its entries are "waiting", and count as if they had been.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from soupctl.engine.config.git import Checkout
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state import lockfile
from soupctl.engine.state.lockfile import Entries, Lock
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.server import ServerSpec
from soupctl_reconcilers.disk.files import write_atomically

NAME = "soupctl/lock"
_TRAILER = "Soupctl-Branch"
_ATTEMPTS = 5
log = logging.getLogger(__name__)

Locks = dict[str, Entries]
"""By path from the repository's root, since it may hold several workspaces."""


@dataclass(frozen=True)
class Pushed:
    branch: str
    commit: str


class LockBranch:
    def __init__(self, root: Path, target: str, earlier: Workspace | None = None) -> None:
        """The routes of an `earlier` workspace count too, for a commit that has broken a Server."""
        self._earlier = earlier
        here = Checkout(root)
        self._root, self._target, self._path = root, target, here.prefix + lockfile.NAME
        self._git = Checkout(here.top or root)

    @property
    def name(self) -> str:
        """Should a repository apply two branches, the second one's has a suffix."""
        own, first = f"{NAME}-{self._target}", self._git.remote_tip(NAME)
        is_taken = first and self._git.trailer(first, _TRAILER) != self._target
        return own if is_taken or self._git.remote_tip(own) else NAME

    def merge_in(self, *, fetch: bool = True) -> bool:
        """Adds what is waiting to the working tree's lock. False if nothing was to add."""
        try:
            if fetch:
                self._fetch()
        except SoupError as error:  # A full clone has the branches, though it kept no credentials.
            if self._git.is_shallow:
                log.warning("A lockfile that waits on `%s` cannot be seen: %s", NAME, error)
        tip = self._git.remote_tip(self._target)
        if tip is None or (waiting := self._waiting(tip).get(self._path)) is None:
            return False
        head = str(self._git.remote_tip(self.name))
        fork = self._git.fork_point(tip, head)
        waits = self._git.changed_between(fork, head) - self._git.changed_between(fork, tip)
        for path, file in self.routes().items():
            if path in waits and (data := self._git.file_at(head, path)) is not None:
                write_atomically(file, data)
        lock = Lock.read(self._root)
        merged = lockfile.merge(self._lock_at(tip, self._path), lock.entries, waiting)
        if is_news := merged != lock.entries:
            lock.write(merged)
        return is_news

    def push(self, before: Entries, summary: str) -> Pushed | None:
        """Adds what was recorded since `before`. None if the branch has all of it already.

        An entry that someone else has changed meanwhile stays as they have it. Nothing is lost by
        that: the next apply finds this one's builds in the store.
        """
        ours, committed = Lock.read(self._root).entries, self._lock_at("HEAD", self._path)
        if ours == committed and not (self._git.remote_tip(self.name) or self._new_routes("HEAD")):
            return None
        tips, pushed, refusal = self._fetch(), None, None
        for _ in range(_ATTEMPTS):
            tip, head = tips
            locks, merged = self._waiting(tip), self._lock_at(tip, self._path)
            theirs = lockfile.merge(committed, locks.pop(self._path, merged), before)
            if (entries := lockfile.merge(before, theirs, ours)) != merged:
                locks[self._path] = entries
            try:
                pushed, refusal = self._publish(locks, tip, head, summary), None
            except SoupError as error:
                refusal = error
            if not refusal and (pushed is None or pushed.branch == self._target):
                return pushed
            # A push fails if someone was quicker, and the older lock may just have been merged.
            earlier, tips = tips, self._fetch()
            if tips == earlier if refusal else tips[0] == tip:
                break
        if refusal:
            raise SoupError(
                f"cannot push the lockfile to `{self._target}` or `{self.name}`: {refusal}",
                f"let this job push, and force-push, to `{self.name}`, and run it again: "
                "the builds are in the store",
            )
        return pushed

    def _publish(self, locks: Locks, tip: str, head: str | None, summary: str) -> Pushed | None:
        name, pushed = self.name, None
        routes = self._new_routes(tip)
        if locks or routes:
            files = {
                path: Lock(self._root).encode(entries) for path, entries in locks.items()
            } | routes
            direct = self._git.commit_files(
                tip, files, f"Update {lockfile.NAME} [skip ci]\n\n{summary}"
            )
            try:
                self._git.push(direct, self._target)
            except SoupError:
                if head and self._is_up_to_date(head, tip, files):
                    return Pushed(name, head)  # A new commit would dismiss its approvals.
                # No `[skip ci]`: required checks would never report.
                message = f"Update {lockfile.NAME}\n\n{summary}\n\n{_TRAILER}: {self._target}"
                commit = self._git.commit_files(tip, files, message)
                self._git.replace(name, head, commit)
                return Pushed(name, commit)
            pushed = Pushed(self._target, direct)
        if head:
            with suppress(SoupError):  # One that is left behind has nothing waiting.
                self._git.replace(name, head, None)
        return pushed

    def _is_up_to_date(self, head: str, tip: str, files: dict[str, bytes]) -> bool:
        """It makes just these changes, and merges without a conflict."""
        fork = self._git.fork_point(tip, head)
        return (
            self._git.changed_between(fork, head) == files.keys()
            and not files.keys() & self._git.changed_between(fork, tip)
            and all(self._git.file_at(head, path) == data for path, data in files.items())
        )

    def _waiting(self, tip: str) -> Locks:
        """The locks as they would be, were the lock's branch merged into this commit.

        An entry that the target has changed since is settled, even if it was changed back. So a
        squash counts as a merge, and nothing that was undone after it returns.
        """
        if (head := self._git.remote_tip(self.name)) is None:
            return {}
        fork, locks = self._git.fork_point(tip, head), {}
        for path in self._git.changed_between(fork, head):
            if PurePosixPath(path).name != lockfile.NAME:
                continue
            try:
                base, entries = self._lock_at(fork, path), self._lock_at(head, path)
            except SoupError as error:
                remedy = "delete that branch: the next apply finds its builds in the store"
                raise SoupError(f"on `{self.name}`, {error}", remedy) from None
            now = self._lock_at(tip, path)
            history = [self._lock_at(c, path) for c in self._git.commits_between(fork, tip, path)]
            for address in entries.keys() | base.keys() | now.keys():
                if any(version.get(address) != base.get(address) for version in history):
                    entries.pop(address, None)
                    entries |= {address: now[address]} if address in now else {}
            if entries != now:
                locks[path] = entries
        return locks

    def routes(self) -> dict[str, Path]:
        """The files that Servers write, by path from the repository's root."""
        workspaces = filter(None, (Workspace.read(self._root), self._earlier))
        specs = (spec for each in workspaces for spec in each.manifests.specs(ServerSpec).values())
        names = (spec.routes.path for spec in specs if spec.routes)
        return {
            PurePosixPath(self._path).parent.joinpath(n).as_posix(): self._root / n for n in names
        }

    def _new_routes(self, commit: str) -> dict[str, bytes]:
        written = {
            path: file.read_bytes() for path, file in self.routes().items() if file.is_file()
        }
        return {
            path: data for path, data in written.items() if data != self._git.file_at(commit, path)
        }

    def _fetch(self) -> tuple[str, str | None]:
        """The tips of the target and of the lock's branch."""
        self._git.fetch(self._target, f"{NAME}*")
        if self._git.is_shallow and self._git.remote_tips(f"{NAME}*"):
            self._git.fetch(self._target, f"{NAME}*", unshallow=True)
        return self._git.commit_of(f"origin/{self._target}"), self._git.remote_tip(self.name)

    def _lock_at(self, commit: str, path: str) -> Entries:
        data = self._git.file_at(commit, path) if self._git.find(commit) else None
        return lockfile.parse(data) if data else {}
