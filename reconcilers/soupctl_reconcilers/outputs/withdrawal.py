"""That a version is withdrawn, and what came of that."""

from collections.abc import Iterable, Iterator, Mapping

from soupctl_crds.fields import Name
from soupctl_crds.release import Version
from soupctl_reconcilers.outputs.data import Data, Outputs


class Withdrawal(Data):
    """The store's mark, and the predicate of the signed notice."""

    name: Name
    version: Version
    reason: str
    weights: str | None = None
    """The digest of its weights file, which an import keeps while it rewrites the config."""

    def covers(self, name: str | None, version: str | None, weights: str | None) -> bool:
        is_it = (name, version) == (self.name, self.version)
        return is_it or (weights is not None and weights == self.weights)

    def explain(self, name: str | None, version: str | None) -> str:
        """For the version that it covers, which may be another with the same weights."""
        if (name, version) == (self.name, self.version):
            return f"{name} {version} is withdrawn: {self.reason}"
        return f"these weights were withdrawn as {self.name} {self.version}: {self.reason}"


class Withdrawals:
    """A set of withdrawals, indexed so that a question costs the same in a fleet of any size."""

    def __init__(self, withdrawals: Iterable[Withdrawal] = ()) -> None:
        self._by_name: dict[str, dict[str, Withdrawal]] = {}
        self._by_weights: dict[str, Withdrawal] = {}
        for each in withdrawals:
            self.add(each)

    def __iter__(self) -> Iterator[Withdrawal]:
        return (each for versions in self._by_name.values() for each in versions.values())

    def add(self, withdrawal: Withdrawal) -> None:
        self._by_name.setdefault(withdrawal.name, {}).setdefault(withdrawal.version, withdrawal)
        if withdrawal.weights:
            self._by_weights.setdefault(withdrawal.weights, withdrawal)

    def of_release(self, name: str | None) -> Mapping[str, Withdrawal]:
        return self._by_name.get(name or "", {})

    def of_weights(self, weights: str | None) -> Withdrawal | None:
        return self._by_weights.get(weights or "")


class WithdrawalOutputs(Outputs):
    withdrawal: Withdrawal
    destinations: list[str]
    erased: bool = False
    survivors: list[str] = []
    """For each copy that an erasure could not reach, words to say where it is."""

    def brief(self) -> str:
        done = "erased" if self.erased else "withdrawn"
        return "; ".join([f"{done} from {', '.join(self.destinations)}", *self.survivors])
