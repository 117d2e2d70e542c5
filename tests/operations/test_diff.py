"""`diff`, and dead layers."""

import numpy as np
import pytest

from tests.kinds.adapter.test_imports import edit_tensors
from tests.support.harness import cli


def test_diff_shows_spec_scores_and_layers_against_a_commit_without_torch(applied):
    applied.edit("adapter/router", {"train.lora.rank": 4})
    applied.apply("--no-release")
    result = applied.run_without(
        ("torch", "peft"), "diff", "adapter/router@HEAD", "adapter/router", "-o", "json"
    )
    assert result.json["spec"] == [{"path": "spec.train.lora.rank", "before": 16, "after": 4}]
    [score] = result.json["scores"]
    assert (score["path"], score["after"]) == (
        "quality/fit",
        applied.show("gate/quality/router")["checks"][0]["value"],
    )
    changes = [layer["relative_change"] for layer in result.json["layers"]]
    assert changes == sorted(changes, reverse=True)
    assert (
        "spec.train.lora.rank   16 -> 4"
        in applied.ok("diff", "release/router@HEAD", "adapter/router").out
    )


def test_the_figures_are_those_of_the_full_matrices(pair, deltas):
    first, second = deltas(pair / "a"), deltas(pair / "b")
    layers = cli("diff", pair / "a", pair / "b", "-o", "json").json["layers"]
    assert {each["layer"] for each in layers} == first.keys() | second.keys()
    for each in layers:
        before, after = (side.get(each["layer"], np.zeros((1, 1))) for side in (first, second))
        assert each["norm"] == pytest.approx(
            [np.linalg.norm(before), np.linalg.norm(after)], rel=1e-5
        )
        assert each["change"] == pytest.approx(np.linalg.norm(after - before), rel=1e-5)
        if after.any():
            shares = (values := np.linalg.svd(after, compute_uv=False)[:6]) / values.sum()
            assert each["effective_rank"][1] == pytest.approx(
                np.exp(-shares @ np.log(shares)), rel=1e-4
            )


def test_an_adapter_does_not_differ_from_its_release(applied):
    assert (
        applied.ok("diff", "adapter/router", applied / "dist/router/1.0.0")
        .out.splitlines()[-1]
        .startswith("0 of ")
    )


@pytest.mark.parametrize(
    "side", ["adapter/nope", "adapter/router@nope", "adapter/router@HEAD~", "model/tiny", "data"]
)
def test_a_side_that_is_no_built_adapter_is_an_error(applied, side):
    assert applied.run("diff", "adapter/router", side).code == 1


def test_show_names_dead_layers(pair):
    edit_tensors(
        pair / "a",
        lambda key, tensor: (key, tensor * ("layers.0.self_attn.q_proj.lora_B" not in key)),
    )
    pair.apply()
    assert pair.show("adapter/a")["deadLayers"] == ["model.layers.0.self_attn.q_proj"]
    assert pair.show("adapter/router")["deadLayers"] == []
