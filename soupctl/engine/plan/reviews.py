"""Finds the commits behind what a manifest asks for, and has the forge say who approved them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state import lockfile
from soupctl.engine.state.lockfile import Entries, Lock, recorded
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.manifest import ResourceSpec
from soupctl_reconcilers.contract import Node
from soupctl_reconcilers.contract.reviews import Review
from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.outputs.channel import Approval

if TYPE_CHECKING:
    from soupctl.forges.forge import Forge, Merged


class GitReviews:
    """A fleet moves in few commits, so each is read and asked about once."""

    def __init__(self, workspace: Workspace, lock: Lock) -> None:
        self._workspace, self._lock = workspace, lock
        self._trees: dict[str, str] = {}
        self._past: dict[str, Workspace] = {}
        self._locks: dict[str, Entries] = {}
        self._merged: dict[str, list[Merged]] = {}
        self._reviews: dict[str, Review] = {}
        self._failure: SoupError | None = None

    def of(self, address: Address, asks: Callable[[Node[Any]], object], role: str) -> list[Review]:
        def asked_in(workspace: Workspace) -> object:
            return (node := workspace.expanded.get(address)) and asks(node)

        checkout, wanted = self._workspace.checkout, asked_in(self._workspace)
        if not (head := checkout.find("HEAD")) or asked_in(self._at(head)) != wanted:
            return [Review(None, is_proposed=True)]
        recipe, later = partial(_recipe, address, role), list[Review]()
        now, entries = recipe(self._workspace), self._lock.entries
        data = recorded({each: entries[each] for each in now if each in entries}, DatasetOutputs)

        def has_media(files: Callable[[], Iterable[str]]) -> bool:
            return any(self._workspace.media_among(files, data))

        if now and (
            now != recipe(self._at(head))
            or checkout.origin(_files(now))[0].dirty
            or has_media(checkout.uncommitted)
            or _repins(now, self._entries(head), entries)
        ):
            later.append(Review(None, is_proposed=True))

        def differ(old: str, new: str) -> bool:
            made = recipe(self._at(new))
            return asked_in(self._at(old)) != wanted or bool(
                made
                and (
                    made != recipe(self._at(old))
                    or checkout.differ_in(old, new, _files(made))
                    or has_media(partial(checkout.changed_between, old, new))
                    or (
                        checkout.differ_in(old, new, [lockfile.NAME])
                        and _repins(made, self._entries(old), self._entries(new))
                    )
                )
            )

        since = [head]  # Any commit whose manifests cannot be read may be the one that did it.
        while parents := self._parents[since[-1]]:
            is_updated = parents[1:] and differ(parents[0], since[0]) and self._is_own(since[-1])
            parent = parents[1] if is_updated else parents[0]
            if _is_unreadable(self._workspace.expanded[address], role, self._at(parent)):
                since.append(parent)
            elif asked_in(self._at(parent)) != wanted:
                break
            else:
                later += map(self._review, since if differ(parent, since[0]) else ())
                since = [parent]
        return [*map(self._review, reversed(since)), *later]

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        self._workspace.checkout.deepen()
        return self._workspace.checkout.parents()

    def _entries(self, commit: str) -> Entries:
        """Return the lock of that commit. One that is damaged is empty."""
        if commit not in self._locks:
            self._locks[commit] = {}
            with suppress(SoupError):
                if data := self._workspace.checkout.file_at(commit, lockfile.NAME):
                    self._locks[commit] = lockfile.parse(data)
        return self._locks[commit]

    def _is_own(self, merge: str) -> bool:
        """Return whether a pull request made it on its own branch, to take in the target's news.

        After a fast-forward, the target's line then goes on at the second parent.
        """
        checkout = self._workspace.checkout
        heads = (pull.head for pull in self._pulls(merge)) if checkout.is_pushed(merge) else ()
        return any(checkout.find(head) and checkout.descends_from(head, merge) for head in heads)

    def _at(self, commit: str) -> Workspace:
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
        checkout = self._workspace.checkout
        if commit not in self._reviews and not checkout.is_pushed(commit):
            self._reviews[commit] = Review(commit, is_proposed=True)
        if commit not in self._reviews:
            with self._asking():
                self._reviews[commit] = self._ask(commit)
        return self._reviews[commit]

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """A forge that has failed is not waited for again, so that it holds up no rollback."""
        if self._failure:
            raise self._failure
        try:
            yield
        except SoupError as error:
            self._failure = error
            raise
        except (LookupError, TypeError, ValueError):
            message = "the forge's answer is not what its API describes"
            raise SoupError(message, "check which forge the token is for") from None

    def _pulls(self, commit: str) -> list["Merged"]:
        if commit not in self._merged:
            with self._asking():
                self._merged[commit] = self._forge.merged(commit)
        return self._merged[commit]

    def _ask(self, commit: str) -> Review:
        checkout = self._workspace.checkout
        if approval := max(self._approvals(commit), key=lambda a: len(a.approvers), default=None):
            return Review(commit, approval)
        tip = checkout.remote_tip(self._forge.default_branch)
        return Review(commit, is_proposed=not (tip and checkout.descends_from(tip, commit)))

    def _approvals(self, commit: str) -> Iterator[Approval]:
        """A merge into some other branch has approved nothing for this one."""
        forge = self._forge
        for pull in self._pulls(commit):
            if pull.target in (forge.default_branch, self._workspace.checkout.branch):
                approvers = forge.approvers(pull)
                yield Approval(
                    pull_request=pull.url, commit=commit, author=pull.author, approvers=approvers
                )


def _recipe(address: Address, role: str, workspace: Workspace) -> dict[Address, ResourceSpec]:
    """Return all that the resource's input in that role is made from, if it has one."""
    node, graph = workspace.expanded.get(address), workspace.graph
    if node is None or (source := node.inputs.get(role)) not in graph.nodes:
        return {}
    assert source is not None
    return {each: graph.nodes[each].spec.as_made() for each in graph.with_inputs([source])}


def _is_unreadable(node: Node[Any], role: str, past: Workspace) -> bool:
    """Return whether a mistake in the manifests hides what they asked of this resource."""
    if then := past.expanded.get(node.address):
        return role in then.inputs and then.inputs[role] not in past.graph.nodes
    read = {None, node.address, node.address.manifest, *node.peers.values()}
    return any(problem.address in read for problem in past.problems)


def _repins(recipe: Iterable[Address], old: Entries, new: Entries) -> bool:
    """Return whether `lock --update` accepted other content for one of them."""
    return any(
        (now := new.get(each))
        and now.build.update
        and now.build.update != (old[each].build.update if each in old else None)
        for each in recipe
    )


def _files(recipe: dict[Address, ResourceSpec]) -> set[str]:
    return {file for spec in recipe.values() for file in spec.committed_files()}
