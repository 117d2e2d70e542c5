"""How many builds were tried on a check's rows, since the best of many owes something to luck.

The store lists two sorts: adapters that are declared as trials, and builds that differ in nothing
but their seed, failed the gate and were never released.
"""

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.identity import digest_json, identity
from soupctl_reconcilers.artifacts import seals
from soupctl_reconcilers.gate.rows import Pool
from soupctl_reconcilers.gate.sealed import Gate
from soupctl_reconcilers.outputs import AdapterOutputs
from soupctl_reconcilers.store.builds import TRIALS, read_build
from soupctl_reconcilers.store.store import Store


def count(gate: Gate, pool: Pool, store: Store) -> int | None:
    """Return how many builds this adapter was one of, or None if it stands alone or is a trial."""
    if _is_trial(gate):
        return None
    own, rows = gate.input("adapter", AdapterOutputs).digest, _rows_key(pool)
    swept = set(store.listed(TRIALS, rows))
    seeds = set(store.listed(TRIALS, key)) if (key := _seeds_key(gate, rows, store)) else set()
    if seeds - {own}:
        seeds -= {seal.adapter for seal in seals.every(store)}
    tried = {own, *seeds, *(swept if own in swept else ())}
    return len(tried) if len(tried) > 1 else None


def register(gate: Gate, pool: Pool, store: Store, *, passed: bool) -> None:
    own, rows = gate.input("adapter", AdapterOutputs).digest, _rows_key(pool)
    if _is_trial(gate):
        store.append(TRIALS, rows, own)
    if not passed and (key := _seeds_key(gate, rows, store)):
        store.append(TRIALS, key, own)


def _is_trial(gate: Gate) -> bool:
    return gate.node.manifest("adapter", AdapterSpec).trial


def _rows_key(pool: Pool) -> str:
    """It is the same for every metric, sample and kept column of the same rows."""
    sides = ("train", "holdout") if pool.side == "all" else (pool.side,)
    splits = (getattr(dataset, side) for dataset in pool.scored for side in sides)
    return digest_json([pool.check.task, *sorted(split.digest for split in splits if split.rows)])


def _seeds_key(gate: Gate, rows: str, store: Store) -> str | None:
    record = gate.upstream["adapter"].build
    if not (record and store.has(record)):
        return None
    build = read_build(store, record)
    if (spec := AdapterSpec.model_validate(build.spec)).train is None:
        return None
    unseeded = spec.model_copy(update={"train": spec.train.model_copy(update={"seed": 0})})
    return digest_json([rows, identity(unseeded, build.inputs)])
