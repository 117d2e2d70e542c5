"""Where a training run finds its checkpoints."""

from collections.abc import Iterable

from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.llm.train import distributed
from soupctl_reconcilers.llm.train.checkpoints import Checkpoints


def open_checkpoints(run: str, inputs: Iterable[str], context: Context) -> Checkpoints:
    """The first process fetches them for all, before it tells the others where to resume."""
    folder = context.cache.checkpoints(run, inputs)
    if not ((mirror := context.mirror_of(folder)) and distributed.current().is_main):
        return Checkpoints(folder)
    mirror.restore(folder)
    return Checkpoints(folder, on_save=mirror.keep)
