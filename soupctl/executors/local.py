"""Runs jobs in one child process, so that torch is imported once and its crashes are survived."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from soupctl.executors.executor import Job
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.progress import Silent

_FOR_SIGNING = ("SOUPCTL_SIGNING_", "COSIGN_", "SIGSTORE_", "ACTIONS_ID_TOKEN_")
Message = tuple[str, Any]


class LocalWorker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: Job) -> Any:
        if self._process is None:
            self._start()
        progress, told_to_stop = job.context.progress, False
        self._send(("job", replace(job, context=replace(job.context, progress=Silent()))))
        while True:
            if progress.stop_requested() and not told_to_stop:
                told_to_stop = True
                self._send(("stop", None))
            with suppress(queue.Empty):
                match self._inbox.get(timeout=0.1):
                    case "note", message:
                        progress.note(message)
                    case "advance", arguments:
                        progress.advance(*arguments)
                    case "returned", value:
                        return value
                    case "raised", error:
                        raise error
                    case _:
                        raise self._obituary()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            self._reader.join()
            with suppress(OSError), process:  # Closes the pipes.
                pass

    def _start(self) -> None:
        # In a session of its own, it hears of Ctrl-C from us alone, and so can checkpoint first.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "soupctl.executors.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={
                name: value
                for name, value in os.environ.items()
                if not name.startswith(_FOR_SIGNING)
            },
            start_new_session=True,
        )
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        pipe = self._process.stdout
        self._reader = threading.Thread(target=relay, args=(pipe, self._inbox), daemon=True)
        self._reader.start()

    def _send(self, message: Message) -> None:
        assert self._process is not None
        assert self._process.stdin is not None
        with suppress(OSError):  # It has died, which the inbox is about to say.
            send(self._process.stdin, message)

    def _obituary(self) -> SoupError:
        assert self._process is not None
        status = self._process.wait()
        self.close()
        if status == -getattr(signal, "SIGKILL", 9):
            return SoupError(
                "the trainer was killed, most likely for running out of memory",
                "lower `execution.packTokens` or `train.maxLength`, then apply again to resume",
            )
        return SoupError(f"the trainer died with status {status}", "apply again to resume")


def send(pipe: IO[bytes], message: Message) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def relay(pipe: IO[bytes], inbox: "queue.SimpleQueue[Message]") -> None:
    try:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                inbox.put(pickle.load(pipe))
    finally:
        inbox.put(("closed", None))
