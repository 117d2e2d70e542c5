"""A person's clone of a workspace on any of the forges, and the jobs that run for it."""

import shutil
from contextlib import contextmanager
from itertools import count

from tests.support.forge.gitea import Gitea
from tests.support.forge.repository import Repository
from tests.support.harness import Workspace


class Project(Repository):
    """Its store and its releases are in folders that every job shares."""

    def __init__(self, workspace, forge, folder, monkeypatch):
        super().__init__(workspace.root)
        self.forge, self._folder, self._patch, self._jobs = forge, folder, monkeypatch, count()
        self.releases = shutil.move(self / "dist", folder / "releases")
        store = shutil.move(self / ".soupctl/store", folder / "store")
        self.declare("workspace/team", {"store": str(store)})
        self.edit("release/router", {"publish": str(self.releases)})
        self.apply()
        self.commit()
        if isinstance(forge, Gitea):
            self.remote, self._for_jobs = forge.remote_of("author"), forge.remote_of("robot")
        else:
            self.remote = forge.remote = folder / "remote.git"
            self._for_jobs = self.remote.as_uri()
            self.git("init", "--bare", "--initial-branch=main", self.remote)
        self.git("remote", "add", "origin", self.remote)
        self.git("push", "origin", "main")
        if isinstance(forge, Gitea):
            forge.wait_for_first_push()

    def protect_main(self):
        self.forge.protect_main() if isinstance(self.forge, Gitea) else super().protect_main()

    def push(self, branch="main"):
        self.commit()
        self.git("push", "--force", "origin", f"HEAD:refs/heads/{branch}")

    def propose(self, branch="proposal", **options):
        self.push(branch)
        return self.forge.open(branch, **options)

    def pull(self):
        self.git("fetch", "origin")
        self.git("reset", "--hard", "origin/main")

    def ci(self, command, *, branch="main", pull=None):
        """Run it as a job does, in a fresh clone, which is shallow for an apply."""
        (folder := self._folder / f"job-{next(self._jobs)}").mkdir()
        depth = ["--depth=1"] * (command == "apply")
        self.git("clone", *depth, "--branch", branch, self._for_jobs, folder / "clone")
        with self.variables(self.forge.job(folder, pull)):
            return Workspace(folder / "clone").run("ci", command)

    @contextmanager
    def variables(self, given):
        with self._patch.context() as patch:
            for name, value in given.items():
                patch.setenv(name, value)
            yield
