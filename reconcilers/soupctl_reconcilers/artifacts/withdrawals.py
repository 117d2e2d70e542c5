"""What is withdrawn. The store, the manifests, the lock and the destinations may each know."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.identity import hex_of
from soupctl_crds.release import ReleaseSpec
from soupctl_reconcilers.artifacts import layout, seals
from soupctl_reconcilers.artifacts.destinations.destination import Destination
from soupctl_reconcilers.contract.resource import Catalog, Node
from soupctl_reconcilers.outputs import Outputs, Seal, Withdrawal, WithdrawalOutputs
from soupctl_reconcilers.store.store import Store

_GROUP = "withdrawn/"


def aware(node: Node[Any], adapter: str, catalog: Catalog) -> Node[Any]:
    """The node, reading also every withdrawal in the lock, and those declared for the adapter."""
    specs = _withdrawing(catalog)
    entries = [Address.of("release", n, w.version) for n, s in specs.items() for w in s.withdrawn]
    if not entries:
        return node
    own = {_GROUP + name: spec for name, spec in specs.items() if spec.adapter == adapter}
    return replace(
        node,
        manifests={**node.manifests, **own},
        peers={**node.peers, **{_GROUP + entry.short: entry for entry in entries}},
    )


@lru_cache(1)
def _withdrawing(catalog: Catalog) -> dict[str, ReleaseSpec]:
    releases = catalog.specs("release", ReleaseSpec)
    return {address.name: spec for address, spec in releases.items() if spec.withdrawn}


class Withdrawals:
    """A declared one counts at once, so that a plan shows all that follows from it."""

    def __init__(self, node: Node[Any], peers: Iterable[Outputs], store: Store) -> None:
        on_record = list(peers)
        self._known = [
            *(each.withdrawal for each in on_record if isinstance(each, WithdrawalOutputs)),
            *_declared(node, on_record, store),
            *store.withdrawn,
        ]

    def covering(
        self, name: str | None, version: str | None, weights: str | None
    ) -> Withdrawal | None:
        found = [each for each in self._known if each.covers(name, version, weights)]
        return min(found, key=lambda w: (w.name, w.version) != (name, version), default=None)

    def of(self, seal: Seal | None) -> Withdrawal | None:
        return self.covering(seal.name, seal.version, seal.weights) if seal else None

    def versions(self, name: str) -> list[str]:
        return sorted({each.version for each in self._known if each.name == name})


def _declared(node: Node[Any], recorded: list[Outputs], store: Store) -> Iterator[Withdrawal]:
    for role, spec in node.manifests.items():
        if role.startswith(_GROUP) and isinstance(spec, ReleaseSpec):
            for entry in spec.withdrawn:
                name = role.removeprefix(_GROUP)
                seal = seals.find(store, name, entry.version, recorded)
                weights = seal.weights if seal else None
                yield Withdrawal(
                    name=name, version=entry.version, reason=entry.reason, weights=weights
                )


def notice_names(version: str | None, weights: str | None) -> list[str]:
    """A notice is filed under the weights too, where no new version number escapes it."""
    return [*([version] if version else []), *([f"_{hex_of(weights)}"] if weights else [])]


def noticed(place: Destination, version: str | None, weights: str | None) -> str | None:
    """Words to say that a notice stands there. Whoever signed it, it forbids."""
    for name in notice_names(version, weights):
        if place.statement(layout.WITHDRAWN, name) is not None:
            what = f"{place.name} {version} is" if name == version else "these weights are"
            return f"{what} withdrawn, by {place.statement_label(layout.WITHDRAWN, name)}"
    return None


def forbidding(place: Destination, seal: Seal, store: Store) -> str | None:
    """The last look, before anything is written that would bring a version back."""
    for mark in store.withdrawn:
        if mark.covers(seal.name, seal.version, seal.weights):
            return mark.explain(seal.name, seal.version)
    return noticed(place, seal.version, seal.weights)
