"""The services that host a repository, behind one interface."""

import os

from soupctl.forges.forge import Forge, Remote
from soupctl.forges.gitea import Gitea
from soupctl.forges.github import GitHub
from soupctl.forges.gitlab import GitLab

FORGES: dict[str, type[Forge]] = {"gitea": Gitea, "gitlab": GitLab, "github": GitHub}
"""Gitea comes first, since its jobs pass for GitHub's too."""


def find(url: str | None) -> Forge:
    """Return the forge of this job, or else that of the remote: by its host, or by its token."""
    remote, kinds = Remote.parse(url), FORGES.values()
    in_a_job = [kind for kind in kinds if kind.job_variable in os.environ]
    by_host = [kind for kind in kinds if remote and kind.hosts.search(remote.host)]
    by_token = [kind for kind in kinds if os.environ.get(kind.own_hosts_token)]
    return next(iter(in_a_job or by_host or by_token * (len(by_token) == 1)), GitHub)(remote)
