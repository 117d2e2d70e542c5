"""Both ends of the pipes over which soupctl hands a job to its child processes, and hears back."""

import os
import pickle
import queue
import signal
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple, NoReturn

from soupctl.executors.executor import Job
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import Cancelled, CancelToken, Event, Progress

Message = tuple[str, Any]


class Pipes(NamedTuple):
    incoming: IO[bytes]
    outgoing: IO[bytes]

    def send(self, message: Message) -> None:
        with suppress(OSError):  # The other end has died, which `incoming` is about to say.
            self.outgoing.write(pickle.dumps(message))
            self.outgoing.flush()

    def relay(self, deliver: Callable[[Message], None]) -> None:
        """Until the other end is gone."""
        with suppress(EOFError, ConnectionError, pickle.UnpicklingError):
            while True:
                deliver(pickle.load(self.incoming))


@dataclass
class HungUpError(Exception):
    """A child died without a word."""

    child: int


class Children:
    """The parent's end. They all run each job; the first speaks for all, unless another fails."""

    def __init__(self, pipes: Sequence[Pipes]) -> None:
        self._pipes = pipes
        self._inbox: queue.SimpleQueue[tuple[int, Message]] = queue.SimpleQueue()
        self._readers = [
            threading.Thread(target=self._read, args=(child,), daemon=True)
            for child in range(len(pipes))
        ]
        for reader in self._readers:
            reader.start()

    def perform(self, job: Job) -> Any:
        progress, told_to_stop = job.context.progress, False
        context = replace(job.context, progress=Progress(progress.address), reviews=None)
        self._tell(("job", replace(job, context=context)))
        while True:
            if progress.stop_requested() and not told_to_stop:
                told_to_stop = True
                self._tell(("stop", None))
            with suppress(queue.Empty):
                match self._inbox.get(timeout=0.1):
                    case 0, ("event", event):
                        progress.emit(event)
                    case 0, ("returned", value):
                        return value
                    case child, ("raised", error) if child == 0 or not isinstance(error, Cancelled):
                        raise error
                    case child, ("closed", _):
                        raise HungUpError(child)

    def living(self) -> list[int]:
        return [child for child, reader in enumerate(self._readers) if reader.is_alive()]

    def join(self) -> None:
        """Waits until they have all hung up."""
        for reader in self._readers:
            reader.join()

    def _tell(self, message: Message) -> None:
        for pipes in self._pipes:
            pipes.send(message)

    def _read(self, child: int) -> None:
        try:
            self._pipes[child].relay(lambda message: self._inbox.put((child, message)))
        finally:
            self._inbox.put((child, ("closed", None)))


class Parent:
    """The child's end."""

    def __init__(self, pipes: Pipes) -> None:
        self._pipes, self._token = pipes, CancelToken()
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()

    def serve(self, run: Callable[[Job], Any] = lambda job: job.run()) -> NoReturn:
        """Runs one job after another. The process ends the moment that its parent does."""
        signal.signal(signal.SIGTERM, lambda *_: self._token.cancel())
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            job = self._jobs.get()
            progress = Progress(job.context.progress.address, self._relay, self._token)
            try:
                result = run(replace(job, context=replace(job.context, progress=progress)))
                self._pipes.send(("returned", result))
            except (SoupError, Cancelled, OSError) as error:
                self._pipes.send(("raised", error))
            except Exception as error:
                traceback.print_exc()
                unexpected = SoupError(f"{type(error).__name__}: {error}", "the traceback is above")
                self._pipes.send(("raised", unexpected))

    def _relay(self, event: Event) -> None:
        self._pipes.send(("event", event))

    def _listen(self) -> None:
        try:
            self._pipes.relay(self._hear)
        except Exception:
            traceback.print_exc()
        os._exit(1)

    def _hear(self, message: Message) -> None:
        match message:
            case "job", job:
                self._jobs.put(job)
            case "stop", _:
                self._token.cancel()


def exit_error(who: str, status: int) -> SoupError:
    if status == -getattr(signal, "SIGKILL", 9):
        return SoupError(
            f"{who} was killed, most likely for running out of memory",
            "lower `execution.packTokens` or `train.maxLength`, then apply again to resume",
        )
    return SoupError(f"{who} died with status {status}", "apply again to resume")
