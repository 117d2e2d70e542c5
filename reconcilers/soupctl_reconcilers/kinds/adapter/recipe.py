"""One way of making an adapter: the steps of the contract in which the ways differ."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Generic

from soupctl_crds.adapter import AdapterSpec
from soupctl_reconcilers.contract import Built, Context, Finding, Proposal, Resource
from soupctl_reconcilers.contract.reconciler import FactsT
from soupctl_reconcilers.outputs import AdapterOutputs

Adapter = Resource[AdapterSpec, AdapterOutputs]


class Recipe(ABC, Generic[FactsT]):
    @abstractmethod
    def resolve(self, resource: Adapter, context: Context) -> FactsT: ...

    @abstractmethod
    def identify(self, resource: Adapter, facts: FactsT) -> Mapping[str, str | None]: ...

    def observe(self, resource: Adapter, facts: FactsT) -> Iterable[Finding]:
        return ()

    @abstractmethod
    def propose(self, resource: Adapter, facts: FactsT) -> Proposal:
        """The work that it takes, given that the lock's build will not do."""

    def estimate(self, resource: Adapter, proposal: Proposal, context: Context) -> Proposal:
        return proposal

    def preflight(self, resource: Adapter, facts: FactsT, context: Context) -> None:
        """An input that is itself an adapter may not exist yet."""
        return

    @abstractmethod
    def build(self, resource: Adapter, facts: FactsT, context: Context) -> Built: ...
