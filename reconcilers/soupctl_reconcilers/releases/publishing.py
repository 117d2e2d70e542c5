"""Moves a sealed version's bytes: from the store to destinations, and back."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_crds.release import is_version
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import copies
from soupctl_reconcilers.releases.destinations.destination import (
    Destination,
    Package,
    Presence,
    Upload,
)
from soupctl_reconcilers.releases.versions import Candidate, Versions
from soupctl_reconcilers.store.store import BlobError


def copy(
    destination: Destination, seal: Seal, declared: Signer, context: Context, *, mend: bool
) -> None:
    """Unless told to mend it, it looks once more, and leaves whatever is there alone."""
    cache = context.cache
    destination.prepare()  # Some registries show a new repository only to those who ask to push.
    _require_not_withdrawn(destination, seal, context)
    presence = Presence.NOTHING if mend else destination.presence(seal, cache)
    if presence is Presence.OTHER:
        raise destination.refusal(seal.version)
    Versions(context.store).note_destination(seal, destination.url)
    if presence is Presence.INTACT:
        return
    with cache.scratch() as folder:

        def attest(package: Package) -> dict[str, bytes]:
            from soupctl_reconcilers.releases import referrers

            signer = referrers.attester(seal, declared)
            return referrers.attest(package, folder, signer, context.root)

        context.store.export(seal.files, folder)
        destination.put(Upload(seal, folder, attest, mend, cache.folder / "set-aside"))
    cache.remember(copies.PUBLISHED, destination.location(seal.version), value=True)


def supply(
    destination: Destination, seal: Seal, declared: Signer, context: Context, *, mend: bool = False
) -> None:
    """See that a version is there. `current` stays, though a copy moves it on the Hub."""
    _require_not_withdrawn(destination, seal, context)
    if destination.presence(seal, context.cache) is Presence.INTACT and not (
        mend and copies.faults(destination, seal, context.cache, thorough=True)
    ):
        return
    current = destination.current()
    copy(destination, seal, declared, context, mend=mend)
    if current and is_version(current):
        point(destination, current, context)


def point(destination: Destination, version: str, context: Context) -> None:
    is_due = destination.current() != version and destination.has(version)
    wanted = Candidate(destination.name, version)
    if is_due and not Versions.seen_from(context).why_withdrawn(wanted, destination):
        destination.promote(version)


def take_in(
    destinations: Iterable[Destination], seal: Seal, signer: Signer, context: Context
) -> dict[str, str]:
    """Cache what there is of the seal's files, and return the record that the signer attests."""
    cache, wanted, vouched = context.cache, dict(seal.files), dict[str, str]()
    for destination in destinations:
        with suppress(SoupError), destination.open(seal.version) as found:
            for name, digest in tuple(wanted.items()):
                if (path := found.path(name)) and hash_file(path) == digest:
                    with cache.scratch() as staged:
                        cache.keep(shutil.copyfile(path, staged), wanted.pop(name))
            if attested := copies.attested(found, signer):
                vouched[attested.record_in_store] = cache.put(attested.record)
        if vouched and not wanted:
            break
    return vouched


def at_each(destinations: Iterable[Destination], action: Callable[[Destination], None]) -> None:
    """One destination that fails holds up no other. All failures are raised at the end."""
    failures: list[Diagnostic] = []
    for destination in destinations:
        try:
            action(destination)
        except BlobError:
            raise  # The store's fault, and the same for every destination.
        except (SoupError, OSError) as error:
            for found in SoupError.from_any(error).diagnostics:
                signing = found.field[:2] == ("spec", "sign")
                failures.append(found if signing else replace(found, field=("spec", "publish")))
    if failures:
        raise SoupError.of(failures)


def _require_not_withdrawn(destination: Destination, seal: Seal, context: Context) -> None:
    if words := Versions.seen_from(context).why_withdrawn(seal, destination):
        raise SoupError(words, "release other weights, under a new version")
