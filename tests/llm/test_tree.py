from types import SimpleNamespace

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from soupctl_reconcilers.llm.data.collator import collate
from soupctl_reconcilers.llm.data.prefix_tree import forest
from soupctl_reconcilers.llm.data.sequence import Tokens

BATCHES = st.lists(st.lists(st.sampled_from([1, 2, 256]), min_size=1, max_size=6), min_size=1)
MODEL = SimpleNamespace(device=torch.device("cpu"), dtype=torch.float32)


def arrays(batch):
    return [np.array(sequence, np.int32) for sequence in batch]


@settings(derandomize=True, deadline=None, database=None)
@given(BATCHES, st.integers(1, 30))
def test_each_token_sees_exactly_its_own_prefix(batch, budget):
    trees = list(forest(arrays(batch), budget))
    assert sorted(member for tree in trees for member in tree.members) == list(range(len(batch)))
    for tree in trees:
        inputs = tree.inputs(MODEL)
        ids, visible = inputs["input_ids"][0], inputs["attention_mask"][0, 0] == 0
        sequences = [batch[member] for member in tree.members]
        assert len(ids) == len({tuple(s[: i + 1]) for s in sequences for i in range(len(s))})
        assert len(ids) <= budget + min(map(len, sequences))
        for sequence, path in zip(sequences, tree.paths, strict=True):
            for depth, node in enumerate(path):
                assert ids[visible[node]].tolist() == sequence[: depth + 1]
                assert inputs["position_ids"][0, node] == depth


def test_a_prefix_longer_than_the_budget_is_still_computed_once():
    (tree,) = forest(arrays([[7] * 100 + [last] for last in range(4)]), budget=4)
    assert len(tree.ids) == 104


def test_a_last_token_is_predicted_and_never_read():
    rows = [Tokens.of(np.array([7, 8]), answer) for answer in ([1, 0], [1, 2, 0], [3])]
    (micro,) = collate(MODEL, rows, "prefix-tree", 10)
    (read,) = micro.inputs["input_ids"]
    assert read.tolist() == [7, 8, 1, 2]
    pairs = zip(micro.owners, read[micro.sources].tolist(), micro.targets.tolist(), strict=True)
    assert sorted(pairs) == [(0, 1, 0), (0, 8, 1), (1, 1, 2), (1, 2, 0), (1, 8, 1), (2, 8, 3)]
