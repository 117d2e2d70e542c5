import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM stops a run as Ctrl-C does: a training saves a checkpoint, unless told again."""
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
            handlers.callback(
                signal.signal, number, signal.signal(number, signal.default_int_handler)
            )
        yield
