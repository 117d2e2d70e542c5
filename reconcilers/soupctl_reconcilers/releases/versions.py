"""The state of releases: which versions exist, where, on which base, and which are withdrawn.

The store has the last word. Machines that share no store also go by the lock, and a withdrawal
counts from the moment that a manifest declares it.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple, Self

from soupctl_crds.address import Address
from soupctl_crds.channel import ChannelSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_json, hex_of
from soupctl_crds.release import is_version
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.outputs import (
    ChannelOutputs,
    ModelOutputs,
    Outputs,
    ReleaseOutputs,
    Seal,
    Withdrawal,
    Withdrawals,
)
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.journal import Journal
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.store.builds import Build
from soupctl_reconcilers.store.store import JOURNAL, BlobError, Store


class Candidate(NamedTuple):
    """A version that need not be sealed, as far as it is known."""

    name: str | None = None
    version: str | None = None
    weights: str | None = None


class Versions:
    def __init__(
        self,
        store: Store,
        declared: Withdrawals | None = None,
        locked: Iterable[Outputs | None] = (),
    ) -> None:
        self._store = store
        self._withdrawals = [*filter(None, [declared]), store.withdrawn]
        held = (each.seal for each in locked if isinstance(each, ReleaseOutputs | ChannelOutputs))
        self._locked = [seal for seal in held if seal]

    @classmethod
    def seen_from(cls, context: Context, locked: Iterable[Outputs | None] = ()) -> Self:
        """Return them as a run knows them, with those of the lock's entries that a step reads."""
        return cls(context.store, context.withdrawals, locked)

    def __iter__(self) -> Iterator[Seal]:
        named = (name.split("/")[1:] for name in self._store.names("releases"))
        return filter(None, (self.stored(name, version) for name, version in named))

    def numbers(self, name: str) -> list[str]:
        return [entry.rpartition("/")[2] for entry in self._store.names(f"releases/{name}")]

    def newest_first(self, name: str) -> Iterator[Seal]:
        """Yield a release's seals in the order in which this store came by them."""
        names = self._store.backend.list(f"names/releases/{name}")
        newest = sorted(names, key=lambda each: (each.modified, each.key), reverse=True)
        return filter(None, (self.stored(name, each.key.rpartition("/")[2]) for each in newest))

    def stored(self, name: str, version: str) -> Seal | None:
        digest = self._store.named(f"releases/{name}/{version}")
        try:
            return Seal.model_validate_json(self._store.read(digest)) if digest else None
        except BlobError:
            return None

    def find(self, name: str, version: str) -> Seal | None:
        """Return the store's seal, or else the lock's."""
        locked = (seal for seal in self._locked if (seal.name, seal.version) == (name, version))
        return self.stored(name, version) or next(locked, None)

    def first_unknown(self, name: str, versions: Iterable[str | None]) -> str | None:
        """Return one of these that was sealed on a machine with another store."""
        return next((v for v in versions if v and is_version(v) and not self.find(name, v)), None)

    def register(self, seal: Seal) -> Seal:
        """Return the seal that counts, which is another machine's if that was first."""
        self._store.name(f"releases/{seal.name}/{seal.version}", self._store.put(seal.encoded()))
        first = self.stored(seal.name, seal.version)
        if first is None or first.adapter != seal.adapter:
            message = f"version {seal.version} was already released with other content"
            raise SoupError(message, "raise `version`", field=("spec", "version"))
        return first

    def build_of(self, seal: Seal) -> Build | None:
        """Return the build that it attests, which outlives a purge of the store's own record."""
        try:
            statement = layout.claimed(self._store.read(seal.files[layout.PROVENANCE]))
        except BlobError:
            return None
        return Build.model_validate_json(layout.carried_record(statement["predicate"]))

    def base_of(self, seal: Seal) -> ModelOutputs | None:
        return build.base if (build := self.build_of(seal)) else None

    def destinations(self, name: str, version: str) -> Iterator[str]:
        """Yield every destination that it was copied to, even those that have left `publish`."""
        return filter(None, map(self._store.named, self._store.names(f"copies/{name}/{version}")))

    def note_destination(self, seal: Seal, url: str) -> None:
        self._store.name(f"copies/{seal.name}/{seal.version}/{hex_of(digest_json(url))}", url)

    def channels(self) -> set[Address]:
        """Return each `channel/NAME/RELEASE` that has ever been moved."""
        journals = (entry.key.rpartition("/")[0] for entry in self._store.backend.list(JOURNAL))
        return {Address(key.removeprefix(f"{JOURNAL}/")) for key in journals}

    def journal(self, channel: Address) -> Journal:
        return Journal(self._store, channel)

    def why_withdrawn(self, subject: Seal | Candidate | None, *places: Destination) -> str | None:
        """Return words to say that this version is withdrawn, or the weights that it has.

        A notice at one of the places counts too, whoever signed it.
        """
        if subject is None:
            return None
        name, version, weights = subject.name, subject.version, subject.weights
        if name and version and not weights and is_version(version):
            weights = seal.weights if (seal := self.find(name, version)) else None
        own = (known.of_release(name).get(version or "") for known in self._withdrawals)
        twins = (known.of_weights(weights) for known in self._withdrawals)
        if found := next(filter(None, (*own, *twins)), None):
            return found.explain(name, version)
        for place, filed in product(places, layout.notice_names(version, weights)):
            if place.statement(layout.WITHDRAWN, filed) is not None:
                what = f"{place.name} {version} is" if filed == version else "these weights are"
                return f"{what} withdrawn, by {place.statement_label(layout.WITHDRAWN, filed)}"
        return None

    def unless_withdrawn(self, seal: Seal | None) -> Seal | None:
        return None if self.why_withdrawn(seal) else seal

    def withdrawn(self, name: str) -> dict[str, Withdrawal]:
        """Return a release's own withdrawals, by version and in order."""
        found = {
            v: w for known in self._withdrawals[::-1] for v, w in known.of_release(name).items()
        }
        return dict(sorted(found.items()))

    def withdraw(self, withdrawal: Withdrawal) -> None:
        self._store.withdraw(withdrawal)

    def why_worse(self, subject: Seal | Candidate) -> str | None:
        """Return words to say that a canary found this version worse, or the weights it has."""
        for mark in self._store.names("worse"):
            _, name, baseline, candidate = mark.split("/")
            if (name, candidate) == (subject.name, subject.version):
                return f"{candidate} was found worse than {baseline}"
            if (seal := self.stored(name, candidate)) and seal.weights == subject.weights:
                return f"these weights were found worse than {baseline}, as {name} {candidate}"
        return None

    def is_a_return(self, channel: Address, spec: ChannelSpec, version: str | None) -> bool:
        """Return whether a channel has held this version, and so takes it back without a trial.

        One that a monitor guards takes back none that has since been found worse.
        """
        journal = self.journal(channel)
        if not (version and journal.head and journal.has_held(version)):
            return False
        is_guarded = spec.after and spec.after.monitor and journal.head.pointer.version != version
        subject = self.find(channel.key, version) or Candidate(channel.key, version)
        return not (is_guarded and self.why_worse(subject))

    def mark_worse(self, name: str, baseline: str, candidate: str) -> None:
        """Put the verdict where no revert of the lock takes it back."""
        self._store.name(f"worse/{name}/{baseline}/{candidate}", digest_json([baseline, candidate]))

    def is_erased(self, subject: Seal | Withdrawal) -> bool:
        return subject.weights in self._store.erased
