"""What soupctl and a worker say to each other. It is JSON, so neither runs the other's code."""

import secrets
from contextlib import suppress
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, Self

from pydantic import Field, ValidationError

from soupctl.executors.executor import Job
from soupctl.executors.provenance import Invocation
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers import __version__
from soupctl_reconcilers.commands.files import listed
from soupctl_reconcilers.contract import AnyResource, Node, Prior, Resource, Upstream
from soupctl_reconcilers.events import Advanced, Progress
from soupctl_reconcilers.outputs import Data, Outputs, parse_outputs
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.registry import reconciler_for, reconciler_of
from soupctl_reconcilers.store.store import Store

REPLIES = "replies"
"""The store's list of the replies to an order."""


class Versioned(Data):
    """The part of an order that every version of soupctl can read."""

    soupctl: str


class _Known(Data):
    """An input, a peer, or the resource itself as it is on record."""

    address: Address
    outputs: dict[str, Any] | None = None
    identity: str | None = None
    build: str | None = None

    @classmethod
    def of(cls, address: Address, outputs: Outputs | None, **more: str | None) -> Self:
        return cls(address=address, outputs=outputs.plain() if outputs else None, **more)

    def parsed(self) -> Any:
        return None if self.outputs is None else parse_outputs(self.address, self.outputs)


class _Prior(Data):
    known: _Known
    spec: dict[str, Any]
    inputs: dict[str, str]
    here: bool


class _Manifest(Data):
    kind: str
    spec: dict[str, Any]

    def parsed(self) -> Any:
        return reconciler_for(self.kind).schema.model_validate(self.spec)


class Order(Versioned):
    """One resource to build. The worker resolves its facts anew, from the store."""

    nonce: str = Field(default_factory=lambda: secrets.token_hex(16))
    address: Address
    identity: str | None = None
    spec: dict[str, Any]
    upstream: dict[str, _Known]
    peers: dict[str, _Known]
    manifests: dict[str, _Manifest] = {}
    prior: _Prior | None = None
    flags: dict[str, bool]
    files: dict[str, str]
    """The blob of each workspace file that the spec names, such as a scorer."""
    processes: int
    builders: tuple[Signer, ...] = ()
    invocation: Invocation | None = None
    executor: dict[str, dict[str, str]]
    """Where it runs, for the provenance."""

    @classmethod
    def of(cls, job: Job, executor: dict[str, dict[str, str]]) -> Self:
        """Puts in the store whatever the order refers to."""
        resource, context = job.resource, job.context
        node, prior, invocation = resource.node, resource.prior, job.invocation
        if invocation and invocation.patch:
            context.store.put(invocation.patch)
        return cls(
            soupctl=__version__,
            address=node.address,
            identity=job.identity,
            spec=node.spec.written(),
            upstream={
                role: _Known.of(s.address, s.outputs, identity=s.identity, build=s.build)
                for role, s in resource.upstream.items()
            },
            peers={
                role: _Known.of(peer, resource.peers.get(role))
                for role, peer in {**node.peers, **node.after}.items()
            },
            manifests={
                role: _Manifest(kind=spec.kind.lower(), spec=spec.written())
                for role, spec in node.manifests.items()
            },
            prior=_Prior(
                known=_Known.of(node.address, prior.outputs, identity=prior.identity),
                spec=prior.spec.written(),
                inputs=dict(prior.inputs),
                here=prior.here,
            )
            if prior
            else None,
            flags={flag: getattr(resource, flag) for flag in ("needed", "replace", "repin")},
            files={name: context.store.put_file(context.root / name) for name in files_of(job)},
            processes=job.processes,
            builders=context.builders,
            invocation=invocation and invocation.without_patch(),
            executor=executor,
        )

    def resource(self) -> AnyResource:
        parse, prior = reconciler_of(self.address).schema.model_validate, None
        inputs, peers = (
            {role: known.address for role, known in each.items()}
            for each in (self.upstream, self.peers)
        )
        if earlier := self.prior:
            identity, outputs = str(earlier.known.identity), earlier.known.parsed()
            prior = Prior(identity, parse(earlier.spec), earlier.inputs, outputs, earlier.here)
        manifests = {role: manifest.parsed() for role, manifest in self.manifests.items()}
        return Resource(
            Node(self.address, parse(self.spec), inputs, peers=peers, manifests=manifests),
            {
                role: Upstream(known.address, known.identity, known.parsed(), known.build)
                for role, known in self.upstream.items()
            },
            prior,
            {role: known.parsed() for role, known in self.peers.items() if known.outputs},
            **self.flags,
        )


def files_of(job: Job) -> list[str]:
    shared = (name for each in job.resource.node.manifests.values() for name in each.shared_files())
    files = (*job.resource.spec.sent_files(), *shared)
    for name in files:
        if PureWindowsPath(name).anchor or ".." in PurePosixPath(name).parts:
            message = f"{name} is outside the workspace, so it cannot be sent to a worker"
            raise SoupError(message, "move it inside, and give its path from the workspace's root")
    return listed(job.context.root, files)


class Reply(Data):
    """Either `outputs`, or why there are none."""

    outputs: dict[str, Any] | None = None
    record: str | None = None
    errors: tuple[Diagnostic, ...] = ()
    drift: tuple[Diagnostic, ...] = ()

    def send(self, order: str, store: Store) -> None:
        store.append(REPLIES, order, store.put(self.model_dump_json(by_alias=True).encode()))

    @classmethod
    def to(cls, order: str, store: Store) -> Self | None:
        replies = store.listed(REPLIES, order)
        return cls.model_validate_json(store.read(replies[-1])) if replies else None


class Event(Data):
    """A line of a worker's log. Any other line is something that a library printed."""

    note: str | None = None
    advance: tuple[str, int, int, str] | None = None
    values: dict[str, float] = {}


def relay(line: str, progress: Progress) -> None:
    """Turn a line of a worker's log back into progress."""
    event = Event(note=line)
    with suppress(ValidationError):
        event = Event.model_validate_json(line)
    if event.advance:
        progress.emit(Advanced(progress.address, *event.advance, event.values))
    elif line.strip():
        progress.note(event.note or line)
