"""An address that is not in the lock may be an old resource under a new name."""

from collections import defaultdict
from typing import Any

from soupctl.engine.config.graph import Graph
from soupctl.engine.plan.step import Locked
from soupctl.engine.state.lockfile import Lock, recorded_spec
from soupctl_crds.address import Address
from soupctl_crds.fields import Schema, Tier, declared
from soupctl_crds.identity import canonical
from soupctl_reconcilers.contract import Node
from soupctl_reconcilers.registry import reconciler_of


class Orphans:
    """The entries whose manifests are gone, until a new address claims them."""

    def __init__(self, lock: Lock, graph: Graph) -> None:
        gone = sorted(lock.entries.keys() - graph.nodes.keys())
        self.unclaimed = {address: Locked(address, lock.entries[address]) for address in gone}
        self._index: dict[object, list[Address]] = defaultdict(list)
        for address, (_, entry) in self.unclaimed.items():
            self._index[_spelling(address, entry.spec)].append(address)
            # An identity that rests on no content is shared by resources with nothing in common.
            if entry.inputs:
                self._index[entry.identity].append(address)
                self._index[_meaning(address, entry.spec)].append(address)

    def with_spec(self, node: Node[Any]) -> Locked | None:
        if not self.unclaimed:
            return None
        spec = recorded_spec(node.spec)
        return self._first(_spelling(node.address, spec)) or self._first(
            _meaning(node.address, spec)
        )

    def with_identity(self, identity: str | None) -> Locked | None:
        return self._first(identity)

    def _first(self, key: object) -> Locked | None:
        return next((self.unclaimed[a] for a in self._index[key] if a in self.unclaimed), None)


def _spelling(address: Address, spec: dict[str, Any]) -> tuple[object, ...]:
    return "spec", address.kind, address.key, canonical(spec)


def _meaning(address: Address, spec: dict[str, Any]) -> tuple[object, ...]:
    schema: type[Schema] = reconciler_of(address).schema
    fields = declared(schema)
    policy = {key for key, field in fields.items() if field.tag.tier is Tier.POLICY}
    return "meaning", address.kind, canonical({k: v for k, v in spec.items() if k not in policy})
