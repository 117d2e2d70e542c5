"""`vouchFor`: the current signer's word for versions that an earlier one sealed.

It is given for the bytes that the store or the lock has sealed, and never for what a destination
holds, which whoever has the earlier key may have replaced.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from soupctl_crds.diagnostics import SoupError, some
from soupctl_reconcilers.contract import AnyResource
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout, publishing
from soupctl_reconcilers.releases.destinations.destination import Destination
from soupctl_reconcilers.releases.destinations.schemes import open_destinations
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.versions import Versions


def require_meant(release: AnyResource) -> None:
    """Raise if the signer changes under a list from an earlier leak.

    Vouching anew would break whoever trusts only the last key, which a planned rotation must not.
    """
    before, spec = release.prior.spec if release.prior else None, release.spec
    if before and before.sign != spec.sign and {*before.vouch_for} & {*spec.vouch_for}:
        raise SoupError(
            "`vouchFor` was written for the last key",
            "remove it, and its vouchers stay; after another leak, apply and then list them again",
            field=("spec", "vouchFor"),
        )


def seals_named(release: AnyResource, signer: Signer, versions: Versions) -> list[Seal]:
    """Return those that need a voucher. Raise for a version that was never sealed."""
    name, seals = release.node.address.name, []
    for index, version in enumerate(release.spec.vouch_for):
        if (seal := versions.find(name, version)) is None:
            remedy = f"this store has {some(versions.numbers(name)) or 'none'}"
            message = f"{name} has no version {version} to vouch for"
            raise SoupError(message, remedy, field=("spec", "vouchFor", index))
        seals.append(seal)
    return [s for s in seals if s.signer != signer and not versions.why_withdrawn(s)]


def lacking(place: Destination, seals: Iterable[Seal], signer: Signer) -> list[Seal]:
    from soupctl_reconcilers.releases.verification.vouchers import Voucher, read_voucher

    there = (seal for seal in seals if place.has(seal.version))
    return [s for s in there if read_voucher(place, s.version, [signer]) != (Voucher.of(s), signer)]


def vouch(due: Mapping[str, list[Seal]], name: str, signer: Signer, root: Path) -> None:
    """Put the vouchers at the destinations that lack them."""
    from soupctl_reconcilers.releases.verification.vouchers import Voucher

    def put(place: Destination) -> None:
        sign = signers.signer_for(signer, root)
        place.prepare()
        for seal in due[place.url]:
            place.put_statement(
                layout.VOUCHED, seal.version, sign(Voucher.of(seal).statement(seal))
            )

    publishing.at_each(open_destinations(due, name, root), put)
