"""The edge of the torch layer: library chatter stays in, and exhaustion comes out as advice."""

import errno
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from transformers.utils import logging as transformers_logging

from soupctl_crds.diagnostics import SoupError

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory")


@contextmanager
def quiet() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            transformers_logging.disable_progress_bar()
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def within_resources(activity: str, to_save_memory: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise SoupError(
                f"the disk filled up while {activity}",
                "free some space and apply again; the run carries on from its last checkpoint",
            ) from error
        if is_out_of_memory(error):
            raise SoupError(f"ran out of memory while {activity}", to_save_memory) from error
        raise


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        phrase in str(error).lower() for phrase in _OUT_OF_MEMORY
    )


def first_line(error: Exception) -> str:
    """The first line of a library's message, which tends to run on."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
