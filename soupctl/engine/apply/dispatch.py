"""Takes each task of a graph once those that it waits for are over."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter

from soupctl_crds.address import Address
from soupctl_reconcilers.events import CancelToken


def dispatch(
    waits_for: Mapping[Address, Collection[Address]],
    task: Callable[[Address], None],
    token: CancelToken,
    *,
    slow: Collection[Address],
    limit: int,
) -> None:
    """`waits_for` is in an order in which the tasks could run one after another.

    Up to `limit` slow tasks run in other threads, which a KeyboardInterrupt does not reach. The
    token tells them instead, and they get the time to save a checkpoint, until a second one.
    """
    threads = ThreadPoolExecutor(limit)
    try:
        if limit > 1:
            return _side_by_side(waits_for, task, slow, threads)
        for name in waits_for:
            if name in slow:
                _first_done([threads.submit(task, name)])
            else:
                task(name)
    except BaseException:
        token.cancel()
        raise
    finally:
        threads.shutdown(cancel_futures=True)


def _side_by_side(
    waits_for: Mapping[Address, Collection[Address]],
    task: Callable[[Address], None],
    slow: Collection[Address],
    threads: ThreadPoolExecutor,
) -> None:
    position = {name: index for index, name in enumerate(waits_for)}
    graph, running = TopologicalSorter(waits_for), dict[Future[None], Address]()
    graph.prepare()
    while graph.is_active():
        ready = sorted(graph.get_ready(), key=lambda name: (name not in slow, position[name]))
        for name in ready:
            if name in slow:
                running[threads.submit(task, name)] = name
            else:
                task(name)
                graph.done(name)
        if not ready:
            graph.done(running.pop(_first_done(running)))


def _first_done(futures: Collection[Future[None]]) -> Future[None]:
    """It wakes often, since a signal that lands on another thread would not wake it."""
    while not (done := wait(futures, 0.05, FIRST_COMPLETED).done):
        pass
    (first := done.pop()).result()
    return first
