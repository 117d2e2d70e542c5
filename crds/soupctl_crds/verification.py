"""The file that `verify --policy` reads: what a consumer demands of a release."""

from typing import Self

from pydantic import model_validator

from soupctl_crds.fields import FieldError, Name, OneOrMore, Schema, policy
from soupctl_crds.release import LicenseLists, Sign, Text


class Source(Schema):
    repository: Text | None = policy("The git remote, over HTTPS or SSH alike.", None)
    branch: OneOrMore[Text] | None = policy("The branches to build from.", None, min_length=1)
    clean: bool = policy("Require that manifests and data were committed.", False)


class RequiredCheck(Schema):
    name: Text = policy("A check of the gate.")
    min: float | None = policy("The least score.", None)
    max: float | None = policy("The greatest score, as for a loss.", None)


class RequiredGate(Schema):
    name: Name = policy("A gate that must have passed.")
    checks: tuple[RequiredCheck, ...] = policy("Checks that it must have run.", ())


class VerificationPolicy(Schema):
    """Paths are relative to the file. Builder and source hold for every adapter of the lineage."""

    signers: tuple[Sign, ...] | None = policy("Who may have signed.", None, min_length=1)
    revoked: tuple[Sign, ...] = policy("Who may not, even if listed or named by an option.", ())
    builder: OneOrMore[Text] | None = policy("The builder ids to accept.", None, min_length=1)
    source: Source = policy("Where it was built from.", Source)
    gates: tuple[RequiredGate, ...] = policy("What it was tested with.", ())
    approvals: int | None = policy(
        "How many approved its move into the channel, which `--channel` must name.", None, ge=1
    )
    licenses: LicenseLists = policy("The licences of its lineage.", LicenseLists)

    @model_validator(mode="after")
    def _demands_something(self) -> Self:
        if not self.model_dump(exclude_defaults=True):
            raise FieldError("this policy demands nothing", "give it `signers`, for a start")
        return self
