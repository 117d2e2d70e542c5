"""Moves a sealed version's bytes: from the store to destinations, and back."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from soupctl_crds.diagnostics import Diagnostic, SoupError
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.release import watch
from soupctl_reconcilers.release.destinations.shelf import Holding, Package, Shelf, Shipment
from soupctl_reconcilers.store.files import hash_file
from soupctl_reconcilers.store.store import BlobError


def copy(shelf: Shelf, seal: Seal, declared: Signer, context: Context, *, mend: bool) -> None:
    """Unless told to mend it, it looks once more, and leaves whatever is there alone."""
    cache = context.cache
    shelf.prepare()  # Some registries show a new repository only to those who ask to push.
    holding = Holding.NOTHING if mend else shelf.holding(seal, cache)
    if holding is Holding.OTHER:
        raise shelf.refusal(seal.version)
    if holding is Holding.INTACT:
        return
    with cache.scratch() as folder:

        def endorse(package: Package) -> dict[str, bytes]:
            from soupctl_reconcilers.release import endorsements

            signer = endorsements.endorser(seal, declared)
            return endorsements.endorse(package, folder, signer, context.root)

        context.store.export(seal.files, folder)
        shelf.put(Shipment(seal, folder, endorse, mend, cache.folder / "set-aside"))
    cache.remember(watch.PUBLISHED, shelf.location(seal.version), value=True)


def point(shelf: Shelf, version: str) -> None:
    if shelf.current() != version and shelf.has(version):
        shelf.promote(version)


def take_in(shelves: Iterable[Shelf], seal: Seal, signer: Signer, context: Context) -> list[str]:
    """Caches what it can of the seal's files. Returns the record that the signer vouches for."""
    cache, wanted, vouched = context.cache, dict(seal.files), list[str]()
    for shelf in shelves:
        with suppress(SoupError), shelf.open(seal.version) as found:
            for name, digest in tuple(wanted.items()):
                if (path := found.path(name)) and hash_file(path) == digest:
                    with cache.scratch() as staged:
                        cache.keep(shutil.copyfile(path, staged), wanted.pop(name))
            if attested := watch.attested(found, signer):
                vouched.append(cache.put(attested.record))
        if vouched and not wanted:
            break
    return vouched


def at_each(shelves: Iterable[Shelf], action: Callable[[Shelf], None]) -> None:
    """One destination that fails holds up no other. All failures are raised at the end."""
    failures: list[Diagnostic] = []
    for shelf in shelves:
        try:
            action(shelf)
        except BlobError:
            raise  # The store's fault, and the same for every destination.
        except (SoupError, OSError) as error:
            for found in SoupError.from_any(error).diagnostics:
                signing = found.field[:2] == ("spec", "sign")
                failures.append(found if signing else replace(found, field=("spec", "publish")))
    if failures:
        raise SoupError.of(failures)
