"""The loss of each of six steps and of two validations, in fp32. A change here changes weights."""

import json

import pytest

from tests.executors.local import ranks

EXPECTED = {
    "sft": [6.80219, 7.07661, 5.70407, 6.69176, 6.24569, 5.64104, 6.82206, 6.72936],
    "pretrain": [6.7752, 7.27411, 7.40533, 6.94401, 6.50275, 5.41191, 6.9586, 6.9024],
    "dpo": [0.69315, 0.67986, 0.67049, 0.56462, 0.43735, 0.54377, 0.60305, 0.547],
    "orpo": [6.84834, 7.11085, 5.72503, 6.72581, 6.29179, 5.70415, 6.74198, 6.57862],
    "kto": [0.5, 0.47557, 0.60563, 0.33955, 0.16855, 0.5, 0.48207, 0.46766],
    "grpo": [-3.0, -3.83298, -3.99973, -2.91411, -1.91306, -2.66315, -2.53001, -2.06227],
}
TOLERANCE = 1e-4
"""Ten times the widest gap between AVX2 and AVX-512."""


@pytest.mark.parametrize("method", ranks.METHODS)
def test_each_method_has_its_expected_losses(base, tmp_path, method):
    ranks.train(base, tmp_path, ranks.METHODS[method])
    losses, _ = json.loads((tmp_path / "run.json").read_text())
    assert losses == pytest.approx(EXPECTED[method], abs=TOLERANCE)
