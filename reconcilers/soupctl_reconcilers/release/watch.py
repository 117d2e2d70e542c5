"""Compares what was published with what is at each destination now."""

from collections.abc import Iterator

from soupctl_reconcilers.contract import Context, Finding, Purpose, State
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.release import sealing
from soupctl_reconcilers.release.folders import Shelf
from soupctl_reconcilers.release.layout import CURRENT

_REPAIR = "`soupctl apply --repair`; with no copy left, raise `version` and `--replace` the release"


def inspect_shelf(
    shelf: Shelf, seal: Seal, others: set[str], context: Context, *, put_here: bool
) -> Iterator[Finding]:
    """`others` are versions besides the locked one that must be intact where they are present."""
    if not shelf.has(seal.version):
        if put_here or context.cache.recall("published", str(shelf.path), seal.version):
            yield _drift(f"{shelf.label(seal.version)} is gone")
        else:
            detail = f"not here: {shelf.label(seal.version)} was published on another machine"
            remedy = "`soupctl apply --repair` copies it here; `drift --skip release` waives it"
            yield Finding(State.NOT_HERE, detail, remedy, repairable=True)
        return
    yield from _inspect_copy(shelf, seal, context)
    current = shelf.current()
    if current != seal.version and not (current and _is_a_release(shelf, current, seal, context)):
        found = f"`{current}`, which is no release" if current else "nothing"
        yield _drift(f"{shelf.label(CURRENT)}: expected `{seal.version}`, found {found}")
    for version in sorted({*others, current or seal.version} - {seal.version}):
        if (
            _is_a_name(version)
            and shelf.has(version)
            and (other := sealing.sealed(context.store, seal.name, version))
        ):
            yield from _inspect_copy(shelf, other, context)


def _inspect_copy(shelf: Shelf, seal: Seal, context: Context) -> Iterator[Finding]:
    thorough = context.purpose is Purpose.DRIFT
    faults = shelf.faults(seal, context.cache, reread=thorough)
    if thorough and not faults and signed_seal(shelf, seal.version, seal.public_key) != seal:
        faults = [f"{shelf.label(seal.version)} does not verify against its recorded signer"]
    return map(_drift, faults)


def signed_seal(shelf: Shelf, version: str, public_key: str) -> Seal | None:
    from soupctl_reconcilers.release.verification import seal_of

    found = seal_of(shelf.path / version, public_key)
    return (
        found[0] if found and (found[0].name, found[0].version) == (shelf.name, version) else None
    )


def _is_a_release(shelf: Shelf, version: str, seal: Seal, context: Context) -> bool:
    if not (_is_a_name(version) and shelf.has(version)):
        return False
    return bool(
        sealing.sealed(context.store, seal.name, version)
        or signed_seal(shelf, version, seal.public_key)
    )


def _is_a_name(version: str) -> bool:
    return version[0].isalnum() and all(c.isalnum() or c in "._-" for c in version)


def _drift(detail: str) -> Finding:
    return Finding(State.DRIFTED, detail, _REPAIR, repairable=True)
