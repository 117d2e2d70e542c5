"""An adapter made elsewhere is adopted, pinned, gated and released like any other."""

import base64
import json
import shutil

import pytest

from tests.support.harness import WEIGHTS, flip_a_byte
from tests.support.releases import FIRST, predicate


def test_an_import_is_released_with_its_own_weights_and_claims_no_training(
    applied, foreign, tiny_model
):
    foreign(applied / "vendor", dtype="bfloat16", target_modules=["q_proj"])
    applied.declare(
        "gate/sane",
        {"checks": [{"name": "fit", "metric": "loss", "dataset": "tickets", "max": 99}]},
    )
    applied.declare(
        "adapter/bought", {"model": "tiny", "gates": ["sane"], "import": {"source": "vendor"}}
    )
    applied.duplicate("release/router", "release/bought", {"adapter": "bought"})
    assert applied.apply().work["adapter/bought"] == "import"

    release = applied / "dist/bought/1.0.0"
    assert (release / WEIGHTS).read_bytes() == (applied / "vendor" / WEIGHTS).read_bytes()
    assert str(tiny_model) not in (release / "adapter_config.json").read_text()
    found = applied.ok("verify", release, "--key", applied / "keys/release.pub", "-o", "json").json
    definition = found["provenance"]["buildDefinition"]
    assert definition["externalParameters"]["method"] == "import"
    assert definition["internalParameters"]["importedFrom"] == "vendor"
    assert "dataset" not in {each["name"] for each in definition["resolvedDependencies"]}
    assert "trainedRows" not in (release / "bom.cdx.json").read_text()


def test_a_release_does_not_say_where_on_the_machine_an_import_was(applied, tmp_path):
    source = shutil.copytree(applied / FIRST, tmp_path / "planted/vendor")
    applied.declare("adapter/bought", {"model": "tiny", "import": {"source": str(source)}})
    applied.duplicate("release/router", "release/bought", {"adapter": "bought", "ungated": True})
    applied.apply()
    provenance = predicate(applied / "dist/bought/1.0.0", "provenance")
    [record] = provenance["runDetails"]["byproducts"]
    assert "planted" not in json.dumps(provenance) + base64.b64decode(record["content"]).decode()
    applied.ok("reproduce", "adapter/bought")


def test_an_altered_source_is_drift_and_an_absent_one_is_not(pair):
    pair.apply()
    shutil.rmtree(pair / "b")
    assert pair.is_settled()
    flip_a_byte(pair / "a" / WEIGHTS)
    assert (
        pair.drift().addresses("resource_drift")
        == pair.apply(expect=3).addresses("resource_drift")
        == {"adapter/a"}
    )
    assert pair.apply("--replace", "adapter/a").work == {"adapter/a": "import"}
    assert pair.drift().code == 0


def test_an_import_from_the_hub_is_pinned_to_its_commit(pair, hub):
    commit = hub.push("acme/adapter", pair / "a")
    pair.edit("adapter/a", {"import.source": "hf://acme/adapter"})
    pair.apply()
    hub.push("acme/adapter", pair / "b")
    assert pair.show("adapter/a")["commit"] == commit
    assert pair.is_settled()


def edit_tensors(folder, change):
    from safetensors.numpy import load_file, save_file

    save_file(dict(change(*item) for item in load_file(folder / WEIGHTS).items()), folder / WEIGHTS)


def edit_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda f: edit_tensors(f, lambda k, t: (k, t[:-1] if "lora_B" in k else t)),
            "does not fit the base",
        ),
        (
            lambda f: edit_tensors(f, lambda k, t: (k.replace("layers.0", "layers.99"), t)),
            "no such layer",
        ),
        (
            lambda f: edit_tensors(f, lambda k, t: (k.replace(".weight", ".default.weight"), t)),
            "no LoRA layers",
        ),
        (lambda f: edit_tensors(f, lambda k, t: (k, t * float("inf"))), "not finite"),
        (lambda f: edit_config(f, r=99), "not the rank in its config"),
        (lambda f: edit_config(f, peft_type="IA3"), "name a LoRA adapter"),
        (lambda f: (f / WEIGHTS).rename(f / "adapter_model.bin"), "pickled"),
        (lambda f: (f / WEIGHTS).write_text("version https://git-lfs"), "peft could load"),
        (shutil.rmtree, "a has no adapter_config.json"),
    ],
)
def test_what_peft_could_not_load_onto_the_base_is_refused_at_plan(pair, damage, message):
    damage(pair / "a")
    result = pair.plan()
    assert (result.code, result.addresses("errors")) == (1, {"adapter/a"})
    assert message in result.err
