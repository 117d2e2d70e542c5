"""One of the processes that `Torchrun` starts. It ends the moment that soupctl does."""

import os
import socket
import sys
from pathlib import Path
from typing import Any

from soupctl.executors.executor import Job
from soupctl.executors.pipes import Parent, Pipes

_GPUS = "CUDA_VISIBLE_DEVICES"


def main(address: Path) -> None:
    os.dup2(1, 2)  # The launcher's standard error is only a log; its output is soupctl's.
    # Seeing these, transformers would split the batches and average the gradients by itself.
    rank, size, _ = (int(os.environ.pop(name)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    os.environ[_GPUS] = own_gpu_first(os.environ.get(_GPUS), rank, size)

    def run(job: Job) -> Any:
        from soupctl_reconcilers.llm.train import distributed

        distributed.join(rank, size, address.with_name("rendezvous"))
        return job.run()

    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(address))
        incoming, outgoing = connection.makefile("rb"), connection.makefile("wb")
        outgoing.write(b"%d %d\n" % (rank, os.getpid()))
        outgoing.flush()
        incoming.peek()  # Until there is a job, the launcher's SIGTERM ends this process.
    except OSError:
        os._exit(1)
    Parent(Pipes(incoming, outgoing)).serve(run)


def own_gpu_first(visible: str | None, rank: int, size: int) -> str:
    """Libraries then take it as `cuda:0`, and NCCL and the energy meter still see the others."""
    gpus = [str(index) for index in range(size)] if visible is None else visible.split(",")[:size]
    return ",".join(gpus[rank:] + gpus[:rank])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
