from typing import Annotated

import typer

from soupctl.cli.output import say
from soupctl_crds.diagnostics import SoupError


def schema(
    crds: Annotated[
        bool, typer.Option("--crds", help="Print Kubernetes CustomResourceDefinitions instead.")
    ] = False,
    policy: Annotated[
        bool, typer.Option("--policy", help="Print that of the file for `verify --policy` instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of a manifest, for editors."""
    from soupctl.engine.config.manifests import SCHEMAS
    from soupctl.schemas.json_schema import json_schema, policy_schema
    from soupctl.schemas.kubernetes import definition

    if crds and policy:
        raise SoupError("a policy is not a Kubernetes resource", "give `--crds` or `--policy`")
    if crds:
        say(["---\n".join(map(definition, SCHEMAS.values())).rstrip()])
    else:
        say([policy_schema() if policy else json_schema()])
