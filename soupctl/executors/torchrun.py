"""Runs a job in several processes of this machine, under `torch.distributed.run`."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from soupctl.executors.executor import Executor, Job
from soupctl.executors.pipes import Children, HungUpError, Pipes, exit_error
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, Progress

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
# torch's TCP store listens on every interface, so the processes meet through files instead.
_ON_THIS_MACHINE_ONLY = {
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}


class Torchrun(Executor):
    """Each job gets processes of its own. Any thread may close it, and that is final."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = {**environment, **_ON_THIS_MACHINE_ONLY}
        self._launches: set[_Launch] = set()
        self._lock, self._closed = threading.Lock(), False

    def run(self, job: Job) -> Any:
        with ExitStack() as resources:
            with self._lock:
                if self._closed:
                    raise Cancelled
                launch = _Launch(job.processes, self._environment, resources)
                self._launches.add(launch)
            try:
                return launch.perform(job)
            except SoupError:
                if self._closed:
                    raise Cancelled from None
                raise
            finally:
                with self._lock:
                    self._launches.remove(launch)
                launch.end()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for launch in self._launches:
                launch.kill()


class _Launch:
    """The launcher hands its ranks no pipes, so they call back on a socket in a private folder."""

    def __init__(self, size: int, environment: Mapping[str, str], resources: ExitStack) -> None:
        self._size, self._resources = size, resources
        self._pids: dict[int, int] = {}
        self._ranks, self._killed = Children([]), False
        temporary = TemporaryDirectory(prefix="soupctl-", ignore_cleanup_errors=True)
        folder = Path(resources.enter_context(temporary))
        self._log, address = folder / "log", folder / "socket"
        self._door = resources.enter_context(socket.socket(socket.AF_UNIX))
        try:
            self._door.bind(str(address))
        except OSError as error:
            message = f"cannot make a socket in {folder.parent}: {error}"
            raise SoupError(message, "set `TMPDIR` to a local folder with a short path") from error
        self._door.listen(size)
        self._door.settimeout(0.1)
        with self._log.open("wb") as log:
            # In a session of its own, it hears nothing of Ctrl-C, so the ranks can checkpoint.
            self._launcher = subprocess.Popen(
                _command(size, address),
                stdin=subprocess.DEVNULL,
                stdout=2,
                stderr=log,
                env=environment,
                start_new_session=True,
            )

    def perform(self, job: Job) -> Any:
        pipes = dict(self._admit(job.context.progress) for _ in range(self._size))
        self._ranks = Children([pipes[rank] for rank in range(self._size)])
        if self._killed:  # Just now, before the ranks could be found.
            raise Cancelled
        try:
            return self._ranks.perform(job)
        except HungUpError as lost:
            raise self._exit_error(lost.child) from None

    def kill(self) -> None:
        """Ranks that have no job yet leave by themselves, once they find the socket closed."""
        self._killed = True
        self._launcher.kill()
        self._kill_ranks()

    def end(self) -> None:
        self.kill()
        self._launcher.wait()
        self._ranks.join()

    def _admit(self, progress: Progress) -> tuple[int, Pipes]:
        while self._launcher.poll() is None:
            if progress.stop_requested():
                raise Cancelled
            with suppress(TimeoutError), self._door.accept()[0] as connection:
                pipes = Pipes(connection.makefile("rb"), connection.makefile("wb"))
                self._resources.callback(_close, pipes)
                if greeting := pipes.incoming.readline():
                    rank, self._pids[rank] = map(int, greeting.split())
                    return rank, pipes
        print(self._log.read_text(errors="replace"), end="", file=sys.stderr)
        raise SoupError(
            f"torch.distributed.run ended with status {self._launcher.returncode} before training",
            "mend what it says above, or remove `execution.processes`",
        )

    def _kill_ranks(self) -> None:
        for rank in self._ranks.living():
            with suppress(OSError):  # With whatever it forked, which would hold its socket open.
                os.killpg(self._pids[rank], signal.SIGKILL)

    def _exit_error(self, rank: int) -> SoupError:
        """Only the launcher knows how a rank ended, and it says so once they all have."""
        self._kill_ranks()
        with suppress(subprocess.TimeoutExpired):
            self._launcher.wait(30)
        who, log = f"rank {rank} of {self._size} training processes", self._log.read_bytes()
        if status := re.search(rb"exitcode\s*: (-?\d+) \(pid: %d\)" % self._pids[rank], log):
            return exit_error(who, int(status[1]))
        return SoupError(f"{who} died", "apply again to resume")


def _command(size: int, address: Path) -> list[str]:
    python = [sys.executable, "-P", "-m"]
    return [
        *python,
        "torch.distributed.run",
        "--nnodes=1",
        f"--nproc-per-node={size}",
        "--max-restarts=0",
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={address.with_name('rendezvous')}",
        "--local-addr=127.0.0.1",
        f"--log-dir={address.parent}",
        "--shutdown-timeout=600",  # After a SIGTERM, for a step and its checkpoint.
        "--no-python",
        *python,
        "soupctl.executors.rank",
        str(address),
    ]


def _close(pipes: Pipes) -> None:
    for pipe in pipes:
        with suppress(OSError):  # What a dead rank did not read is still in the buffer.
            pipe.close()
