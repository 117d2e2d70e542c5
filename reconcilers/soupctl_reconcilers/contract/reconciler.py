"""The core of the contract, in the order in which the engine calls it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Generic, TypeVar

from soupctl_crds.address import Address
from soupctl_reconcilers.contract.context import Context
from soupctl_reconcilers.contract.proposal import Built, Proposal
from soupctl_reconcilers.contract.resource import Catalog, Node, OutputsT, Resource, SpecT

FactsT = TypeVar("FactsT")


class Reconciler(ABC, Generic[SpecT, FactsT, OutputsT]):
    """One kind. It keeps no state: all that it knows arrives as plain, picklable data."""

    schema: type[SpecT]

    @abstractmethod
    def expand(self, address: Address, spec: SpecT, catalog: Catalog) -> Iterable[Node[SpecT]]:
        """The resources of one manifest. Pure."""

    @abstractmethod
    def resolve(self, resource: Resource[SpecT, OutputsT], context: Context) -> FactsT:
        """Reads the facts. It may write to the cache and nowhere else."""

    @abstractmethod
    def identify(
        self, resource: Resource[SpecT, OutputsT], facts: FactsT
    ) -> Mapping[str, str | None]:
        """The digests that, with the spec's meaning, make the identity. None if unknown. Pure."""

    @abstractmethod
    def check(
        self, resource: Resource[SpecT, OutputsT], facts: FactsT, identity: str | None
    ) -> Proposal:
        """Decides on the work, and gives the verdict of policy. Pure."""

    @abstractmethod
    def build(self, resource: Resource[SpecT, OutputsT], facts: FactsT, context: Context) -> Built:
        """Does the work and puts its artifacts in the store. Idempotent."""


AnyReconciler = Reconciler[Any, Any, Any]
