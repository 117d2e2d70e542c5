"""The kinds. A new one needs a schema module, a reconciler folder and a line here."""

from functools import cache
from pkgutil import resolve_name

from soupctl_reconcilers.contract import AnyReconciler

KINDS = {
    "environment": "environment.reconciler:EnvironmentReconciler",
    "model": "model.reconciler:ModelReconciler",
    "dataset": "dataset.reconciler:DatasetReconciler",
    "adapter": "adapter.reconciler:AdapterReconciler",
    "gate": "gate.reconciler:GateReconciler",
    "release": "release.reconciler:ReleaseReconciler",
    "monitor": "monitor.reconciler:MonitorReconciler",
}
"""In the order in which they are listed to users. Each is imported when it is first met."""


def kind_of(address: str) -> str:
    return address.partition("/")[0]


def reconciler_of(address: str) -> AnyReconciler:
    return _load(kind_of(address))


@cache
def _load(kind: str) -> AnyReconciler:
    reconciler: AnyReconciler = resolve_name(f"soupctl_reconcilers.{KINDS[kind]}")()
    return reconciler
