"""What each kind records in the lock, which is also all that other kinds know of it."""

from .adapter import CONFIG, WEIGHTS, AdapterOutputs
from .channel import ChannelOutputs
from .data import Data, Outputs
from .gate import CheckResult, GateOutputs, Sample, Score
from .release import ReleaseOutputs, Seal
from .sources import DatasetOutputs, EnvironmentOutputs, ModelOutputs, Pin, Split
from .withdrawal import Withdrawal, WithdrawalOutputs
