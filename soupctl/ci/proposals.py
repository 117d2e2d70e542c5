"""The two pull requests that soupctl opens itself. Each function returns a line for the log."""

from soupctl.forges.forge import Forge, Proposal
from soupctl_crds.diagnostics import SoupError

_ABOUT_THE_LOCK = """\
This records what soupctl has already built and published. Merge it when it suits you: until then,
every workflow counts it in. Each apply replaces this branch, so add nothing to it.

The latest apply:

"""


def propose_lock(forge: Forge, branch: str, commit: str, target: str, markdown: str) -> str:
    """The lock is safe on its branch, so nothing here fails the run."""
    safe = f"The lockfile is safe on `{branch}`. Merge that into `{target}` when it suits you."
    if not forge.is_reachable:
        return safe
    text = "Update soupctl.lock", _ABOUT_THE_LOCK + markdown, "Only the lockfile, as applied"
    try:
        address = forge.keep_pull_request(Proposal(branch, commit, target, *text))
        said = f"The lockfile's pull request is {address}"
    except SoupError as error:
        said = f"{safe} Its pull request could not be made ready ({error}). {forge.permission}"
    forge.summarise(said)
    return forge.notice(said)


def propose_update(
    forge: Forge, branch: str, commit: str, target: str, markdown: str, *, passes: bool
) -> str:
    if not forge.is_reachable:
        return f"Open a pull request from `{branch}` into `{target}`."
    text = "Take in the sources that have moved", markdown, "Planned by `ci update`"
    address = forge.keep_pull_request(Proposal(branch, commit, target, *text, passes))
    return f"The pull request is {address}"
