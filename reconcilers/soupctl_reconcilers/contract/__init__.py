"""What a kind implements: the core in `reconciler`, and any of the `protocols`.

The engine owns ordering, diffing, locking and recording. Any step may raise `SoupError`; one that
gives a `field` is shown at that field's line in the manifest.
"""

from .context import Context, Purpose, Site
from .proposal import RESTORE_LOCK, Built, Finding, Holding, Proposal, State, Work, repin_remedy
from .reconciler import AnyReconciler, Reconciler
from .resource import AnyResource, Catalog, Node, Persistence, Prior, Resource, Upstream, grouped
