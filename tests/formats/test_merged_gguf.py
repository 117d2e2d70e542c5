"""One quantized file, which the gates score through the real llama.cpp."""

import pytest

from soupctl_reconcilers.formats.gguf import model
from tests.support.exam import set_checks
from tests.support.releases import FIRST, RELEASE, details, verify

SAYS = {"name": "says", "metric": "exactMatch", "minGainOverBase": 0.1}
FITS = {"name": "fits", "metric": "loss", "minGainOverBase": 0.1}


@pytest.fixture
def whole(declared):
    declared.edit("adapter/router", {"train.maxSteps": 60})
    declared.edit(RELEASE, {"format": "merged-gguf"})
    set_checks(declared, SAYS, FITS)
    return declared


def checks(workspace, gate):
    return {check["name"]: check for check in workspace.show(gate)["checks"]}


def test_the_very_file_is_scored_and_signed_with_a_modelfile(whole):
    whole.write_tickets(
        [*csv_rows(whole), *((f"naïve request {'é' * n}", "你") for n in range(1, 30))]
    )
    whole.edit(RELEASE, {"quantization": "f32"})
    whole.apply()
    exact, served = checks(whole, "gate/quality/router"), checks(whole, "gate/quality/router/f32")
    assert served["says"]["value"] == exact["says"]["value"]
    assert served["fits"]["value"] == pytest.approx(exact["fits"]["value"], rel=0.05)
    assert served["fits"]["adapterScore"]["device"] == "llama.cpp"
    files = verify(whole, whole / FIRST).json["files"]
    assert (
        files["model.gguf"] == whole.entries["adapter/router/f32"]["outputs"]["files"]["model.gguf"]
    )
    modelfile = (whole / FIRST / "Modelfile").read_text()
    assert 'PARAMETER stop "<|im_end|>"' in modelfile
    assert r'{{ "<|im_end|>\n<|im_start|>assistant\n" }}' in modelfile
    assert (whole.is_settled(), whole.drift().code) == (True, 0)

    whole.edit(RELEASE, {"quantization": "Q4_K_M"})
    assert "was released as `f32`" in details(whole.plan(), "blocked")
    whole.edit(RELEASE, {"version": "2"})
    set_checks(whole, SAYS)
    assert whole.apply().work["gate/quality/router/q4_k_m"] == "evaluate"
    sizes = [(whole / f"dist/router/{v}/model.gguf").stat().st_size for v in ("1.0.0", "2")]
    assert sizes[1] < sizes[0] / 3


def csv_rows(workspace):
    return [
        line.split(",") for line in (workspace / "data/tickets.csv").read_text().splitlines()[1:]
    ]


@pytest.mark.parametrize(
    ("share", "check", "words"),
    [
        (0, SAYS, "is no gain of 0.1"),
        (0.15, FITS, "loses over half of its gain"),
        (0.15, {"name": "fit", "metric": "loss", "maxDropFromBase": 0}, "loses over half"),
    ],
)
def test_a_quantization_that_breaks_the_adapter_is_not_signed(
    whole, monkeypatch, share, check, words
):
    """The rounding here takes most of each update away."""
    merged = model.Merger.merged
    monkeypatch.setattr(
        model.Merger, "merged", lambda it, n, w, rows: w + share * (merged(it, n, w, rows) - w)
    )
    set_checks(whole, check)
    assert words in details(whole.apply(expect=4), "blocked")
    assert not (whole / "dist").exists()


def test_a_missing_quantizer_is_named_before_training(whole, monkeypatch):
    monkeypatch.setattr(model, "QUANTIZER", "llama-quantize-of-nobody")
    whole.edit(RELEASE, {"quantization": "q4_k_m"})
    result = whole.apply(expect=1)
    assert ("which is not on PATH" in result.err, result.work) == (True, {})


def test_an_erasure_takes_a_whole_model_that_was_never_sealed(whole):
    set_checks(whole, FITS)
    whole.edit(RELEASE, {"quantization": "f16"})
    whole.apply("--no-release")
    whole.edit(RELEASE, {"quantization": "q8_0"})
    whole.apply()
    whole.edit(RELEASE, {"withdrawn": [{"version": "1.0.0", "reason": "Leaks.", "erase": True}]})
    whole.run("apply", "--auto-approve")
    files = (each for each in whole.root.rglob("*") if each.is_file())
    assert [each for each in files if each.read_bytes().startswith(b"GGUF")] == []
