"""The child process of `LocalWorker`. It ends the moment that its parent does."""

import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from dataclasses import dataclass, field, replace
from typing import IO

from soupctl.executors.executor import Job
from soupctl.executors.local import send
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.progress import Stopped


@dataclass
class _Parent:
    pipe: IO[bytes]
    stop: threading.Event = field(default_factory=threading.Event)
    jobs: "queue.SimpleQueue[Job]" = field(default_factory=queue.SimpleQueue)

    def note(self, message: str) -> None:
        send(self.pipe, ("note", message))

    def advance(self, activity: str, done: int, total: int, detail: str = "") -> None:
        send(self.pipe, ("advance", (activity, done, total, detail)))

    def stop_requested(self) -> bool:
        return self.stop.is_set()

    def listen(self) -> None:
        try:
            while True:
                kind, job = pickle.load(sys.stdin.buffer)
                self.jobs.put(job) if kind == "job" else self.stop.set()
        except EOFError:
            pass
        except Exception:
            traceback.print_exc()
        os._exit(1)


def main() -> None:
    parent = _Parent(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Whatever a library prints must not reach the pipe.
    signal.signal(signal.SIGTERM, lambda *_: parent.stop.set())
    threading.Thread(target=parent.listen, daemon=True).start()
    while job := parent.jobs.get():
        try:
            result = replace(job, context=replace(job.context, progress=parent)).run()
            send(parent.pipe, ("returned", result))
        except (SoupError, Stopped, OSError) as error:
            send(parent.pipe, ("raised", error))
        except Exception as error:
            traceback.print_exc()
            unexpected = SoupError(f"{type(error).__name__}: {error}", "the traceback is above")
            send(parent.pipe, ("raised", unexpected))


if __name__ == "__main__":
    main()
