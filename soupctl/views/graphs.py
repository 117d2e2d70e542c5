"""The graph of resources as a tree, as Mermaid and as DOT. Addresses are safe in all three."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from soupctl_crds.address import Address

Inputs = Mapping[Address, Sequence[Address]]


def direct(inputs: Inputs) -> dict[Address, list[Address]]:
    """Without the edges that a longer path implies, and those to resources that are not drawn."""

    @cache
    def above(address: Address) -> frozenset[Address]:
        sources = [source for source in inputs[address] if source in inputs]
        return frozenset(sources).union(*map(above, sources))

    def nearest(address: Address) -> list[Address]:
        implied = frozenset().union(*map(above, above(address)))
        return sorted(above(address) - implied)

    return {address: nearest(address) for address in inputs}


def tree(inputs: Inputs, labels: Mapping[Address, str]) -> list[str]:
    """From what nothing depends on, down to its sources. A subtree is drawn once."""
    edges, drawn = direct(inputs), set()

    def draw(address: Address, branch: str, indent: str) -> Iterator[str]:
        again = address in drawn and edges[address]
        yield f"{branch}{address}  ({labels[address]}{', as above' if again else ''})"
        drawn.add(address)
        for source in () if again else edges[address]:
            last = source == edges[address][-1]
            yield from draw(
                source, indent + ("└── " if last else "├── "), indent + ("    " if last else "│   ")
            )

    used = {source for sources in edges.values() for source in sources}
    return [line for address in edges if address not in used for line in draw(address, "", "")]


def mermaid(inputs: Inputs, labels: Mapping[Address, str]) -> list[str]:
    names = {address: f"n{index}" for index, address in enumerate(inputs)}
    return [
        "flowchart LR",
        *(f'  {name}["{address}<br>{labels[address]}"]' for address, name in names.items()),
        *(f"  {names[s]} --> {names[a]}" for a, sources in direct(inputs).items() for s in sources),
    ]


def dot(inputs: Inputs, labels: Mapping[Address, str]) -> list[str]:
    return [
        "digraph soupctl {",
        "  rankdir=LR; node [shape=box];",
        *(f'  "{address}" [label="{address}\\n{labels[address]}"];' for address in inputs),
        *(f'  "{s}" -> "{a}";' for a, sources in direct(inputs).items() for s in sources),
        "}",
    ]
