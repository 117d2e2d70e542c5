"""What each kind records in the lock, which is also all that other kinds know of it."""

from soupctl_reconcilers.outputs.adapter import CONFIG, WEIGHTS, AdapterOutputs
from soupctl_reconcilers.outputs.data import Data, Outputs
from soupctl_reconcilers.outputs.gate import CheckResult, GateOutputs, Sample, Score
from soupctl_reconcilers.outputs.release import ReleaseOutputs, Seal
from soupctl_reconcilers.outputs.sources import (
    DatasetOutputs,
    EnvironmentOutputs,
    ModelOutputs,
    Pin,
    Split,
)

__all__ = [
    "CONFIG",
    "WEIGHTS",
    "AdapterOutputs",
    "CheckResult",
    "Data",
    "DatasetOutputs",
    "EnvironmentOutputs",
    "GateOutputs",
    "ModelOutputs",
    "Outputs",
    "Pin",
    "ReleaseOutputs",
    "Sample",
    "Score",
    "Seal",
    "Split",
]
