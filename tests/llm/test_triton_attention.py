"""Without a GPU, `make kernels` runs these in Triton's interpreter, which has no bf16."""

import os

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.data.prefix_tree import forest
from soupctl_reconcilers.llm.kernels import catalog, trials

DEVICE = machine.device()
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16

pytestmark = [
    pytest.mark.skipif(
        DEVICE != "cuda" and not os.environ.get("TRITON_INTERPRET"), reason="run `make kernels`"
    ),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning"),
]


@pytest.fixture
def kernel():
    from soupctl_reconcilers.llm.kernels import triton_attention

    return triton_attention


def tree_of(trunk, branches):
    """Each node's last descendant, and which nodes each sees, as read from the rows themselves."""
    rows = [np.r_[np.zeros(trunk), np.full(own, i + 1)] for i, own in enumerate(branches)]
    (tree,) = forest([row.astype(np.int32) for row in rows], 10_000)
    sees = np.zeros((len(tree.ids),) * 2, bool)
    for path in tree.paths:
        sees[np.ix_(path, path)] |= np.tri(len(path), dtype=bool)
    last = len(sees) - 1 - sees[::-1].argmax(0)
    return torch.tensor(last, device=DEVICE), torch.tensor(sees, device=DEVICE)


@pytest.mark.parametrize(
    ("trunk", "branches", "known", "heads", "width"),
    [
        pytest.param(20, [130, 3, 70, 1], 0, (4, 2), 64, id="a trunk and branches"),
        pytest.param(0, [64, 64, 65], 0, (1, 1), 128, id="nothing shared"),
        pytest.param(70, [50, 40], 70, (3, 1), 64, id="the trunk in a cache"),
        pytest.param(5, [90, 9], 0, (2, 2), 80, id="a width that is no power of two"),
        pytest.param(9, [40, 30], 0, (2, 1), 256, id="wide heads"),
        pytest.param(7, [1], 7, (2, 1), 8, id="one narrow query"),
    ],
)
def test_outputs_and_gradients_are_the_dense_ones(kernel, trunk, branches, known, heads, width):
    last, sees = tree_of(trunk, branches)
    torch.manual_seed(0)
    shapes = [(heads[0], len(last) - known), (heads[1], len(last)), (heads[1], len(last))]
    given = [torch.randn(1, *s, width).to(DEVICE, DTYPE).requires_grad_() for s in shapes]
    exact = [each.detach().double().requires_grad_() for each in given]
    ours = kernel.attend(*given, last[None, None, None], 0.2).transpose(1, 2)
    theirs = scaled_dot_product_attention(*exact, sees[known:], scale=0.2, enable_gqa=True)
    pull = torch.randn_like(ours)
    results = [ours, *torch.autograd.grad(ours, given, pull)]
    expected = [theirs, *torch.autograd.grad(theirs, exact, pull.double())]
    for result, wanted in zip(results, expected, strict=True):
        assert (result - wanted).norm() < 2 * torch.finfo(DTYPE).eps * wanted.norm()


def test_blocks_of_other_branches_are_skipped(kernel):
    last, _ = tree_of(64, [128] * 4)
    assert kernel._Walk.of(last, len(last), 64).counts.tolist() == [1] + [2, 3] * 4


@pytest.mark.parametrize("trial", [trials.tree, trials.decoding])
def test_a_model_computes_with_it_what_it_does_without(trial):
    with trials.apart():
        stock = trials.adapt(trials.tiny_base().to(DEVICE, DTYPE))
        expected = trial(stock)
        wanted = ("triton-attention", "tree-decoding")
        catalog.install(stock, [each for each in catalog.KERNELS if each.name in wanted])
        verdict = trials.Verdict.of(
            lambda: trial(stock), lambda: expected, machine.TOLERANCE[DTYPE]
        )
    assert verdict.agrees, verdict
