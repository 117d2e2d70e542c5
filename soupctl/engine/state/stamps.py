"""Which commit last moved each pointer and each server, so that no older checkout moves it back.

The stamps are in the store, which every clone shares and no `git revert` changes.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from pydantic import ValidationError

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state.lockfile import NAME
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import canonical, digest_json, hex_of
from soupctl_crds.refusals import RefusedError
from soupctl_reconcilers.outputs import Data
from soupctl_reconcilers.store.store import Store

_REMEDY = "pull; or to move it all the same, add `--replace {}`"


class Stamp(Data):
    identity: str | None = None
    """None once it has been taken down."""
    commit: str | None = None
    date: int = 0
    """The commit's, in seconds."""
    edited_in: str | None = None
    """The checkout, if its manifests were not committed, so that the commit does not tell."""


class Stamps:
    def __init__(self, workspace: Workspace, store: Store, *, is_tip: bool) -> None:
        """`is_tip` says that the checkout is the branch as just fetched, even if rewritten."""
        self._workspace, self._store, self._is_tip = workspace, store, is_tip

    def require_newest(self, address: Address, wanted: str | None, locked: str | None) -> None:
        """Raise if the resource was last moved elsewhere, by a commit that this checkout lacks."""
        self._require_seen(address, self._latest(address)[1], wanted, locked)

    def is_ahead(self, address: Address, locked: str | None) -> bool:
        """Return whether a run has moved the resource since this lock's entry was written."""
        return (latest := self._latest(address)[1]) is not None and latest.identity != locked

    def require_known(self, address: Address, version: str) -> None:
        """Raise for a version from another store, unless this checkout's lock once had it."""
        checkout = self._workspace.checkout
        is_known = self._is_tip or checkout.ever_had(NAME, f'"version": "{version}"')
        if self._own.commit and not is_known:
            message = f"it was moved to {version}, which neither this store nor this checkout knows"
            raise SoupError(message, _REMEDY.format(address))

    @contextmanager
    def moving(
        self, address: Address, wanted: str | None, locked: str | None, *, force: bool = False
    ) -> Iterator[None]:
        """Stamp a move before it is made. One that is refused has left things as they were."""
        while True:
            number, latest = self._latest(address)
            if not force:
                self._require_seen(address, latest, wanted, locked)
            is_new = latest is None or latest.identity != wanted
            own = self._own.model_copy(update={"identity": wanted})
            if not is_new or self._append(address, number + 1, own):
                break
        try:
            yield
        except RefusedError:
            if latest and is_new:
                self._append(address, number + 2, latest)
            raise
        if (last := self._latest(address)[1]) and last.identity != wanted:
            message = "another run moved it at the same time, and from a newer commit"
            raise SoupError(message, "pull, and apply again")

    def _require_seen(
        self, address: Address, stamp: Stamp | None, wanted: str | None, locked: str | None
    ) -> None:
        if stamp is None or stamp.commit is None or stamp.identity == wanted or self._is_tip:
            return
        checkout, is_locked = self._workspace.checkout, locked == stamp.identity
        if not checkout.contains(stamp.commit):
            if self._has_squashed(address, stamp):
                return
            cause = f"commit {stamp.commit[:12]}, from which this checkout does not descend"
        elif (
            is_locked
            or stamp.edited_in in (None, self._name)
            or checkout.ever_had(NAME, stamp.identity or f'"{address}"', since=stamp.commit)
        ):
            return
        else:
            cause = f"edits to commit {stamp.commit[:12]}, whose lock this checkout lacks"
        raise SoupError(f"it was last moved by {cause}", _REMEDY.format(address))

    def _has_squashed(self, address: Address, stamp: Stamp) -> bool:
        """Return whether a later commit of this checkout brought the move's entry into the lock."""
        text, checkout = stamp.identity or f'"{address}"', self._workspace.checkout
        return bool(stamp.identity) in checkout.edits(NAME, text, after=stamp.date)

    @cached_property
    def _name(self) -> str:
        return digest_json([socket.gethostname(), str(self._workspace.root)])

    @cached_property
    def _own(self) -> Stamp:
        origin, _ = (checkout := self._workspace.checkout).origin(["manifests"])
        return Stamp(
            commit=origin.commit,
            date=checkout.date_of(origin.commit) if origin.commit else 0,
            edited_in=self._name if origin.dirty else None,
        )

    def _latest(self, address: Address) -> tuple[int, Stamp | None]:
        keys = [each.key for each in self._store.backend.list(_folder(address))]
        if not keys:
            return 0, None
        number = int(max(keys).rpartition("/")[2])
        try:
            return number, Stamp.model_validate_json(self._store.backend.read(max(keys)) or b"")
        except ValidationError:  # A damaged stamp must not stand in the way of a rollback.
            return number, None

    def _append(self, address: Address, number: int, stamp: Stamp) -> bool:
        key = f"{_folder(address)}/{number:08}"
        return self._store.backend.create(key, canonical(stamp.plain()))


def _folder(address: Address) -> str:
    return f"stamps/{hex_of(digest_json(address))}"
