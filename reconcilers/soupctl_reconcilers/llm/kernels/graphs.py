"""CUDA graphs: a pass is recorded once, and then replayed with one call.

Python takes longer to launch a pass's thousands of kernels than a fast GPU takes to run them,
unless the model has billions of weights and the pass thousands of tokens.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.boundary import first_line, is_out_of_memory
from soupctl_reconcilers.llm.kernels import WITHOUT

_WAITED = "called a synchronizing CUDA operation"


def suits(model: PreTrainedModel) -> bool:
    """A graph repeats the kernels of one stream, at fixed addresses, and no choice of Python's.

    Offloaded and sharded layers move, others' code may use any stream, and `layerdrop` draws lots.
    """
    quantizer = getattr(model, "quantization_method", "bitsandbytes")
    is_known = type(model).__module__.startswith("transformers.") and quantizer == "bitsandbytes"
    skips_layers = getattr(model.config.get_text_config(), "layerdrop", 0)
    return is_known and not (skips_layers or hasattr(model, "soupctl_stream"))


def rehearse(work: Callable[[], object]) -> bool:
    """Runs it, so that all is compiled and set up. False if it waits for the device.

    Such work cannot be recorded, and a recording that fails leaves CUDA in no state to go on.
    """
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(_stream()), machine.same_random_state():
            work()
    except RuntimeError as error:
        if _WAITED not in str(error):
            raise
        return False
    finally:
        torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
    return True


class Recording:
    def __init__(self, work: Callable[[], Tensor], beside: "Recording | None" = None) -> None:
        """Recordings that are `beside` each other share memory, so each undoes the others' work."""
        self._graph: Any = torch.cuda.CUDAGraph()
        pool = beside._graph.pool() if beside else None
        try:
            with (
                _apart_from_other_graphs(),
                torch.cuda.stream(_stream()),  # `graph` stays on it if the recording fails.
                torch.cuda.graph(self._graph, pool, _stream(), "thread_local"),
            ):
                self.result = work()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise SoupError(
                f"CUDA could not record a pass: {first_line(error)}",
                f"set {WITHOUT}=graphed-training,graphed-decoding",
            ) from error

    def replay(self) -> Tensor:
        """On whatever the work's tensors hold by now. The next replay overwrites the result."""
        self._graph.replay()
        return self.result


@contextmanager
def _apart_from_other_graphs() -> Iterator[None]:
    """The graph gets a cuBLAS workspace of its own, and no other graph is collected meanwhile.

    Deleting a graph frees its stream's workspace, though others may use it (pytorch#193402).
    """
    gc.disable()
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
        gc.enable()


@cache
def _stream() -> torch.cuda.Stream:
    """The default one cannot be recorded."""
    return torch.cuda.Stream()
