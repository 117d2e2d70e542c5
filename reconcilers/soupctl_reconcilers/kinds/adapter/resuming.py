"""Where a training run finds its checkpoints."""

import os
from collections.abc import Iterable

from soupctl_reconcilers.contract import Context, Site
from soupctl_reconcilers.llm.train import distributed
from soupctl_reconcilers.llm.train.checkpoints import Checkpoints
from soupctl_reconcilers.store.mirror import SWITCH, Mirror


def open_checkpoints(run: str, inputs: Iterable[str], context: Context) -> Checkpoints:
    """A worker's or a runner's go to the store as well, since its successor will have another disk.

    Its first process fetches them for all, before it tells the others where to resume.
    No builder signs a checkpoint, so with `builders` none is taken from the store.
    """
    folder = context.cache.checkpoints(run, inputs)
    is_ephemeral = context.site is Site.WORKER or os.environ.get(SWITCH) == "1"
    if context.builders or not is_ephemeral or not distributed.current().is_main:
        return Checkpoints(folder)
    mirror = Mirror(context.store, folder.name)
    mirror.restore(folder)
    return Checkpoints(folder, on_save=mirror.keep)
