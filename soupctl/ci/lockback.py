"""Commits what an apply recorded to the branch, wherever its tip has got to meanwhile."""

from pathlib import Path

from soupctl.engine.config.git import Checkout
from soupctl.engine.state import lockfile
from soupctl.engine.state.lockfile import Entries, Lock
from soupctl_crds.diagnostics import SoupError

_ATTEMPTS = 5


def push_lock(root: Path, branch: str, before: Entries, summary: str) -> str | None:
    """The new commit, or None if there was nothing to add.

    An entry that the branch has changed meanwhile stays as it is there. Nothing is lost by that:
    the next apply finds this one's builds in the store.
    """
    checkout, ours = Checkout(root), Lock.read(root).entries
    refusal = None
    for _ in range(_ATTEMPTS if ours != before else 0):
        tip = checkout.fetch(branch)
        data = checkout.file_at(tip, lockfile.NAME)
        theirs = lockfile.parse(data) if data else {}
        if (merged := lockfile.merge(before, theirs, ours)) == theirs:
            return None
        message = f"Update {lockfile.NAME} [skip ci]\n\n{summary}"
        commit = checkout.commit_file(tip, lockfile.NAME, Lock(root).encode(merged), message)
        try:
            checkout.push(commit, branch)
        except SoupError as error:
            refusal = error
        else:
            return commit
    if refusal:
        remedy = "let this job push to the branch, and run it again: the builds are in the store"
        raise SoupError(f"cannot push the lock to `{branch}`: {refusal}", remedy)
    return None
