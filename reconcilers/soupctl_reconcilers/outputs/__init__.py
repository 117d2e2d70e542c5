"""What each kind records in the lock, which is also all that other kinds know of it."""

from typing import Any

from soupctl_crds.address import Address

from .adapter import CONFIG, WEIGHTS, AdapterOutputs
from .channel import ChannelOutputs
from .data import Content, Data, Outputs
from .gate import CheckResult, GateOutputs, Sample, Score
from .monitor import MonitorOutputs
from .release import ReleaseOutputs, Seal
from .server import ServerOutputs
from .sources import DatasetOutputs, EnvironmentOutputs, ModelOutputs, Pin, Split
from .withdrawal import Withdrawal, WithdrawalOutputs, Withdrawals

_BY_KIND: dict[str, type[Outputs]] = {
    "environment": EnvironmentOutputs,
    "model": ModelOutputs,
    "dataset": DatasetOutputs,
    "adapter": AdapterOutputs,
    "gate": GateOutputs,
    "release": ReleaseOutputs,
    "channel": ChannelOutputs,
    "server": ServerOutputs,
    "monitor": MonitorOutputs,
}


def type_at(address: Address) -> type[Outputs]:
    """Return the type of what the resource at this address records."""
    found = _BY_KIND.get(address.kind, Outputs)
    return WithdrawalOutputs if found is ReleaseOutputs and address.key else found


def parse_outputs(address: Address, stored: dict[str, Any]) -> Outputs:
    return type_at(address).model_validate(stored)
