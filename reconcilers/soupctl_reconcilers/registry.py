"""The kinds. A new one needs a schema module, a reconciler folder and a line here."""

from soupctl_reconcilers.adapter.reconciler import AdapterReconciler
from soupctl_reconcilers.contract import AnyReconciler
from soupctl_reconcilers.dataset.reconciler import DatasetReconciler
from soupctl_reconcilers.environment.reconciler import EnvironmentReconciler
from soupctl_reconcilers.gate.reconciler import GateReconciler
from soupctl_reconcilers.model.reconciler import ModelReconciler
from soupctl_reconcilers.monitor.reconciler import MonitorReconciler
from soupctl_reconcilers.release.reconciler import ReleaseReconciler

RECONCILERS: dict[str, AnyReconciler] = {
    "environment": EnvironmentReconciler(),
    "model": ModelReconciler(),
    "dataset": DatasetReconciler(),
    "adapter": AdapterReconciler(),
    "gate": GateReconciler(),
    "release": ReleaseReconciler(),
    "monitor": MonitorReconciler(),
}


def kind_of(address: str) -> str:
    return address.partition("/")[0]


def reconciler_of(address: str) -> AnyReconciler:
    return RECONCILERS[kind_of(address)]
