"""CUDA graphs for a CPU. Like the real ones, they repeat operations on tensors, and no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Recording(TorchDispatchMode):
    def __init__(self, work, beside=None):
        super().__init__()
        self.operations = []
        with self:
            self.result = work()

    def __torch_dispatch__(self, operation, _, arguments=(), keywords=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise BlockingIOError
        results = operation(*arguments, **(keywords or {}))
        if not _only_looks(operation, arguments, results):
            kept = tree_map_only(
                torch.Tensor, _at_its_address, (arguments, keywords or {}, results)
            )
            self.operations.append((operation, *kept))
        return results

    def replay(self):
        for operation, arguments, keywords, results in self.operations:
            new = operation(*arguments, **keywords)
            for old, value in zip(tree_leaves(results), tree_leaves(new), strict=True):
                if isinstance(old, torch.Tensor):
                    old.copy_(value)
        return self.result


def rehearse(work):
    try:
        with torch.random.fork_rng([]):
            Recording(work)
    except BlockingIOError:
        return False
    return True


def _only_looks(operation, arguments, results):
    """In inference mode, a `reshape` that copies comes here whole, and calls itself a view."""
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    return is_view and torch._C._is_alias_of(arguments[0], tree_leaves(results)[0])


def _at_its_address(tensor):
    return tensor.data
