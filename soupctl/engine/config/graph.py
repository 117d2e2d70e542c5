"""The resources of a workspace, in the order in which they can be built."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import Any

from soupctl.engine.config.manifests import Manifests
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Node
from soupctl_reconcilers.contract.resource import SpecT
from soupctl_reconcilers.registry import KINDS, reconcilers_of_manifest
from soupctl_reconcilers.walk import walk


class Graph:
    def __init__(self, nodes: Iterable[Node[Any]]) -> None:
        """Leaves out a node if one of its inputs is absent. Raises `CycleError`."""
        given = {node.address: node for node in nodes}
        self.nodes: dict[Address, Node[Any]] = {}
        sorter = TopologicalSorter({a: node.earlier for a, node in given.items()})
        sorter.prepare()
        ready: list[tuple[str, tuple[int, Address]]] = []
        while sorter.is_active():
            for address in sorter.get_ready():
                # Work on one model is kept together, so that a run loads each just once.
                base = given[address].base if address in given else ""
                heappush(ready, (base, reading_order(address)))
            _, (_, address) = heappop(ready)
            node = given.get(address)
            if node and all(source in self.nodes for source in node.earlier):
                self.nodes[address] = node
            sorter.done(address)

    def __iter__(self) -> Iterator[Node[Any]]:
        return iter(self.nodes.values())

    def of(self, schema: type[SpecT]) -> dict[Address, Node[SpecT]]:
        """Return the resources that have this type of spec."""
        return {node.address: node for node in self if isinstance(node.spec, schema)}

    def without(self, roles: Mapping[Address, Collection[str]]) -> "Graph":
        """The graph without these inputs of these nodes."""

        def detached(node: Node[Any]) -> Node[Any]:
            kept = {r: source for r, source in node.inputs.items() if r not in roles[node.address]}
            return replace(node, inputs=kept)

        if not any(roles.values()):
            return self
        return Graph(detached(node) if node.address in roles else node for node in self)

    def with_inputs(self, addresses: Iterable[Address]) -> set[Address]:
        """Return the addresses, and all that they depend on."""
        return set(walk(addresses, lambda address: self.nodes[address].earlier))

    def with_dependents(self, addresses: Iterable[Address]) -> set[Address]:
        """The addresses, and all that depends on them."""
        found = set(addresses)
        for node in self if found else ():
            if not found.isdisjoint(node.earlier):
                found.add(node.address)
        return found


def reading_order(address: Address) -> tuple[int, Address]:
    return list(KINDS).index(address.kind), address


def expand(manifests: Manifests) -> dict[Address, Node[Any]]:
    """Return whatever can be expanded. The manifests get the problems."""
    nodes: dict[Address, Node[Any]] = {}
    for address, manifest in manifests.valid.items():
        for reconciler in reconcilers_of_manifest(address):
            with manifests.apart(address):
                expanded = reconciler.expand(address, manifest.spec, manifests)
                nodes |= {node.address: node for node in expanded}
    return nodes


def acyclic(nodes: dict[Address, Node[Any]], manifests: Manifests) -> Graph:
    """Return the graph of the nodes, from which one of each cycle is taken as a problem."""
    while True:
        try:
            return Graph(nodes.values())
        except CycleError as error:
            cycle = error.args[1][::-1]
            with manifests.apart(nodes.pop(cycle[0]).address):
                message = f"a cycle: {' needs '.join(cycle)}"
                raise SoupError(message, "remove one of these references") from None
