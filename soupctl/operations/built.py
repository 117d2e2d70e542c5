"""An adapter that has been built, with its base, ready to be loaded on this machine."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Self

from soupctl.engine.config.git import Checkout
from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state import lockfile
from soupctl.engine.state.lockfile import Lock, recorded
from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, some, suggest
from soupctl_crds.identity import short
from soupctl_crds.release import is_version
from soupctl_reconcilers.bases.model_files import fetch, open_base
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.events import Listener, Progress
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.grading.constraints import Constraint, constraint_of
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs
from soupctl_reconcilers.releases.layout import SERVING
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.builds import Build, read_build


def here(workspace: Workspace, address: Address, listener: Listener | None) -> Context:
    """For work that runs in this process, wherever the Workspace has builds run."""
    require_extra("train", "running a model")
    return replace(
        workspace.context(Purpose.APPLY), site=Site.LOCAL, progress=Progress(address, listener)
    )


@dataclass(frozen=True)
class BuiltAdapter:
    build: Build
    folder: Path
    base: Base
    constraint: Constraint | None

    @classmethod
    def named(cls, given: str, context: Context) -> Self:
        """`NAME` is the lock's adapter, and `NAME@VERSION` a release."""
        name, _, version = given.removeprefix("adapter/").removeprefix("release/").partition("@")
        entries, store, constraint = Lock.read(context.root).entries, context.store, None
        if version:
            seal = (
                Versions(store).stored(name, version)
                if is_version(version) and is_version(name)
                else None
            )
            if not (seal and (build := Versions(store).build_of(seal))):
                known = some(f"{each.name}@{each.version}" for each in Versions(store))
                raise SoupError(f"this store has no release {given}", f"it has {known or 'none'}")
            if SERVING in seal.files:
                constraint = json.loads(store.read(seal.files[SERVING])).get("output")
        elif (entry := entries.get(Address.of("adapter", name))) and entry.build.record:
            build = read_build(store, entry.build.record)
            declared = Workspace.read(context.root).manifests.valid.get(Address.of("adapter", name))
            if declared and isinstance(declared.spec, AdapterSpec):
                constraint = constraint_of(declared.spec, context.root)
        else:
            built = [address.name for address in recorded(entries, AdapterOutputs)]
            raise SoupError(
                f"adapter/{name} has not been built",
                suggest(name, built) if built else "run `soupctl apply`",
            )
        base = replace(_base_of(build, given, context), tools=build.adapter.tools)
        return cls(build, store.checkout(build.adapter.files), base, constraint)


def _base_of(build: Build, given: str, context: Context) -> Base:
    """Open the base that the build attests, where the lock or one of its commits has that."""
    wanted, past = build.base, Checkout(context.root).every_version(lockfile.NAME)
    if wanted.repository and wanted.commit:
        fetch(wanted)
        return open_base(wanted, context)
    for _, data in chain([("", (context.root / lockfile.NAME).read_bytes())], past):
        with suppress(SoupError):
            models = recorded(lockfile.parse(data), ModelOutputs).values()
            if model := next((each for each in models if each.digest == wanted.digest), None):
                return open_base(model, context)
    raise SoupError(
        f"the base of {given}, {wanted.public_name} ({short(wanted.digest)}), is not at hand",
        "declare a Model with those files, and apply",
    )
