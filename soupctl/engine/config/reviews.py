"""Finds the commits behind what a manifest asks for, and has the forge say who approved them."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers.contract import Node
from soupctl_reconcilers.contract.reviews import Review
from soupctl_reconcilers.outputs.channel import Approval

if TYPE_CHECKING:
    from soupctl.engine.config.workspace import Workspace
    from soupctl.forges.forge import Forge


class GitReviews:
    """A fleet moves in few commits, so each is read and asked about once."""

    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._trees: dict[str, str] = {}
        self._past: dict[str, Workspace] = {}
        self._reviews: dict[str, Review | SoupError] = {}

    def of(self, address: Address, asks: Callable[[Node[Any]], object], role: str) -> list[Review]:
        def asked_in(workspace: "Workspace") -> object:
            return (node := workspace.expanded.get(address)) and asks(node)

        checkout, wanted = self._workspace.checkout, asked_in(self._workspace)
        if not (head := checkout.find("HEAD")) or asked_in(self._at(head)) != wanted:
            return [Review(None, is_proposed=True)]
        recipe, later = partial(_recipe, address, role), list[Review]()
        if (now := recipe(self._workspace)) and (
            now != recipe(self._at(head)) or checkout.origin(_files(now))[0].dirty
        ):
            later.append(Review(None, is_proposed=True))
        checkout.deepen()
        commits = checkout.own_line()
        for commit, parent in pairwise(commits):
            if asked_in(self._at(parent)) != wanted:
                return [self._review(commit), *later]
            if (made := recipe(self._at(commit))) and (
                made != recipe(self._at(parent)) or checkout.changed_by(commit, _files(made))
            ):
                later.append(self._review(commit))
        return [self._review(commits[-1]), *later]

    def _at(self, commit: str) -> "Workspace":
        if commit not in self._trees:
            self._trees[commit] = self._workspace.checkout.tree_at(commit, "manifests")
        if (tree := self._trees[commit]) not in self._past:
            self._past[tree] = self._workspace.at(commit)
        return self._past[tree]

    @cached_property
    def _forge(self) -> "Forge":
        from soupctl import forges

        return forges.find(self._workspace.checkout.remote)

    def _review(self, commit: str) -> Review:
        if commit not in self._reviews:
            try:
                self._reviews[commit] = self._ask(commit)
            except SoupError as error:
                self._reviews[commit] = error
            except (LookupError, TypeError, ValueError):
                message = "the forge's answer is not what its API describes"
                self._reviews[commit] = SoupError(message, "check which forge the token is for")
        if isinstance(found := self._reviews[commit], SoupError):
            raise found
        return found

    def _ask(self, commit: str) -> Review:
        checkout = self._workspace.checkout
        if not checkout.is_pushed(commit):
            return Review(commit, is_proposed=True)
        if approval := max(self._approvals(commit), key=lambda a: len(a.approvers), default=None):
            return Review(commit, approval)
        tip = checkout.remote_tip(self._forge.default_branch)
        return Review(commit, is_proposed=not (tip and checkout.descends_from(tip, commit)))

    def _approvals(self, commit: str) -> Iterator[Approval]:
        """A merge into some other branch has approved nothing for this one."""
        forge = self._forge
        for pull in forge.merged(commit):
            if pull.target in (forge.default_branch, self._workspace.checkout.branch):
                approvers = forge.approvers(pull)
                yield Approval(
                    pull_request=pull.url, commit=commit, author=pull.author, approvers=approvers
                )


def _recipe(address: Address, role: str, workspace: "Workspace") -> dict[Address, ResourceSpec]:
    """Return all that the resource's input in that role is made from, if it has one."""
    node, graph = workspace.expanded.get(address), workspace.graph
    if node is None or (source := node.inputs.get(role)) not in graph.nodes:
        return {}
    assert source is not None
    return {each: graph.nodes[each].spec for each in graph.with_inputs([source])}


def _files(recipe: dict[Address, ResourceSpec]) -> set[str]:
    return {file for spec in recipe.values() for file in spec.committed_files()}
