"""A person's clone of a team's repository."""

from tests.support.forge.actions import pull_request
from tests.support.harness import Workspace

SOURCE = "git+https://example.invalid/soupctl.git@v1"
_PROTECTION = """\
#!/bin/sh
[ "$1" != refs/heads/main ] || [ "$GIT_COMMITTER_NAME" = Reviewed ] && exit
echo "GH006: Protected branch update failed for $1." >&2
exit 1
"""


class Repository(Workspace):
    def protect_main(self):
        (self.remote / "hooks/update").write_text(_PROTECTION)
        (self.remote / "hooks/update").chmod(0o755)

    def push(self, branch="main"):
        """To main, it stands for a merge on GitHub, which protection allows."""
        self.git("add", "--all", ":/")
        self.git("commit", "--allow-empty", "--message", "Change")
        as_github = "--receive-pack=GIT_COMMITTER_NAME=Reviewed git-receive-pack"
        self.git("push", "--force", as_github, "origin", f"HEAD:refs/heads/{branch}")

    def propose(self, *, fork=False, **options):
        self.push("proposal")
        return self.runner.run("plan", "proposal", pull_request(self, fork=fork), **options)

    def tip(self, branch):
        """On the remote. Empty if there is no such branch."""
        return self.git("ls-remote", "origin", f"refs/heads/{branch}")[:40]
