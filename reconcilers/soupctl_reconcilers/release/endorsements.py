"""A release's attestations once more, about the package that a destination wraps it in."""

from contextlib import suppress
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.release import layout
from soupctl_reconcilers.release.destinations.copy import Copy
from soupctl_reconcilers.release.destinations.folder import list_folder
from soupctl_reconcilers.release.destinations.shelf import Package
from soupctl_reconcilers.release.signing import bundles, signers
from soupctl_reconcilers.release.verification.statements import RejectedError, examine


def endorser(seal: Seal, declared: Signer) -> Signer:
    """Whoever sealed it. A seal may come from the lock, which must not say where a token goes."""
    if seal.signer.public_key:
        return seal.signer
    if seal.signer.label == declared.label:
        return declared
    raise SoupError(
        f"only {seal.signer.label}, who sealed {seal.version}, can attest it in a registry",
        "name that signer for this run, or raise the version",
        field=("spec", "sign"),
    )


def lacking(package: Package, signer: Signer) -> list[str]:
    """The attestations of which the package has no counterpart by this signer."""
    opener, missing = signers.opener(signer), list(layout.ATTESTATIONS)
    [subject] = bundles.subjects({package.name: package.digest})
    for bundle in package.bundles:
        for name in tuple(missing):
            with suppress(bundles.BadBundleError):
                statement = bundles.open_statement(bundle, opener, layout.PREDICATE_TYPES[name])
                if subject["digest"] in (each["digest"] for each in statement["subject"]):
                    missing.remove(name)
    return missing


def endorse(package: Package, folder: Path, signer: Signer, root: Path) -> dict[str, bytes]:
    """It signs nothing but what this signer has signed of these very files before."""
    if not (missing := lacking(package, signer)):
        return {}
    try:
        predicates = examine(Copy(list_folder(folder)), signer).predicates
    except RejectedError as rejection:
        message = f"the release does not verify against its signer: {rejection.args[0]}"
        raise SoupError(message, "`soupctl drift` says more") from None
    pen, types, about = (
        signers.pen(signer, root),
        layout.PREDICATE_TYPES,
        {package.name: package.digest},
    )
    return {
        types[name]: pen(bundles.statement(types[name], about, predicates[name]))
        for name in missing
    }
