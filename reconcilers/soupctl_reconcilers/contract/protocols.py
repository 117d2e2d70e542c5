"""What a kind may do beyond the core. It takes a protocol up by listing it among its bases."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from soupctl_crds.address import Address
from soupctl_reconcilers.contract.context import Context
from soupctl_reconcilers.contract.proposal import Finding, Holding, Proposal
from soupctl_reconcilers.contract.resource import AnyResource, Catalog, Node
from soupctl_reconcilers.outputs import Outputs, Withdrawal
from soupctl_reconcilers.store.store import Store


class Validating(ABC):
    @abstractmethod
    def validate(self, spec: Any, root: Path) -> None:
        """Checks files that the spec names, even while its inputs' manifests are broken."""


class Observing(ABC):
    @abstractmethod
    def observe(self, resource: AnyResource, facts: Any, context: Context) -> Iterable[Finding]:
        """Compares the world with `resource.prior`. The engine sees to the lock and the store."""


class Live(ABC):
    """It keeps state that others can move, and that can be put back: a pointer, a server."""

    @abstractmethod
    def divergence(self, resource: AnyResource, facts: Any) -> Proposal | None:
        """The work that undoes what neither the lock nor the manifests name. Pure.

        Its summary says what was found.
        """

    @abstractmethod
    def restore(self, resource: AnyResource, facts: Any, context: Context) -> None:
        """Puts back what `resource.prior` says, while no change of its own can go ahead."""

    def exclusive(self, resource: AnyResource, context: Context) -> AbstractContextManager[None]:
        """Keep other runs from moving it meanwhile, if the moves of two could interleave."""
        return nullcontext()

    def holding(self, resource: AnyResource, facts: Any) -> Holding | None:
        """For `status` and the reports. Pure."""
        return None

    def removal(self, address: Address, outputs: Any, catalog: Catalog) -> Proposal:
        """What to take down once it is no longer declared. By default it is just forgotten."""
        return Proposal()

    def remove(self, address: Address, outputs: Any, catalog: Catalog, context: Context) -> None:
        """Does the work of `removal`. Idempotent."""
        return


class Detaching(ABC):
    @abstractmethod
    def settled(
        self, node: Node[Any], peers: Mapping[str, Outputs], context: Context
    ) -> Iterable[str]:
        """The roles of inputs that it can do without, as what it wants of them is on record.

        They are no edges in this run, so it neither waits for them nor fails with them.
        """


class Signing(ABC):
    @abstractmethod
    def can_sign(self, facts: Any, context: Context) -> bool:
        """Return whether this run has its key. If it has any, what lacks one waits for another."""


class Withdrawing(ABC):
    @abstractmethod
    def withdrawal(self, node: Node[Any], locked: Iterable[Outputs], store: Store) -> Withdrawal:
        """Return what it withdraws, given its own entry in the lock and those of its peers."""


class Estimating(ABC):
    @abstractmethod
    def estimate(self, resource: AnyResource, proposal: Proposal, context: Context) -> Proposal:
        """Adds its cost to work that makes something, once no stored build can take its place."""


class Preflighting(ABC):
    @abstractmethod
    def preflight(self, resource: AnyResource, facts: Any, context: Context) -> None:
        """Fails now, before anything trains, if the work is bound to fail later."""


class Repairing(ABC):
    """It publishes copies of what the store holds, so that either can mend the other."""

    @abstractmethod
    def recover(self, node: Node[Any], outputs: Any, context: Context) -> Mapping[str, str]:
        """Caches the blobs that it finds. Returns the vouched records, by the lock's digests."""

    @abstractmethod
    def repair(self, node: Node[Any], outputs: Any, context: Context) -> None:
        """Puts back, from the store, whatever it has published."""


class Sharing(ABC):
    @abstractmethod
    def share(self, outputs: Any, context: Context) -> None:
        """Puts in the store what a worker elsewhere needs of this input, beyond its artifacts."""


class Admitting(ABC):
    @abstractmethod
    def admit(self, address: Address, outputs: Any) -> Iterable[Finding]:
        """On a worker: the drift that forbids this machine to build on this input."""


class Reproducing(ABC):
    @abstractmethod
    def distance(self, first: Any, second: Any, context: Context) -> dict[str, float]:
        """How far apart two builds of one identity are."""


class Reviewing(ABC):
    @abstractmethod
    def review(self, resource: AnyResource, facts: Any, context: Context) -> Iterable[str]:
        """Yield why the current rules would refuse a result that stands, for `status`."""


class Describing(ABC):
    @abstractmethod
    def describe(self, resource: AnyResource, facts: Any, context: Context) -> dict[str, Any]:
        """What `show` gives beyond the outputs."""


class Grading(ABC):
    @abstractmethod
    def failures(self, resource: AnyResource, facts: Any, context: Context) -> list[dict[str, Any]]:
        """Return every row that was answered wrongly, for `show --failures`."""


class Tokenizing(ABC):
    @abstractmethod
    def tokens(self, resource: AnyResource, context: Context, rows: int) -> list[dict[str, Any]]:
        """Return its first training rows as the model sees them, for `show --tokens`."""
