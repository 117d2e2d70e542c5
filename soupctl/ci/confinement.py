"""Refuses a stranger's checkout that points at anything else on the machine that plans it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from soupctl.engine.config.git import Checkout
from soupctl.engine.config.workspace import Workspace, find_root
from soupctl.engine.plan.reasons import texts
from soupctl_crds.diagnostics import Diagnostic, Location, SoupError

_REMEDY = "a pull request from a fork is planned from the checkout alone"


def require_confined(directory: Path) -> None:
    """Links come first, because reading the manifests would already follow them."""
    top = Checkout(directory.absolute()).top or find_root(directory)
    if links := list(_links_that_leave(top)):
        message = "this link leaves the checkout"
        raise SoupError.of(Diagnostic(message, _REMEDY, Location(link)) for link in links)
    workspace = Workspace.read(directory)
    problems = [
        workspace.manifests.place(Diagnostic(f"`{text}` leaves the checkout", _REMEDY), address)
        for address, manifest in workspace.manifests.valid.items()
        for text in {*texts(manifest.spec), *getattr(manifest.spec, "committed_files", tuple)()}
        if _reaches_out(text, workspace.root, top)
    ]
    if problems:
        raise SoupError.of(problems)


def _links_that_leave(top: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink() and not _is_within(path, top):
                yield path.relative_to(top).as_posix()


def _reaches_out(text: str, root: Path, top: Path) -> bool:
    """A path that is not on this machine cannot be read, and is planned as "not here"."""
    if "://" in text or "\0" in text:
        return False
    fixed, *rest = re.split(r"[^/]*[*?\[]", text, maxsplit=1)
    if rest and ".." in rest[0].split("/"):
        return True
    return os.path.lexists(root / fixed) and not _is_within(root / fixed, top)


def _is_within(path: Path, top: Path) -> bool:
    """Git's own folder is outside: it holds the job's credentials."""
    real = Path(os.path.realpath(path))
    return real.is_relative_to(top) and ".git" not in real.relative_to(top).parts
