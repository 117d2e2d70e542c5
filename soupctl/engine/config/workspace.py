"""A workspace: its root, manifests, graph, cache and store."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soupctl.engine.config.graph import Graph, acyclic, expand
from soupctl.engine.config.manifests import Manifests
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.contract import AnyResource, Context, Node, Purpose, Site
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.outputs import DatasetOutputs, Outputs
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import Store, open_store

if TYPE_CHECKING:
    from soupctl.engine.config.git import Checkout
    from soupctl_reconcilers.store.builds import Origin

_MEDIA_IN_A_PATCH = 100


@dataclass(frozen=True)
class Workspace:
    root: Path
    cache: Cache
    manifests: Manifests
    graph: Graph
    """Without the resources that have a problem, and all that depends on them."""
    expanded: Mapping[Address, Node[Any]]
    """With those too that are only left out for their inputs."""

    @classmethod
    def read(cls, start: Path) -> "Workspace":
        root = find_root(start)
        cache = Cache(_cache_folder(root))
        manifests = Manifests(root, cache)
        nodes = expand(manifests)
        return cls(root, cache, manifests, acyclic(nodes, manifests), nodes)

    def at(self, commit: str) -> "Workspace":
        """Return its manifests as they were in that commit, without the files that they name."""
        with self.cache.scratch() as folder:
            (folder / "manifests").mkdir(parents=True)
            self.checkout.export(commit, "manifests", folder)
            return Workspace.read(folder)

    @property
    def problems(self) -> list[Diagnostic]:
        return self.manifests.problems

    def salvaged(self) -> "Workspace":
        """Return it with every resource that could be expanded, less edges to nowhere."""
        nodes = (
            replace(node, inputs={r: a for r, a in node.inputs.items() if a in self.expanded})
            for node in self.expanded.values()
        )
        return replace(self, graph=Graph(nodes))

    @cached_property
    def store(self) -> Store:
        return open_store(self.manifests.settings.store, self.root, self.cache)

    def diagnose(self, error: SoupError | OSError, address: Address) -> tuple[Diagnostic, ...]:
        return tuple(
            self.manifests.place(d, address) for d in SoupError.from_any(error).diagnostics
        )

    def origin(self, resource: AnyResource) -> tuple["Origin", bytes]:
        """The git state of the manifests and the data that a build of this resource uses."""
        known = {each.address: each.outputs for each in resource.upstream.values()}
        raw = set(islice(self.media_among(self.checkout.uncommitted, known), _MEDIA_IN_A_PATCH))
        files = set(raw)
        for used in self.graph.with_inputs([resource.node.address]):
            files.update((spec := self.graph.nodes[used].spec).committed_files())
            raw.update(spec.raw_files())
            if position := self.manifests.valid[used.manifest].position:
                files.add(position.source.name)
        return self.checkout.origin(files, raw)

    def media_among(
        self, files: Callable[[], Iterable[str]], known: Mapping[Address, Outputs | None]
    ) -> Iterator[str]:
        """Yield those that are media of these datasets, unless a pin accounts for them."""
        from soupctl_reconcilers.records.media import modality_by_name
        from soupctl_reconcilers.store.media import listed

        datasets = [
            data
            for address, data in known.items()
            if isinstance(data, DatasetOutputs) and data.media
            if self.expanded[address].spec.committed_files()
        ]
        if datasets and (names := list(filter(modality_by_name, files()))):
            used = {digest for data in datasets for digest in listed(data, self.store)}
            yield from (n for n in names if self.cache.digest_if_file(self.root / n) in used)

    @cached_property
    def checkout(self) -> "Checkout":
        from soupctl.engine.config.git import Checkout

        return Checkout(self.root)

    @cached_property
    def builders(self) -> tuple[Signer, ...]:
        return tuple(signers.read(each, self.root) for each in self.manifests.settings.builders)

    def context(self, purpose: Purpose) -> Context:
        # Offline, an empty store stands in, so that everything is simply "not here".
        nowhere = str(self.cache.folder / "no-store")
        offline = purpose is Purpose.OFFLINE
        store = open_store(nowhere, self.root, self.cache) if offline else self.store
        site = Site.CLIENT if self.manifests.settings.executor.remote else Site.LOCAL
        return Context(
            self.root,
            self.cache,
            store,
            purpose,
            Progress(),
            site=site,
            builders=self.builders,
        )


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
