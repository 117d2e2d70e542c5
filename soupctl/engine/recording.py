"""Turns a finished build into a lock entry and, for a reusable kind, a record in the store."""

import json
import os
import socket
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from soupctl.engine.lockfile import BuildRef, Entry, new_entry
from soupctl.engine.step import Step
from soupctl_crds.identity import canonical, identity
from soupctl_reconcilers import __version__
from soupctl_reconcilers.builds import BUILDS, Build, Material, Origin, Provenance, read_build
from soupctl_reconcilers.contract import Built, Context, Prior
from soupctl_reconcilers.registry import reconciler_of
from soupctl_reconcilers.store.files import remove
from soupctl_reconcilers.store.store import Store


@dataclass(frozen=True)
class Circumstances:
    started: str
    origin: Origin
    patch: bytes


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def record(
    step: Step, built: Built, circumstances: Circumstances | None, context: Context
) -> Entry:
    spec, store = step.resource.spec, context.store
    inputs = _final_inputs(step, built, context)
    outputs = json.loads(canonical(built.outputs.plain()))  # As they will read back from the store.
    # A verdict judged in a fresh clone rests on scores that are still in the other store.
    elsewhere = step.locked.entry.build.store if step.locked else ""
    is_here = all(map(store.has, built.outputs.artifacts().values()))
    reference = BuildRef(store=store.initialise() if is_here else elsewhere)
    entry = new_entry(spec, identity(spec, inputs), inputs, outputs, reference)
    if circumstances:
        if circumstances.patch:
            store.put(circumstances.patch)
        build = Build(
            kind=spec.kind,
            identity=entry.identity,
            spec=spec.public().model_dump(mode="json", by_alias=True, exclude_defaults=True),
            inputs=inputs,
            outputs=outputs,
            provenance=_provenance(step, built, circumstances, store),
        )
        digest = store.put(build.encoded())
        store.append(BUILDS, entry.identity, digest)
        entry = entry.with_build(record=digest)
    if built.checkpoints:
        remove(built.checkpoints)
    return entry


def _final_inputs(step: Step, built: Built, context: Context) -> dict[str, str]:
    """A source that had to be fetched or measured can be identified now that it is on record."""
    inputs = step.inputs
    if step.identity is None:
        reconciler = reconciler_of(step.address)
        prior = Prior("", step.resource.spec, {}, built.outputs, here=True)
        resource = replace(step.resource, prior=prior, needed=False, repin=False)
        inputs = reconciler.identify(resource, reconciler.resolve(resource, context))
    known = {role: digest for role, digest in inputs.items() if digest}
    assert len(known) == len(inputs), f"{step.address} was built, yet has no identity"
    return known


def _provenance(step: Step, built: Built, circumstances: Circumstances, store: Store) -> Provenance:
    return Provenance(
        builder=_builder(),
        soupctl=__version__,
        started=circumstances.started,
        finished=now(),
        origin=circumstances.origin,
        materials={
            role: Material(
                address=source.address,
                outputs=source.outputs.public().plain(),
                build=read_build(store, source.build) if source.build else None,
            )
            for role, source in step.resource.upstream.items()
            if source.outputs
        },
        details={key: value for key, value in (built.details or {}).items() if value is not None},
    )


def _builder() -> str:
    environment = os.environ
    if builder := environment.get("SOUPCTL_BUILDER"):
        return builder
    if workflow := environment.get("GITHUB_WORKFLOW_REF"):
        return f"{environment.get('GITHUB_SERVER_URL', 'https://github.com')}/{workflow}"
    return environment.get("CI_PROJECT_URL") or f"host://{socket.gethostname()}"
