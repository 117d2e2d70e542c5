"""Merges are defined on the updates, and checked against what stock peft loads."""

import json
import shutil

import numpy as np
import pytest

from tests.support.harness import flip_a_byte

WEIGHTS = {"a": 0.7, "b": -1.3}


def merge(workspace, name="merged", weights=WEIGHTS, **settings):
    sources = [{"adapter": source, "weight": weight} for source, weight in weights.items()]
    workspace.declare(
        f"adapter/{name}", {"model": "tiny", "merge": {"sources": sources, **settings}}
    )


def weighted(workspace, deltas):
    layers = {}
    for name, weight in WEIGHTS.items():
        for layer, delta in deltas(workspace / name).items():
            layers.setdefault(layer, []).append(weight * delta)
    return layers


def error(found, expected):
    assert found.keys() == expected.keys()
    missed = sum(np.square(found[layer] - expected[layer]).sum() for layer in expected)
    return (missed / sum(np.square(delta).sum() for delta in expected.values())) ** 0.5


def test_a_linear_merge_is_the_exact_weighted_sum_and_needs_no_torch(pair, deltas):
    merge(pair)
    result = pair.run_without(("torch", "peft"), "apply", "--auto-approve", "-o", "json")
    assert result.work == {"adapter/a": "import", "adapter/b": "import", "adapter/merged": "merge"}
    shown = pair.show("adapter/merged")
    assert (
        error(deltas(shown["path"]), {k: sum(v) for k, v in weighted(pair, deltas).items()}) < 1e-5
    )
    assert shown["approximationError"] == 0
    assert pair.is_settled()
    assert pair.ok("reproduce", "adapter/merged")


def test_svd_is_the_best_approximation_of_its_rank_and_records_its_error(pair, deltas):
    merge(pair, strategy="svd", rank=3)
    pair.apply()
    shown, exact = (
        pair.show("adapter/merged"),
        {k: sum(v) for k, v in weighted(pair, deltas).items()},
    )
    factors = {layer: np.linalg.svd(delta, full_matrices=False) for layer, delta in exact.items()}
    best = {layer: u[:, :3] * s[:3] @ vt[:3] for layer, (u, s, vt) in factors.items()}
    assert error(deltas(shown["path"]), best) < 1e-5
    assert shown["approximationError"] == pytest.approx(error(best, exact), rel=1e-4)


def test_ties_trims_elects_and_averages(pair, deltas):
    def ties(updates):
        stack = np.array(
            [np.where(abs(u) >= np.sort(abs(u), None)[-u.size // 4], u, 0) for u in updates]
        )
        agree = np.sign(stack) * np.sign(stack.sum(0)) > 0
        return (stack * agree).sum(0) / agree.sum(0).clip(1)

    merge(pair, "whole", strategy="ties", density=0.25, rank=512)
    merge(pair, "small", strategy="ties", density=0.25)
    pair.apply()
    expected = {layer: ties(updates) for layer, updates in weighted(pair, deltas).items()}
    assert error(deltas(pair.show("adapter/whole")["path"]), expected) < 1e-4
    small = pair.show("adapter/small")
    assert small["rank"] == 8
    assert small["approximationError"] == pytest.approx(
        error(deltas(small["path"]), expected), rel=1e-3
    )


def test_dare_drops_entries_by_its_seed_and_rescales_the_rest(pair, deltas):
    for seed in (0, 1):
        merge(pair, f"s{seed}", {"a": 1}, strategy="dare", density=0.25, rank=512, seed=seed)
    pair.apply()
    first, second = pair.show("adapter/s0"), pair.show("adapter/s1")
    assert first["digest"] != second["digest"]
    assert pair.ok("reproduce", "adapter/s0")
    source = deltas(pair / "a")
    for layer, delta in deltas(first["path"]).items():
        kept = np.isclose(delta, 4 * source[layer], atol=1e-5)
        assert np.allclose(delta[~kept], 0, atol=1e-5)
        assert kept.mean() == pytest.approx(0.25, abs=0.05)


def test_a_merge_is_gated_on_its_ancestors_holdout_and_released_with_its_lineage(applied):
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1, "gates": None})
    merge(applied, weights={"router": 0.5, "other": 0.5})
    applied.edit("adapter/merged", {"gates": ["quality"]})
    applied.duplicate("release/router", "release/merged", {"adapter": "merged"})
    applied.apply()

    bom = json.loads((applied / "dist/merged/1.0.0/bom.cdx.json").read_text())
    parts = {part["bom-ref"]: part["name"] for part in bom["components"]}
    needs = {entry["ref"]: entry.get("dependsOn", []) for entry in bom["dependencies"]}
    ancestors = {
        parts[ref]: {parts[r] for r in needs[ref]} for ref in needs["adapter"] if ref != "base"
    }
    assert ancestors == {"router": {"tiny", "tickets"}, "other": {"tiny", "tickets"}}
    assert (
        "made from"
        in applied.ok("verify", applied / "dist/merged", "--key", applied / "keys/release.pub").out
    )

    applied.edit("adapter/other", {"train.seed": 2})
    assert "adapter/merged" in applied.plan().addresses("blocked")
    purged = applied.ok(
        "gc", "--purge", applied.show("dataset/tickets")["digest"], "--dry-run", "-o", "json"
    )
    assert "merged/1.0.0" in purged.json["affected_releases"]


def test_sources_on_another_base_are_refused_at_plan(applied):
    shutil.copytree(applied / "models/tiny", applied / "models/copy")
    applied.declare("model/copy", {"source": "models/copy"})
    applied.duplicate("adapter/router", "adapter/other", {"model": "copy", "train.seed": 1})
    merge(applied, weights={"router": 1, "other": 1})
    assert applied.plan().code == 0
    flip_a_byte(applied / "models/copy/model.safetensors")
    assert "model/copy, another base" in applied.plan().err


@pytest.mark.parametrize("settings", [{"use_dora": True}, {"modules_to_save": ["norm"]}])
def test_a_variant_that_is_more_than_its_updates_is_refused_at_plan(pair, foreign, settings):
    foreign(pair / "b", target_modules=["q_proj"], **settings)
    assert pair.plan().code == 0
    merge(pair)
    assert "adapter/b cannot be merged" in pair.plan().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 4}, "`linear` does not use `rank`"),
        ({"strategy": "ties", "seed": 1}, "`ties` does not use `seed`"),
        ({"strategy": "svd"}, "needs a `rank`"),
        ({"weights": {"router": 0}}, "adds nothing"),
        ({"weights": {"merged": 1}}, "a cycle: adapter/merged needs adapter/merged"),
    ],
)
def test_a_merge_that_makes_no_sense_is_refused(declared, settings, message):
    merge(declared, **{"weights": {"router": 1}} | settings)
    assert message in declared.run("validate").err


def test_sources_that_cancel_out_are_an_error(applied):
    applied.duplicate("adapter/router", "adapter/twin")
    merge(applied, weights={"router": 1, "twin": -1})
    assert "cancel out" in applied.apply(expect=1).err
