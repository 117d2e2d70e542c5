"""A resource as a kind is given it: what is declared, what it is made from, what is recorded."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Generic, Protocol, TypeVar

from soupctl_crds.address import Address
from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers.outputs import Content, Outputs

SpecT = TypeVar("SpecT", bound=ResourceSpec)
ManifestT = TypeVar("ManifestT", bound=ResourceSpec)
OutputsT = TypeVar("OutputsT", bound=Outputs)
WantedT = TypeVar("WantedT", bound=Outputs)


class Persistence(Enum):
    """What stands behind a resource's entry in the lock."""

    DECLARED = auto()
    """Whatever its kind observes of it."""
    PINNED = auto()
    """A source that soupctl did not make. It honours `Resource.repin`."""
    STORED = auto()
    """The store that it was built into, without which there is nothing to check it against."""
    REUSABLE = auto()
    """The same, and any build with its identity will do, so the engine looks in the store first."""


@dataclass(frozen=True)
class Node(Generic[SpecT]):
    address: Address
    spec: SpecT
    inputs: Mapping[str, Address] = field(default_factory=dict)
    """The addresses that it depends on, by the role that they play."""
    clean_inputs: tuple[str, ...] = ()
    """Roles whose builds it accepts only from a clean git tree."""
    peers: Mapping[str, Address] = field(default_factory=dict)
    """Addresses whose lock entries it reads, by role. They are no edges, and may come later."""
    after: Mapping[str, Address] = field(default_factory=dict)
    """Peers that go first in a run, and are read as it leaves them. They are no part of its build.

    It does without one that fails, unless that is of its own manifest.
    """
    manifests: Mapping[str, ResourceSpec] = field(default_factory=dict)
    """The specs of other manifests that it reads, by role. They are no edges either."""
    persistence: Persistence = Persistence.DECLARED
    is_renewable: bool = False
    """It was built from what no digest stands for, so `lock --update` builds it again."""
    is_volatile: bool = False
    """What it gives depends on when it runs, so no earlier build but the lock's stands for it."""
    is_advisory: bool = False
    """What its outputs object to is a notice, and blocks nothing."""
    stands_alone: bool = False
    """It can be planned without its inputs, from the lock and the store, for urgent work."""
    is_watched: bool = False
    """It changes between commits, so the controller looks at it in every round."""
    tracked_under: Address | None = None
    """The resource in whose run a tracker files this one's work."""
    on_worker: bool = False
    """It is about the machine that computes, so its `preflight` and `build` belong there."""

    def manifest(self, role: str, schema: type[ManifestT]) -> ManifestT:
        found = self.manifests[role]
        assert isinstance(found, schema)
        return found

    @property
    def earlier(self) -> tuple[Address, ...]:
        """The addresses that come before it in any run."""
        return *self.inputs.values(), *self.after.values()

    @property
    def required(self) -> tuple[Address, ...]:
        """Those of them that it cannot be built without."""
        own = (each for each in self.after.values() if each.manifest == self.address.manifest)
        return *self.inputs.values(), *own

    @property
    def base(self) -> str:
        """The address of the weights that its work loads, or nothing."""
        return self.inputs.get("model", "")

    @property
    def is_reusable(self) -> bool:
        return self.persistence is Persistence.REUSABLE


def grouped(group: str, addresses: Iterable[Address]) -> dict[str, Address]:
    """A role `GROUP/NAME` for each address."""
    return {f"{group}/{address.name}": address for address in addresses}


class BrokenManifestError(Exception):
    """A manifest that another relies on is missing or invalid. That is reported already."""


class Catalog(Protocol):
    """All the manifests of a workspace."""

    is_whole: bool
    """False if any could not be read, so that what it declares is not known."""

    def __hash__(self) -> int: ...

    def __contains__(self, address: Address) -> bool: ...

    def apart(self, address: Address) -> AbstractContextManager[None]:
        """Expand one resource in this block, so that a problem with it costs no other."""

    def spec(self, address: Address, schema: type[SpecT]) -> SpecT: ...

    def specs(self, schema: type[SpecT]) -> Mapping[Address, SpecT]: ...

    def referrers(self, address: Address, schema: type[SpecT]) -> dict[Address, SpecT]: ...

    def labelled(self, schema: type[ResourceSpec], labels: Mapping[str, str]) -> list[Address]: ...


@dataclass(frozen=True)
class Upstream:
    """An input, as far as it is known. None means "known after apply"."""

    address: Address
    identity: str | None
    outputs: Outputs | None
    build: str | None
    """The digest of its record in the store."""
    remade: bool = False
    """It is certain to be made anew, whatever any download shows."""
    is_waiting: bool = False
    """Its change is put off, so `outputs` are those that it has until then."""
    spec: ResourceSpec | None = None
    """Its manifest's, where there is a workspace."""

    @property
    def digest(self) -> str | None:
        return self.outputs.digest if isinstance(self.outputs, Content) else None


@dataclass(frozen=True)
class Prior(Generic[SpecT, OutputsT]):
    """What the lock says of a resource."""

    identity: str
    spec: SpecT
    inputs: Mapping[str, str]
    outputs: OutputsT
    here: bool
    """Whether it was recorded in this store, and not in another machine's."""
    record: str | None = None
    """The digest of its build's record, for a kind that keeps one."""


@dataclass(frozen=True)
class Resource(Generic[SpecT, OutputsT]):
    node: Node[SpecT]
    upstream: Mapping[str, Upstream]
    prior: Prior[SpecT, OutputsT] | None
    peers: Mapping[str, Outputs] = field(default_factory=dict)
    """What the lock says of the node's peers, and what is known of those that it comes `after`."""
    needed: bool = False
    """Some pending work consumes it, so being on record is not enough."""
    replace: bool = False
    """`--replace`: build anew, reusing nothing."""
    repin: bool = False
    """`lock --update`: accept what is found."""

    @property
    def spec(self) -> SpecT:
        return self.node.spec

    def known(self, role: str, outputs: type[WantedT]) -> WantedT | None:
        found = self.upstream[role].outputs
        assert found is None or isinstance(found, outputs)
        return found

    def input(self, role: str, outputs: type[WantedT]) -> WantedT:
        """For `build`, by when every input is known."""
        found = self.known(role, outputs)
        assert found is not None
        return found

    def roles(self, group: str) -> list[str]:
        """Roles that there may be several of are named `GROUP/NAME`."""
        return [role for role in self.upstream if role.startswith(f"{group}/")]

    def inputs(self, group: str, outputs: type[WantedT]) -> dict[str, WantedT]:
        return {role.partition("/")[2]: self.input(role, outputs) for role in self.roles(group)}

    def is_current(self, identity: str | None) -> bool:
        return self.prior is not None and self.prior.identity == identity and not self.replace


AnyResource = Resource[Any, Any]
