"""What every kind implements. The engine owns ordering, diffing, locking and recording.

The engine calls the steps in the order in which `Reconciler` defines them. Any step may raise
`SoupError`; one that gives a `field` is shown at that field's line in the manifest.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.outputs import Outputs
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import Store

SpecT = TypeVar("SpecT", bound=ResourceSpec)
OutputsT = TypeVar("OutputsT", bound=Outputs)
FactsT = TypeVar("FactsT")
WantedT = TypeVar("WantedT", bound=Outputs)


class Work(StrEnum):
    NONE = "none"
    RECORD = "record"
    FETCH = "fetch"
    REUSE = "reuse"
    TRAIN = "train"
    MERGE = "merge"
    IMPORT = "import"
    EVALUATE = "evaluate"
    JUDGE = "judge"
    PUBLISH = "publish"
    PROMOTE = "promote"

    @property
    def makes(self) -> bool:
        """It makes something new: under a lease, and never unless the plan showed it."""
        return self.computes or self in (Work.MERGE, Work.IMPORT)

    @property
    def computes(self) -> bool:
        """It needs the training stack, and so runs wherever the executor puts it."""
        return self in (Work.TRAIN, Work.EVALUATE)

    @property
    def is_bookkeeping(self) -> bool:
        """It takes moments, and so does doing it again."""
        return self in (Work.NONE, Work.RECORD, Work.REUSE, Work.JUDGE)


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

    def rereads(self, resource: "Resource[Any, Any]") -> bool:
        """Whether the resource's files must be hashed again, even if they look untouched."""
        return self.purpose is Purpose.DRIFT or (self.purpose is Purpose.APPLY and resource.needed)


@dataclass(frozen=True)
class Node(Generic[SpecT]):
    address: str
    spec: SpecT
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The addresses that it depends on, by the role that they play."""
    clean_inputs: tuple[str, ...] = ()
    """Roles whose builds it accepts only from a clean git tree."""
    peers: Mapping[str, str] = field(default_factory=dict)
    """Addresses whose lock entries it reads, by role. They are no edges, and may come later."""

    @property
    def name(self) -> str:
        return self.address.partition("/")[2]

    @property
    def manifest(self) -> str:
        """The manifest that declares it: `gate/quality` for `gate/quality/router`."""
        return "/".join(self.address.split("/")[:2])


def grouped(group: str, addresses: Iterable[str]) -> dict[str, str]:
    """A role `GROUP/NAME` for each address."""
    return {f"{group}/{address.split('/')[1]}": address for address in addresses}


class Catalog(Protocol):
    """All the manifests of a workspace."""

    def spec(self, address: str, schema: type[SpecT]) -> SpecT: ...

    def referrers(self, address: str) -> list[str]: ...


@dataclass(frozen=True)
class Upstream:
    """An input, as far as it is known. None means "known after apply"."""

    address: str
    identity: str | None
    outputs: Outputs | None
    build: str | None
    """The digest of its record in the store."""
    remade: bool = False
    """It is certain to be made anew, whatever any download shows."""


@dataclass(frozen=True)
class Prior(Generic[SpecT, OutputsT]):
    """What the lock says of a resource."""

    identity: str
    spec: SpecT
    inputs: Mapping[str, str]
    outputs: OutputsT
    here: bool
    """Whether it was recorded in this store, and not in another machine's."""


@dataclass(frozen=True)
class Resource(Generic[SpecT, OutputsT]):
    node: Node[SpecT]
    upstream: Mapping[str, Upstream]
    prior: Prior[SpecT, OutputsT] | None
    peers: Mapping[str, Outputs] = field(default_factory=dict)
    """What the lock says of those of the node's peers that it has."""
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


class State(StrEnum):
    DRIFTED = "drifted"
    NOT_HERE = "not here"
    UNCHECKED = "unchecked"
    NOTICE = "notice"


@dataclass(frozen=True)
class Finding:
    """A way in which the world is not seen to match the lock. An intact resource has none."""

    state: State
    detail: str
    remedy: str | None = None
    moved: tuple[str, str] | None = None
    """For drift that `lock --update` can accept: the pinned digest, and the one found."""
    repairable: bool = False
    """`apply --repair` may mend it."""


RESTORE_LOCK = "restore the lock from git: `git checkout GOOD_COMMIT -- soupctl.lock`"


def repin_remedy(address: str) -> str:
    return f'undo the change, or accept it with `soupctl lock --update {address} --reason "..."`'


