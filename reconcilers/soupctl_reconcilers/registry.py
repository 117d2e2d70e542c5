"""The kinds. A new one needs a schema, its outputs, a folder under `kinds/` and a line here."""

from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from soupctl_crds.address import ROUND, Address
from soupctl_reconcilers.contract import AnyReconciler


class Kind(NamedTuple):
    """Its reconcilers are named as `MODULE:CLASS`, and each is imported when it is first met."""

    reconciler: str
    of_parts: str | None = None
    """The reconciler of `KIND/NAME/KEY`, if that is another sort of thing than `KIND/NAME`."""
    stages: str | None = None
    """How the keys begin that name a stage of `KIND/NAME` itself, and so no such part."""
    publishes: bool = False
    """`--no-release` leaves it out."""
    serves: bool = False
    """It talks to model servers, which a job in CI or in the background must not."""


KINDS = {
    "environment": Kind("reconciler:EnvironmentReconciler"),
    "model": Kind("reconciler:ModelReconciler"),
    "dataset": Kind("reconciler:DatasetReconciler"),
    "adapter": Kind("reconciler:AdapterReconciler", "whole:WholeModelReconciler", ROUND),
    "gate": Kind("reconciler:GateReconciler"),
    "release": Kind(
        "reconciler:ReleaseReconciler", "withdrawal:WithdrawalReconciler", publishes=True
    ),
    "channel": Kind("reconciler:ChannelReconciler", publishes=True),
    "server": Kind("reconciler:ServerReconciler", publishes=True, serves=True),
    "monitor": Kind("reconciler:MonitorReconciler"),
}
"""In the order in which they are listed to users."""

PUBLISHING = tuple(name for name, kind in KINDS.items() if kind.publishes)
SERVING = tuple(name for name, kind in KINDS.items() if kind.serves)


def reconciler_of(address: Address) -> AnyReconciler:
    kind = KINDS[address.kind]
    is_a_part = address.key and not (kind.stages and address.key.startswith(kind.stages))
    return _load(address.kind, (is_a_part and kind.of_parts) or kind.reconciler)


def reconciler_for(kind: str) -> AnyReconciler:
    return _load(kind, KINDS[kind].reconciler)


def reconcilers_of_manifest(address: Address) -> list[AnyReconciler]:
    """Return those that expand the manifest. One that fails to holds up no other."""
    kind = KINDS[address.kind]
    return [_load(address.kind, name) for name in (kind.reconciler, kind.of_parts) if name]


@cache
def _load(kind: str, name: str) -> AnyReconciler:
    reconciler: AnyReconciler = resolve_name(f"soupctl_reconcilers.kinds.{kind}.{name}")()
    return reconciler
