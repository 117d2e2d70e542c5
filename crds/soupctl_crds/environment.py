"""kind: Environment"""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from soupctl_crds.fields import FieldError, OneOrMore, meaning
from soupctl_crds.manifest import ResourceSpec


def package_of(requirement: str) -> str:
    return re.split(r"[<>=!~]", requirement)[0]


def _requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    try:
        parsed = Requirement(text)
        if not (parsed.url or parsed.marker or parsed.extras):
            return f"{canonicalize_name(parsed.name)}{parsed.specifier}"
    except InvalidRequirement:
        pass
    raise FieldError(
        f"`{text}` is not a package with optional bounds", "write it as `torch>=2.13,<3` or `numpy`"
    )


class EnvironmentSpec(ResourceSpec):
    """The packages that training and scoring run with, pinned once for each platform.

    Python, the accelerator's runtime and the training stack are always pinned.
    `environment/default` exists without a manifest.
    """

    kind = "Environment"
    implicit = ("default",)

    packages: OneOrMore[Annotated[str, AfterValidator(_requirement)]] = meaning(
        "More packages to pin, and bounds on any, as in `torch>=2.13,<3`. After an edit, the "
        "next `apply` pins again.",
        (),
        unordered=True,
    )

    @model_validator(mode="after")
    def _each_package_once(self) -> Self:
        names = [package_of(requirement) for requirement in self.packages]
        for index, name in enumerate(names):
            if name in names[:index]:
                remedy = "join its bounds with a comma"
                raise FieldError(f"`{name}` is listed twice", remedy, "packages", index)
        return self
