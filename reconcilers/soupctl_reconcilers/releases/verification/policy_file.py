"""Reads the file that `verify --policy` names, as strictly as a manifest."""

from dataclasses import replace
from pathlib import Path

from soupctl_crds.diagnostics import FieldPath, Location, SoupError
from soupctl_crds.validation import validated
from soupctl_crds.verification import VerificationPolicy
from soupctl_crds.yaml import YamlFile
from soupctl_reconcilers.outputs.release import Signer
from soupctl_reconcilers.releases.licenses.terms import require_exact_denials
from soupctl_reconcilers.releases.signing import signers


class PolicyFile:
    def __init__(self, path: Path) -> None:
        whole = Location(str(path))
        if not path.is_file():
            raise SoupError(f"there is no policy at {path}", "name a YAML file")
        if path.stat().st_size > 1 << 20:
            raise SoupError("this policy is over the limit of 1 MiB", "shorten it", location=whole)
        self.folder, self._yaml = path.parent, YamlFile(str(path), path.read_bytes())
        if self._yaml.problems:
            raise SoupError.of(self._yaml.problems)
        if len(self._yaml.documents) != 1 or not isinstance(self._yaml.documents[0].value, dict):
            remedy = "write fields such as `signers` and `gates`, with no `---` between them"
            raise SoupError("a policy is one mapping", remedy, location=whole)
        try:
            self.policy = validated(VerificationPolicy, self._yaml.documents[0].value, ())
            _require_values(self._yaml.documents[0].value, ())
            require_exact_denials(self.policy.licenses, ("licenses",))
        except SoupError as error:
            raise self._located(error) from None
        self.signers, self.revoked = self._signers("signers"), self._signers("revoked")

    def _signers(self, key: str) -> list[Signer]:
        found = []
        for index, sign in enumerate(getattr(self.policy, key) or ()):
            try:
                found.append(signers.read(sign, self.folder))
            except SoupError as error:
                raise self._located(error, (key, index)) from None
        return found

    def _located(self, error: SoupError, within: FieldPath = ()) -> SoupError:
        return SoupError.of(
            replace(found, location=self._yaml.locate(0, (*within, *found.field)))
            for found in error.diagnostics
        )


def _require_values(written: object, path: FieldPath) -> None:
    """A demand that a template left blank would otherwise be no demand."""
    if written is None:
        raise SoupError(f"`{path[-1]}` is empty", "fill it in, or remove it", field=path)
    if isinstance(written, dict | list):
        for key, value in written.items() if isinstance(written, dict) else enumerate(written):
            _require_values(value, (*path, key))
