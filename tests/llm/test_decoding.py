import numpy as np
import pytest
import torch
from transformers import Phi3Config, Phi3ForCausalLM

from soupctl_reconcilers.llm.inference.decoding import Decoder
from soupctl_reconcilers.llm.kernels import catalog, trials
from soupctl_reconcilers.llm.model.fallback import why_padded

STOPS, LIMIT = list(range(0, 512, 5)), 9


@pytest.fixture(scope="module")
def models():
    """A stock model, and the same with its kernels."""
    with trials.apart():
        stock = trials.tiny_base(layers=2)
    with trials.apart():
        catalog.install_kernels(fast := trials.tiny_base(layers=2))
    return stock, fast


def prompts(count, shared, own):
    lots = np.random.default_rng(0)
    trunk = lots.integers(512, size=shared)
    rows = [np.append(trunk, lots.integers(512, size=lots.choice(own))) for _ in range(count)]
    return [row.astype(np.int32) for row in rows]


def passes(model, rows):
    """The answers, and the shape of the tokens in each pass."""
    shapes = []
    with (
        torch.no_grad(),
        model.get_input_embeddings().register_forward_pre_hook(
            lambda _, given: shapes.append(tuple(given[0].shape))
        ),
    ):
        return Decoder(model, "prefix-tree", LIMIT, STOPS).decode(rows), shapes


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(prompts(300, 7, range(6)), id="more rows than slots, some only the trunk"),
        pytest.param(prompts(40, 0, range(1, 40)), id="nothing shared"),
        pytest.param(prompts(140, 3, [2] * 30 + [200]), id="a few long rows"),
        pytest.param(prompts(1, 5, [0]) * 200, id="one prompt many times"),
        pytest.param(prompts(1, 1, [0]), id="one token"),
    ],
)
def test_answers_are_those_of_transformers_own_loop(models, rows):
    stock, fast = models
    answers, shapes = passes(fast, rows)
    assert shapes[0][0] == 1, "the prompts were not read as a tree"
    assert answers == passes(stock, rows)[0]


def test_the_batch_stays_full_while_prompts_wait(models):
    answers, shapes = passes(models[1], prompts(400, 7, [6]))
    steps = [rows for rows, tokens in shapes if tokens == 1]
    assert sum(steps) == sum(len(answer) - 1 for answer in answers)
    assert len(steps) > 2 * LIMIT - 4
    assert set(steps[: 1 - LIMIT]) == {128}


def test_what_all_prompts_share_is_read_once(models):
    _, shapes = passes(models[1], prompts(20, 300, [100]))
    read = [tokens for _, tokens in shapes if tokens > 1]
    assert len(read) > 3
    assert sum(read) <= 300 + 20 * 100


def test_rows_past_the_point_where_positions_are_rescaled_take_no_tree():
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 32, **factors}
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = Phi3Config(
        intermediate_size=16, original_max_position_embeddings=32, rope_parameters=rope, **sizes
    )
    model = Phi3ForCausalLM(config).eval()
    assert why_padded(model, 32) is None
    assert "rescales its positions past 32" in why_padded(model, 33)
