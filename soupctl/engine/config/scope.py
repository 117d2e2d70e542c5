"""Which resources a command is about, and what it was told to do with them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from soupctl.engine.config.workspace import Workspace
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.registry import kind_of


@dataclass(frozen=True)
class Scope:
    targets: tuple[str, ...] = ()
    selectors: tuple[str, ...] = ()
    without_kinds: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    repin: tuple[str, ...] = ()

    def select(self, workspace: Workspace, locked: Iterable[str]) -> set[str]:
        """The declared addresses in scope with their inputs, and those that only the lock has."""
        graph = workspace.graph
        known = graph.nodes.keys() | set(locked)
        chosen = match(self.targets, known) if self.targets else known
        if self.selectors:
            labelled = workspace.manifests.valid
            chosen = {
                address
                for address in chosen & graph.nodes.keys()
                if self._selects(labelled[graph.nodes[address].manifest].labels)
            }
            if not chosen:
                message = f"no resource has the labels `{','.join(self.selectors)}`"
                raise SoupError(message, "set them under `metadata.labels`")
        chosen = {address for address in chosen if kind_of(address) not in self.without_kinds}
        chosen |= graph.with_inputs(chosen & graph.nodes.keys())
        if outside := match(self.replace, graph.nodes) - chosen:
            message = f"`--replace` names {min(outside)}, which the other options leave out"
            raise SoupError(message, "add it with `--target`")
        return chosen

    def _selects(self, labels: Mapping[str, str]) -> bool:
        terms = (term.strip() for selector in self.selectors for term in selector.split(","))
        return all(_holds(term, labels) for term in terms)


def match(wanted: Iterable[str], addresses: Iterable[str]) -> set[str]:
    """`gate/quality` stands for `gate/quality/router` and all its siblings."""
    found = set()
    for address in wanted:
        named = {a for a in addresses if a == address or a.rpartition("/")[0] == address}
        if not named or "/" not in address:
            raise SoupError(f"there is no resource at `{address}`", suggest(address, addresses))
        found |= named
    return found


def _holds(term: str, labels: Mapping[str, str]) -> bool:
    if equation := re.fullmatch(r"([\w./-]+) *(==?|!=) *([^=!()]*)", term):
        key, operator, value = equation.groups()
        return (labels.get(key) == value) != (operator == "!=")
    if presence := re.fullmatch(r"(!?)([\w./-]+)", term):
        return (presence[2] in labels) != bool(presence[1])
    raise SoupError(
        f"`{term}` is not a label selector", "write `key=value`, `key!=value`, `key` or `!key`"
    )
