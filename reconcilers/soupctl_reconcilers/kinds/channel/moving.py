"""Brings a channel's journal and its pointers to one version, whatever state they are in."""

from collections.abc import Callable, Sequence
from itertools import chain

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.channel.pointers import FoundPointer, look_up
from soupctl_reconcilers.outputs import ChannelOutputs
from soupctl_reconcilers.outputs.channel import Approval
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import publishing
from soupctl_reconcilers.releases.channels.journal import Entry, Journal, now, stamp
from soupctl_reconcilers.releases.channels.pointer import Pointer, target
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Versions


class Move:
    """It takes no lease, so that a rollback never waits for a run that was killed."""

    def __init__(
        self, address: Address, to: ChannelOutputs, context: Context, earlier: Sequence[Signer] = ()
    ) -> None:
        """`earlier` may have signed the pointers that are there, whose sequence it goes on from."""
        self._address, self._to, self._context = address, to, context
        self._trusted = (to.signer, *earlier)
        self._is_urgent, self._failures = False, list[Diagnostic]()
        self._approval: Approval | None = None
        self._places = open_destinations(to.destinations, address.key, context.root)

    def carry_out(
        self, *, is_a_break: bool, is_urgent: bool = False, approval: Approval | None = None
    ) -> None:
        """Move it, and raise for the destinations that failed.

        `is_a_break` says that the pointer was found elsewhere, so the version's stay begins anew.
        If it `is_urgent`, a destination that is away holds up none of the others.
        """
        self._context.store.initialise()
        self._is_urgent, self._approval = is_urgent, approval
        if seal := self._to.seal:
            self._at_each(lambda at: publishing.supply(at, seal, self._to.signer, self._context))
        while not self._begin(journal := self._journal(), is_a_break):
            pass
        # Whoever has appended since then is the later one, whose pointer must be written last.
        while not self._finish(journal):
            journal = self._journal()
        if self._failures:
            raise SoupError.of(self._failures)

    def _at_each(self, action: Callable[[Destination], None]) -> None:
        """Leave out, from now on, each destination at which the action fails."""
        done: list[Destination] = []

        def attempt(place: Destination) -> None:
            action(place)
            done.append(place)

        try:
            publishing.at_each(self._places, attempt)
        except SoupError as error:
            if not (self._is_urgent and done):
                raise
            self._places, self._failures = done, [*self._failures, *error.diagnostics]

    def _begin(self, journal: Journal, is_a_break: bool) -> bool:
        head, to = journal.head, self._to
        seen: dict[str, FoundPointer] = {}
        self._at_each(lambda p: seen.update({p.url: self._look_up(p, head)}))
        pointer, bundle = self._signed(journal, list(seen.values()))
        if (
            head
            and (head.bundle, head.destinations) == (bundle, to.destinations)
            and not is_a_break
        ):
            return True
        since = None if is_a_break else journal.since(to.version)
        return journal.append(
            Entry(
                at=now(),
                pointer=pointer,
                bundle=bundle,
                signer=to.signer,
                destinations=to.destinations,
                since=since,
            )
        )

    def _signed(self, journal: Journal, seen: list[FoundPointer]) -> tuple[Pointer, str]:
        """The latest pointer will do if it says what is wanted, and then no key is needed."""
        head = journal.head
        known = [(head.pointer, head.bundle, head.signer)] if head else []
        known += [
            (s.pointer, s.bundle, s.signer) for s in seen if s.pointer and s.bundle and s.signer
        ]
        latest = max((pointer.sequence for pointer, _, _ in known), default=0)
        version, content = target(self._to.seal)
        earlier = chain((each[0] for each in known), (e.pointer for e in journal.newest_first()))
        alike = (pointer for pointer in earlier if pointer.names(self._to.seal))
        wanted = Pointer(
            name=self._address.key,
            channel=self._address.name,
            version=version,
            content=content,
            sequence=latest + 1,
            signed_at=stamp(now()),
            withdrawn=self._to.withdrawn,
            approval=self._approval or next((pointer.approval for pointer in alike), None),
        )
        rivals = [each for each in known if each[0].sequence == latest]
        if rivals and all(
            p.says_the_same_as(wanted) and by == self._to.signer for p, _, by in rivals
        ):
            return rivals[0][:2]
        sign = signers.signer_for(self._to.signer, self._context.root)
        return wanted, sign(wanted.statement(self._to.seal)).decode()

    def _finish(self, journal: Journal) -> bool:
        head, channel = journal.head, self._address.name
        assert head is not None

        def publish(place: Destination) -> None:
            if (found := self._look_up(place, head)).fault or found.bundle != head.bundle:
                place.set_channel(channel, head.bundle.encode(), head.pointer.version)

        places = [place for place in self._places if place.url in head.destinations]
        publishing.at_each(places, publish)
        if head.arrived or len(places) < len(head.destinations):
            return self._journal().length == journal.length
        at = now()
        arrival = {"at": at, "arrived": True, "since": head.since or at}
        return journal.append(head.model_copy(update=arrival))

    def _journal(self) -> Journal:
        return Versions(self._context.store).journal(self._address)

    def _look_up(self, place: Destination, head: Entry | None) -> FoundPointer:
        return look_up(place, self._address.name, head, self._trusted)
