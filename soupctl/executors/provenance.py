"""Puts a build of a reusable kind on record in the store, from where any run can adopt it."""

import json
import os
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from soupctl_crds.identity import canonical, identity
from soupctl_reconcilers import __version__
from soupctl_reconcilers.contract import AnyResource, Built, Context
from soupctl_reconcilers.releases import builders, disclosure
from soupctl_reconcilers.store.builds import BUILDS, Build, Material, Origin, Provenance, read_build
from soupctl_reconcilers.store.store import Store


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _builder() -> str:
    environment = os.environ
    if builder := environment.get("SOUPCTL_BUILDER"):
        return builder
    if workflow := environment.get("GITHUB_WORKFLOW_REF"):
        return f"{environment.get('GITHUB_SERVER_URL', 'https://github.com')}/{workflow}"
    return environment.get("CI_PROJECT_URL") or f"host://{socket.gethostname()}"


@dataclass(frozen=True)
class Invocation:
    """What only the run that asks for a build knows of it."""

    origin: Origin
    patch: bytes
    builder: str = field(default_factory=_builder)
    started: str = field(default_factory=_now)

    def without_patch(self) -> "Invocation":
        return replace(self, patch=b"")


def stored_outputs(built: Built) -> dict[str, Any]:
    """As they will read back from the store."""
    outputs: dict[str, Any] = json.loads(canonical(built.outputs.plain()))
    return outputs


def keep(
    resource: AnyResource,
    inputs: Mapping[str, str],
    built: Built,
    invocation: Invocation,
    context: Context,
) -> str:
    """Returns the digest of the record."""
    spec, store = resource.spec, context.store
    if invocation.patch:
        store.put(invocation.patch)
    build = Build(
        kind=spec.kind,
        identity=identity(spec, inputs),
        spec=spec.public().written(),
        inputs=dict(inputs),
        outputs=stored_outputs(built),
        provenance=Provenance(
            builder=invocation.builder,
            soupctl=__version__,
            started=invocation.started,
            finished=_now(),
            origin=invocation.origin,
            materials={**_materials(resource, store), **built.materials},
            details={k: value for k, value in (built.details or {}).items() if value is not None},
        ),
    )
    digest = store.put(disclosure.of_build(build).encoded())
    builders.endorse({digest: build.identity}, context)
    store.append(BUILDS, build.identity, digest)
    return digest


def _materials(resource: AnyResource, store: Store) -> dict[str, Material]:
    return {
        role: Material(
            address=source.address,
            outputs=source.outputs.public().plain(),
            build=read_build(store, source.build) if source.build else None,
        )
        for role, source in resource.upstream.items()
        if source.outputs
    }
