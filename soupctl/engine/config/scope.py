"""Which resources a command is about, and what it was told to do with them."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from soupctl.engine.config.graph import Graph
from soupctl.engine.config.manifests import Manifests
from soupctl.engine.config.workspace import Workspace
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.registry import KINDS


@dataclass(frozen=True)
class Scope:
    """As the user spelt it."""

    targets: tuple[str, ...] = ()
    selectors: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    """Addresses, or whole kinds."""
    replace: tuple[str, ...] = ()
    repin: tuple[str, ...] = ()

    def of_members(self, manifests: Manifests, locked: Collection[Address] = ()) -> "Scope":
        """Return it with the members of each ManifestSet in that set's place."""

        def members(word: Address) -> list[Address]:
            return (word in manifests.sets and manifests.members(word, locked)) or [word]

        targets, exclude = (
            tuple(each for word in words for each in members(Address(word)))
            for words in (self.targets, self.exclude)
        )
        return replace(self, targets=targets, exclude=exclude)

    def is_clear_of_problems(self, workspace: Workspace, locked: Collection[Address]) -> bool:
        """Return whether all that it chooses is sound, whatever is wrong with other manifests."""
        manifests, graph = workspace.manifests, workspace.graph
        if not (manifests.has_settings and (self.targets or self.selectors)):
            return False
        named = {*map(Address, (*self.targets, *self.of_members(manifests, locked).targets))}
        with_parents = named | {each.manifest for each in named}

        def is_chosen(address: Address) -> bool:
            is_named = not named or address in with_parents or address.manifest in named
            return is_named and self.selects(manifests.labels_of(address))

        left_out = {*workspace.expanded, *locked} - graph.nodes.keys()
        read = {each.manifest for each in graph.with_inputs(filter(is_chosen, graph.nodes))}
        is_hit = read & manifests.broken or any(map(is_chosen, left_out | manifests.broken))
        return bool(read) and not is_hit

    def select(self, graph: Graph, manifests: Manifests, locked: Iterable[Address]) -> set[Address]:
        """The declared addresses in scope with their inputs, and those that only the lock has."""
        known = graph.nodes.keys() | set(locked)
        chosen = match(self.targets, known) if self.targets else known
        if self.selectors:
            chosen = {
                a for a in chosen & graph.nodes.keys() if self.selects(manifests.labels_of(a))
            }
            if not chosen:
                message = f"no resource has the labels `{','.join(self.selectors)}`"
                raise SoupError(message, "set them under `metadata.labels`")
        chosen = chosen - self.excluded(graph, known)
        chosen |= graph.with_inputs(chosen & graph.nodes.keys())
        if outside := match(self.replace, graph.nodes) - chosen:
            message = f"`--replace` names {min(outside)}, which the other options leave out"
            raise SoupError(message, "add it with `--target`, and do not exclude it")
        return chosen

    def excluded(self, graph: Graph, known: Collection[Address]) -> set[Address]:
        """With all that depends on them."""
        whole = kinds(word for word in self.exclude if "/" not in word)
        named = match((word for word in self.exclude if "/" in word), known)
        return graph.with_dependents(named | {a for a in known if whole and a.kind in whole})

    def selects(self, labels: Mapping[str, str]) -> bool:
        terms = (term.strip() for selector in self.selectors for term in selector.split(","))
        return all(_holds(term, labels) for term in terms)


def match(wanted: Iterable[str], addresses: Collection[Address]) -> set[Address]:
    """`gate/quality` stands for `gate/quality/router` and all its siblings."""
    given = dict.fromkeys(map(Address, wanted))
    found = {a for a in addresses if given and (a in given or a.manifest in given)}
    matched = found | {address.manifest for address in found}
    for missing in (address for address in given if address not in matched):
        raise SoupError(f"there is no resource at `{missing}`", suggest(missing, addresses))
    return found


def kinds(words: Iterable[str]) -> set[str]:
    given = {word.lower() for word in words}
    if unknown := given - KINDS.keys():
        raise SoupError(f"there is no kind `{min(unknown)}`", suggest(min(unknown), KINDS))
    return given


def _holds(term: str, labels: Mapping[str, str]) -> bool:
    if equation := re.fullmatch(r"([\w./-]+) *(==?|!=) *([^=!()]*)", term):
        key, operator, value = equation.groups()
        return (labels.get(key) == value) != (operator == "!=")
    if presence := re.fullmatch(r"(!?)([\w./-]+)", term):
        return (presence[2] in labels) != bool(presence[1])
    raise SoupError(
        f"`{term}` is not a label selector", "write `key=value`, `key!=value`, `key` or `!key`"
    )
