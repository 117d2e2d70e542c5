"""An adapter that has been built, with its base, ready to be loaded on this machine."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from soupctl.engine.config.workspace import Workspace
from soupctl.engine.state.lockfile import Lock, recorded
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, some, suggest
from soupctl_crds.release import is_version
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.events import Listener, Progress
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.builds import Build, read_build


def here(workspace: Workspace, address: Address, listener: Listener | None) -> Context:
    """For work that runs in this process, wherever the Workspace has builds run."""
    if not find_spec("peft"):
        raise SoupError("this needs the training stack", "run `pip install 'soupctl[train]'`")
    return replace(
        workspace.context(Purpose.APPLY), site=Site.LOCAL, progress=Progress(address, listener)
    )


@dataclass(frozen=True)
class BuiltAdapter:
    build: Build
    folder: Path
    base: Base

    @classmethod
    def named(cls, given: str, context: Context) -> Self:
        """`NAME` is the lock's adapter, and `NAME@VERSION` a release."""
        name, _, version = given.removeprefix("adapter/").removeprefix("release/").partition("@")
        entries, store = Lock.read(context.root).entries, context.store
        if version:
            seal = (
                Versions(store).stored(name, version)
                if is_version(version) and is_version(name)
                else None
            )
            if not (seal and (build := Versions(store).build_of(seal))):
                known = some(f"{each.name}@{each.version}" for each in Versions(store))
                raise SoupError(f"this store has no release {given}", f"it has {known or 'none'}")
        elif (entry := entries.get(Address.of("adapter", name))) and entry.build.record:
            build = read_build(store, entry.build.record)
        else:
            built = [address.name for address in recorded(entries, AdapterOutputs)]
            raise SoupError(
                f"adapter/{name} has not been built",
                suggest(name, built) if built else "run `soupctl apply`",
            )
        locked = recorded(entries, ModelOutputs).values()
        models = (each for each in locked if each.digest == build.base.digest)
        if (model := next(models, None)) is None:
            raise SoupError(
                f"the base of {given} is no longer in the lock", "declare it again, and apply"
            )
        base = open_base(model, context)
        return cls(build, store.checkout(build.adapter.files), base)
