"""Turns the arguments of `verify` into what it expects of a release."""

from collections.abc import Sequence
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import Keyless, Sign, is_version
from soupctl_reconcilers.bases import contents
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases.signing import signers
from soupctl_reconcilers.releases.verification.dest import Dest
from soupctl_reconcilers.releases.verification.policy_file import PolicyFile
from soupctl_reconcilers.releases.verification.verifier import Expectations


def named_signers(
    keys: Sequence[Path], identity: str | None, issuer: str | None, trust_config: Path | None
) -> list[Signer]:
    if keys and (identity or issuer or trust_config):
        raise SoupError("a signer is either a key or an identity", "list both in a `--policy`")
    for key in (key for key in keys if not key.is_file()):
        raise SoupError(f"there is no public key at {key}", "ask the publisher for theirs")
    if not (identity and issuer):
        if not keys and (identity, issuer, trust_config) != (None, None, None):
            raise SoupError(
                "an identity counts only with its issuer", "give `--identity` and `--issuer`"
            )
        return [signers.read(Sign.model_construct(public_key=str(key)), Path()) for key in keys]
    trust = str(trust_config) if trust_config else None
    keyless = Keyless.model_construct(identity=identity, issuer=issuer, trust_config=trust)
    return [signers.read(Sign.model_construct(keyless=keyless), Path())]


def expectations(
    named: list[Signer],
    policy: Path | None,
    base: Path | None,
    name: str | None,
    version: str | None,
    channel: str | None,
) -> Expectations:
    if channel is not None and not is_version(channel):
        raise SoupError(f"`{channel}` cannot be a channel", "give its name, as in `--channel prod`")
    if "" in (name, version):
        raise SoupError("an empty `--name` or `--version` demands nothing", "fill it in")
    file = PolicyFile(policy) if policy else None
    listed, revoked = (file.signers, file.revoked) if file else ([], [])
    if not (named or listed):
        remedy = "give `--key`, or `--identity` with `--issuer`, or a `--policy` with `signers`"
        raise SoupError("nothing can be verified without a signer to trust", remedy)
    labels = {signer.label for signer in named}
    if listed and (strangers := labels - {signer.label for signer in listed}):
        message = f"{min(strangers)} is not among the signers of {policy}"
        raise SoupError(message, "leave the choice of signer to the policy")
    trusted = [signer for signer in listed if not named or signer.label in labels] or named
    demands = file.policy if file else None
    return Expectations(trusted, revoked, demands, _model_files(base), name, version, channel)


def dest_of(folder: Path | None, update: bool) -> Dest | None:
    if update and folder is None:
        raise SoupError("`--update` has nothing to replace", "give `--dest`")
    return Dest(folder, update) if folder else None


def _model_files(folder: Path | None) -> dict[str, Path] | None:
    if folder is None:
        return None
    if not folder.is_dir():
        raise SoupError(f"there is no folder {folder}", "name the base model's folder")
    names = contents.select(contents.names_in(folder), with_code=True)
    return {name: folder / name for name in names}
