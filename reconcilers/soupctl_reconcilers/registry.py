"""The kinds. A new one needs a schema module, a reconciler folder and a line here."""

from functools import cache
from pkgutil import resolve_name

from soupctl_crds.address import Address
from soupctl_reconcilers.contract import AnyReconciler

KINDS = {
    "environment": "environment.reconciler:EnvironmentReconciler",
    "model": "model.reconciler:ModelReconciler",
    "dataset": "dataset.reconciler:DatasetReconciler",
    "adapter": "adapter.reconciler:AdapterReconciler",
    "gate": "gate.reconciler:GateReconciler",
    "release": "release.reconciler:ReleaseReconciler",
    "channel": "channel.reconciler:ChannelReconciler",
    "server": "server.reconciler:ServerReconciler",
    "monitor": "monitor.reconciler:MonitorReconciler",
}
"""In the order in which they are listed to users. Each is imported when it is first met."""


_PARTS = {
    "adapter": "adapter.whole:WholeModelReconciler",
    "release": "release.withdrawal:WithdrawalReconciler",
}
"""For a kind whose `KIND/NAME/KEY` is something else than its `KIND/NAME`."""


def reconciler_of(address: Address) -> AnyReconciler:
    is_part = address.kind in _PARTS and address.key
    return _load(_PARTS[address.kind]) if is_part else reconciler_for(address.kind)


def reconciler_for(kind: str) -> AnyReconciler:
    return _load(KINDS[kind])


@cache
def _load(name: str) -> AnyReconciler:
    reconciler: AnyReconciler = resolve_name(f"soupctl_reconcilers.{name}")()
    return reconciler
