"""A release's attestations once more, about the package that a destination wraps it in."""

from contextlib import suppress
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.outputs import Seal
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.copy import Copy
from soupctl_reconcilers.releases.destinations.destination import Package
from soupctl_reconcilers.releases.destinations.folder import list_folder
from soupctl_reconcilers.releases.signing import bundles, signers
from soupctl_reconcilers.releases.verification.statements import RejectedError, examine


def attester(seal: Seal, declared: Signer) -> Signer:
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
    verifier, missing = signers.verifier_for(signer), list(layout.ATTESTATIONS)
    [subject] = bundles.subjects({package.name: package.digest})
    for bundle in package.bundles:
        for name in tuple(missing):
            with suppress(bundles.BadBundleError):
                statement = bundles.open_statement(bundle, verifier, layout.PREDICATE_TYPES[name])
                if subject["digest"] in (each["digest"] for each in statement["subject"]):
                    missing.remove(name)
    return missing


def attest(package: Package, folder: Path, signer: Signer, root: Path) -> dict[str, bytes]:
    """It signs nothing but what this signer has signed of these very files before."""
    if not (missing := lacking(package, signer)):
        return {}
    try:
        predicates = examine(Copy(list_folder(folder)), signer).predicates
    except RejectedError as rejection:
        message = f"the release does not verify against its signer: {rejection.args[0]}"
        raise SoupError(message, "`soupctl drift` says more") from None
    sign_statement, types, about = (
        signers.signer_for(signer, root),
        layout.PREDICATE_TYPES,
        {package.name: package.digest},
    )
    return {
        types[name]: sign_statement(bundles.statement(types[name], about, predicates[name]))
        for name in missing
    }
