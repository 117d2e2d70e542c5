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
    "monitor": "monitor.reconciler:MonitorReconciler",
}
"""In the order in which they are listed to users. Each is imported when it is first met."""


def reconciler_of(address: Address) -> AnyReconciler:
    return reconciler_for(address.kind)


@cache
def reconciler_for(kind: str) -> AnyReconciler:
    reconciler: AnyReconciler = resolve_name(f"soupctl_reconcilers.{KINDS[kind]}")()
    return reconciler
