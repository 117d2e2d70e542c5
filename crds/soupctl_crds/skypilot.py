"""`Workspace.spec.executor.skypilot`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.commands import SIGNING_VARIABLES
from soupctl_crds.endpoints import Variable
from soupctl_crds.fields import FieldError, OneOrMore, Schema, provenance
from soupctl_crds.kubernetes import Image


def _accelerators(text: str) -> str:
    if re.fullmatch(r"[\w.-]+(:[1-9]\d{0,2})?", text, re.ASCII):
        return text
    raise FieldError(f"`{text}` is not a kind of GPU and a count", "write it as `L4:1`")


def _for_a_worker(name: str) -> str:
    if name.startswith(SIGNING_VARIABLES):
        raise FieldError(f"no worker is given `{name}`, which may sign", "remove it")
    return name


class SkyPilot(Schema):
    accelerators: Annotated[str, AfterValidator(_accelerators)] | None = provenance(
        "For each of `execution.processes`, as in `L4:1`. Omitted: none.", None
    )
    infra: str | None = provenance("As in `aws/us-east-1`. Omitted: the cheapest.", None)
    spot: bool = provenance("Rent machines that may be taken back.", False)
    max_price_per_hour: float | None = provenance("For one machine, in US dollars.", None, gt=0)
    image: Image | None = provenance("A container image that has this version of soupctl.", None)
    setup: OneOrMore[str] = provenance("Lines of bash to run first, such as its installation.", ())
    secrets: OneOrMore[Annotated[Variable, AfterValidator(_for_a_worker)]] = provenance(
        "Variables of `apply` that the worker gets, such as the store's credentials.", ()
    )

    @model_validator(mode="after")
    def _brings_soupctl(self) -> Self:
        if not (self.image or self.setup):
            remedy = "name an `image` that has it, or install it under `setup`"
            raise FieldError("a rented machine has no soupctl", remedy)
        return self
