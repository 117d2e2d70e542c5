"""A workspace: its root, manifests, graph, cache and store."""

import atexit
import shutil
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from soupctl.engine.config.graph import Graph, expand
from soupctl.engine.config.manifests import Manifests
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.events import Silent
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import Store, open_store


@dataclass(frozen=True)
class Workspace:
    root: Path
    cache: Cache
    manifests: Manifests
    graph: Graph
    problems: list[Diagnostic]
    """With the manifests. While there are any, the graph is only a part of the whole."""

    @classmethod
    def read(cls, start: Path) -> "Workspace":
        root = find_root(start)
        cache = Cache(_cache_folder(root))
        manifests = Manifests(root, cache)
        graph, problems = expand(manifests)
        return cls(root, cache, manifests, graph, [*manifests.problems, *problems])

    @cached_property
    def store(self) -> Store:
        return open_store(self.manifests.settings.store, self.root, self.cache)

    def context(self, purpose: Purpose) -> Context:
        # Offline, an empty store stands in, so that everything is simply "not here".
        nowhere = str(self.cache.folder / "no-store")
        offline = purpose is Purpose.OFFLINE
        store = open_store(nowhere, self.root, self.cache) if offline else self.store
        site = Site.CLIENT if self.manifests.settings.executor.kubernetes else Site.LOCAL
        return Context(self.root, self.cache, store, purpose, Silent(), site=site)


def find_root(start: Path) -> Path:
    if not start.is_dir():
        raise SoupError(f"there is no folder {start}", "name a workspace with `-C DIR`")
    start = start.resolve()
    for folder in (start, *start.parents):
        if (folder / "manifests").is_dir():
            return folder
    raise SoupError(
        f"no `manifests/` folder in {start} or above it",
        "run `soupctl init` to make a workspace, or name one with `-C DIR`",
    )


def _cache_folder(root: Path) -> Path:
    folder = root / ".soupctl" / "cache"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ignore = folder.parent / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    except OSError:  # A read-only checkout can still be planned.
        folder = Path(tempfile.mkdtemp(prefix="soupctl-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