@dataclass(frozen=True)
class Proposal:
    """What a resource needs. The default is nothing: the lock's entry stands."""

    work: Work = Work.NONE
    summary: str = ""
    outputs: Outputs | None = None
    """What `build` will return, if that is known already."""
    needs: tuple[str, ...] = ()
    """The roles of the inputs that the work consumes."""
    refusals: tuple[str, ...] = ()
    """A policy says no: neither this resource nor any that depends on it is built."""
    holds: tuple[str, ...] = ()
    """The roles of inputs that the refusal keeps from being built as well."""
    notices: tuple[str, ...] = ()
    estimate: Mapping[str, float] = field(default_factory=dict)
    """Such as `steps`, `peak_bytes`, `seconds` and `cost`. It never affects an exit code."""
    processes: int = 1
    """How many processes share work that computes, each with a device of its own."""
    rests_on: Mapping[str, str] = field(default_factory=dict)
    """Facts outside the identity that must still hold when a saved plan is applied."""


@dataclass(frozen=True)
class Built:
    outputs: Outputs
    details: dict[str, Any] | None = None
    """Given by a `reusable` kind, for the record that the engine keeps of each of its builds."""
    checkpoints: Path | None = None
    """Their folder, which is of no more use once the build is on record."""
    record: str | None = None
    """Given by an executor whose worker has put the build on record already."""


class Reconciler(ABC, Generic[SpecT, FactsT, OutputsT]):
    """One kind. It keeps no state: all that it knows arrives as plain, picklable data."""

    schema: type[SpecT]
    outputs: type[OutputsT]
    implicit: ClassVar[tuple[str, ...]] = ()
    """Names that exist without a manifest, with the default spec."""
    pinned: ClassVar[bool] = False
    """It honours `Resource.repin`."""
    reusable: ClassVar[bool] = False
    """Any build with the same identity will do, so the engine looks in the store first."""
    lives_in_store: ClassVar[bool] = False
    """Without the store that it was built into, there is nothing to check it against."""
    examines_machine: ClassVar[bool] = False
    """It is about the machine that computes, so its `preflight` and `build` belong there."""

    def expand(self, address: str, spec: SpecT, catalog: Catalog) -> Iterable[Node[SpecT]]:
        """The nodes of one manifest. Pure."""
        return [Node(address, spec)]

    def validate(self, spec: SpecT, root: Path) -> None:
        """Checks files that the spec names, even while its inputs' manifests are broken."""
        return

    @abstractmethod
    def resolve(self, resource: Resource[SpecT, OutputsT], context: Context) -> FactsT:
        """Reads the facts. It may write to the cache and nowhere else."""

    @abstractmethod
    def identify(
        self, resource: Resource[SpecT, OutputsT], facts: FactsT
    ) -> Mapping[str, str | None]:
        """The digests that, with the spec's meaning, make the identity. None if unknown. Pure."""

    def observe(
        self, resource: Resource[SpecT, OutputsT], facts: FactsT, context: Context
    ) -> Iterable[Finding]:
        """Compares the world with `resource.prior`. The engine sees to the lock and the store."""
        return ()

    @abstractmethod
    def check(
        self, resource: Resource[SpecT, OutputsT], facts: FactsT, identity: str | None
    ) -> Proposal:
        """Decides on the work, and gives the verdict of policy. Pure."""

    def estimate(
        self, resource: Resource[SpecT, OutputsT], proposal: Proposal, context: Context
    ) -> Proposal:
        """Adds its cost to work that makes something, once no stored build can take its place."""
        return proposal

    def preflight(
        self, resource: Resource[SpecT, OutputsT], facts: FactsT, context: Context
    ) -> None:
        """Fails now, before anything trains, if the work is bound to fail later."""
        return

    @abstractmethod
    def build(self, resource: Resource[SpecT, OutputsT], facts: FactsT, context: Context) -> Built:
        """Does the work and puts its artifacts in the store. Idempotent."""

    def share(self, outputs: OutputsT, context: Context) -> None:
        """Puts in the store what a worker elsewhere needs of this input, beyond its artifacts."""
        return

    def admit(self, address: str, outputs: OutputsT) -> Iterable[Finding]:
        """On such a worker: the drift that forbids this machine to build on this input."""
        return ()

    def salvage(self, spec: SpecT, outputs: OutputsT, context: Context) -> Iterable[str]:
        """Copies into the cache whatever blobs it can find outside the store.

        Returns the build records among them that a trusted signature vouches for.
        """
        return ()

    def repair(self, spec: SpecT, outputs: OutputsT, context: Context) -> None:
        """Puts back, from the store, whatever it has published."""
        return

    def distance(self, first: OutputsT, second: OutputsT, context: Context) -> dict[str, float]:
        """How far apart two builds of one identity are, for `reproduce`."""
        return {}

    def describe(
        self, resource: Resource[SpecT, OutputsT], facts: FactsT, context: Context
    ) -> dict[str, Any]:
        """What `show` gives beyond the outputs."""
        return {}


AnyReconciler = Reconciler[Any, Any, Any]
AnyResource = Resource[Any, Any]
