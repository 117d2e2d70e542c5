"""Lets one of several controllers act, and tells the namespace what that one does."""

import logging
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from threading import Event as Flag
from threading import Lock, Thread

import httpx2
from lightkube import ApiError
from lightkube.models.coordination_v1 import LeaseSpec
from lightkube.models.core_v1 import EventSource, ObjectReference
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources.coordination_v1 import Lease
from lightkube.resources.core_v1 import Event

from soupctl.executors.remote.kubernetes.kubeconfig import connect

_LASTS, _GIVES_UP_AFTER, _RENEWS_EVERY = 15, 10, 2
"""Seconds. It stops acting well before another may begin."""
_EVENT_LIMIT = 1024

log = logging.getLogger("soupctl.controller")


class Leadership:
    def __init__(self, namespace: str, name: str) -> None:
        self._api, self._name, self._namespace = connect(namespace), name, namespace
        self._identity = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._renewed = self._changed = self._resigned = -float("inf")
        self._seen: Lease | None = None
        self._stop, self._claiming = Flag(), Lock()
        self._threads = [Thread(target=each, daemon=True) for each in (self._keep, self._watch)]
        self.when_lost: Callable[[], None] = lambda: None

    def __enter__(self) -> "Leadership":
        self._try()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Hands the Lease back, so that the next one need not wait for it to lapse."""
        self._stop.set()
        for thread in self._threads:
            thread.join()
        self.resign()

    def resign(self) -> None:
        """Stop acting, hand the Lease back, and leave it to the others for as long as one lasts."""
        with self._claiming:
            was_held, self._renewed, self._resigned = self.is_held, -float("inf"), time.monotonic()
            if was_held and self._seen and self._seen.spec:
                self._seen.spec.holderIdentity = None
                with suppress(ApiError, httpx2.HTTPError):
                    self._api.replace(self._seen)

    @property
    def is_held(self) -> bool:
        return time.monotonic() - self._renewed < _GIVES_UP_AFTER

    def tell(self, reason: str, message: str, *, is_warning: bool) -> None:
        about = ObjectReference(
            apiVersion="coordination.k8s.io/v1",
            kind="Lease",
            name=self._name,
            namespace=self._namespace,
        )
        event = Event(
            metadata=ObjectMeta(generateName=f"{self._name}."),
            involvedObject=about,
            source=EventSource(component="soupctl"),
            type="Warning" if is_warning else "Normal",
            reason=reason,
            message=message[:_EVENT_LIMIT],
            lastTimestamp=datetime.now(UTC),
        )
        try:
            self._api.create(event)
        except (ApiError, httpx2.HTTPError) as error:
            log.warning("cannot write an Event: %s", error)

    def _keep(self) -> None:
        while not self._stop.wait(_RENEWS_EVERY):
            self._try()

    def _watch(self) -> None:
        """Apart from `_keep`, whose request may hang for longer than the Lease lasts."""
        was_held = self.is_held
        while not self._stop.wait(0.5):
            if not (is_held := self.is_held) and was_held:
                self.when_lost()
            was_held = is_held

    def _try(self) -> None:
        try:
            with self._claiming:
                if time.monotonic() - self._resigned > _LASTS:
                    self._claim()
        except (ApiError, httpx2.HTTPError) as error:
            if not (isinstance(error, ApiError) and error.status.code == HTTPStatus.CONFLICT):
                log.warning("cannot hold the Lease %s: %s", self._name, error)

    def _claim(self) -> None:
        """Another's Lease lapses by this machine's clock, from when it was last seen to change."""
        began = time.monotonic()
        now = datetime.now(UTC)
        now = now.replace(microsecond=now.microsecond or 1)  # The API demands a fraction.
        ours = LeaseSpec(holderIdentity=self._identity, leaseDurationSeconds=_LASTS, renewTime=now)
        try:
            lease = self._api.get(Lease, self._name)
        except ApiError as error:
            if error.status.code != HTTPStatus.NOT_FOUND:
                raise
            self._seen = self._api.create(Lease(metadata=ObjectMeta(name=self._name), spec=ours))
        else:
            if lease != self._seen:
                self._seen, self._changed = lease, began
            holder = lease.spec.holderIdentity if lease.spec else None
            if holder not in (None, "", self._identity) and began - self._changed < _LASTS:
                self._renewed = -float("inf")
                return
            self._seen = self._api.replace(Lease(metadata=lease.metadata, spec=ours))
        self._renewed = began
