"""How many builds were tried on a check's rows, since the best of many owes something to luck.

The store lists two sorts: adapters that are declared as trials, and builds that differ in nothing
but their seed, failed the gate and were never released.
"""

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.identity import digest_json, identity
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.kinds.gate.rows import Pool
from soupctl_reconcilers.kinds.gate.sealed import Gate
from soupctl_reconcilers.outputs import AdapterOutputs
from soupctl_reconcilers.releases.versions import Versions
from soupctl_reconcilers.store.builds import TRIALS, read_build
from soupctl_reconcilers.store.store import Store


def count(gate: Gate, pool: Pool, context: Context) -> int | None:
    """Return how many builds this adapter was one of, or None if it stands alone or is a trial."""
    if _is_trial(gate):
        return None
    own, store = gate.input("adapter", AdapterOutputs).digest, context.store
    rows = pool.landmarks(context)
    swept = {each for key in rows for each in store.listed(TRIALS, key)}
    seeds = {each for key in _seeds_keys(gate, rows, store) for each in store.listed(TRIALS, key)}
    if seeds - {own}:
        seeds -= {seal.adapter for seal in Versions(store)}
    tried = {own, *seeds, *(swept if own in swept else ())}
    return len(tried) if len(tried) > 1 else None


def register(gate: Gate, pool: Pool, context: Context, *, passed: bool) -> None:
    if passed and not _is_trial(gate):
        return
    own, store = gate.input("adapter", AdapterOutputs).digest, context.store
    rows = pool.landmarks(context)
    as_a_seed = [] if passed else _seeds_keys(gate, rows, store)
    for key in (*(rows if _is_trial(gate) else ()), *as_a_seed):
        store.append(TRIALS, key, own)


def _is_trial(gate: Gate) -> bool:
    return bool(gate.node.manifest("adapter", AdapterSpec).trial)


def _seeds_keys(gate: Gate, rows: list[str], store: Store) -> list[str]:
    record = gate.upstream["adapter"].build
    if not (record and store.has(record)):
        return []
    build = read_build(store, record)
    if (spec := AdapterSpec.model_validate(build.spec)).train is None:
        return []
    unseeded = spec.model_copy(update={"train": spec.train.model_copy(update={"seed": 0})})
    return [digest_json([key, identity(unseeded, build.inputs)]) for key in rows]
