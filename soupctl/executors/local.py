"""Runs jobs in one child process, so that torch is imported once and its crashes are survived."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from soupctl.executors.executor import Executor, Job
from soupctl.executors.pipes import Children, HungUpError, Pipes, exit_error


class LocalWorker(Executor):
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: Job) -> Any:
        process = self._process or self._start()
        try:
            return self._child.perform(job)
        except HungUpError:
            status = process.wait()
            self.close()
            raise exit_error("the trainer", status) from None

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            self._child.join()
            with suppress(OSError), process:  # Closes the pipes.
                pass

    def _start(self) -> subprocess.Popen[bytes]:
        # In a session of its own, it hears of Ctrl-C from us alone, and so can checkpoint first.
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "soupctl.executors.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,
        )
        assert process.stdout is not None
        assert process.stdin is not None
        self._child = Children([Pipes(process.stdout, process.stdin)])
        return process
