"""Where, and to what end, a step of the contract runs."""

import os
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from soupctl_reconcilers.contract.resource import AnyResource
from soupctl_reconcilers.contract.reviews import Reviews
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.outputs import Withdrawals
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.mirror import SWITCH, Mirror
from soupctl_reconcilers.store.store import Store


class Purpose(Enum):
    OFFLINE = auto()
    """`validate` and `plan --no-refresh`: no store, model, pinned source or credentials."""
    PLAN = auto()
    APPLY = auto()
    DRIFT = auto()


class Site(Enum):
    """How this process stands to the machine that trains and scores."""

    LOCAL = auto()
    """It is on that machine."""
    CLIENT = auto()
    """It hands such work to workers elsewhere, and knows nothing of their machines."""
    WORKER = auto()
    """It is such a worker. It has no workspace, and its disk may vanish at any moment."""


@dataclass(frozen=True)
class Context:
    root: Path
    cache: Cache
    store: Store
    purpose: Purpose
    progress: Progress
    validating: bool = False
    """Offline, but a local path that is missing is a mistake rather than "not here"."""
    site: Site = Site.LOCAL
    builders: tuple[Signer, ...] = ()
    """If there are any, only what one of them has signed is taken from the store."""
    withdrawals: Withdrawals = field(default_factory=Withdrawals)
    """Those that the manifests declare. They count at once, so a plan shows all that follows."""
    reviews: Reviews | None = None
    """None where there is no checkout to ask, as on a worker."""
    scored: dict[str, str] = field(default_factory=dict)
    """The measurement key of each score that this job has made, which is not signed yet."""

    def mirror_of(self, checkpoints: Path) -> Mirror | None:
        """Return the store's copy of them, if the run that resumes will have another disk.

        No builder signs a checkpoint, so with `builders` none is taken from the store.
        """
        is_ephemeral = self.site is Site.WORKER or os.environ.get(SWITCH) == "1"
        return Mirror(self.store, checkpoints.name) if is_ephemeral and not self.builders else None

    def rereads(self, resource: AnyResource) -> bool:
        """Whether the resource's files must be hashed again, even if they look untouched."""
        return self.purpose is Purpose.DRIFT or (self.purpose is Purpose.APPLY and resource.needed)
