"""Takes each task of a graph once those that it waits for are over."""

import queue
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from graphlib import TopologicalSorter


def dispatch(
    waits_for: Mapping[str, Collection[str]],
    task: Callable[[str], None],
    *,
    slow: Collection[str],
    limit: int,
) -> None:
    """Up to `limit` slow tasks run side by side, and the others in this thread.

    `waits_for` is in an order in which the tasks could run one after another.
    """
    if limit == 1 or not slow:
        for name in waits_for:
            task(name)
        return
    position = {name: index for index, name in enumerate(waits_for)}
    graph, threads = TopologicalSorter(waits_for), ThreadPoolExecutor(limit)
    running: dict[Future[None], str] = {}
    finished: queue.SimpleQueue[Future[None]] = queue.SimpleQueue()
    graph.prepare()
    try:
        while graph.is_active():
            ready = sorted(graph.get_ready(), key=lambda name: (name not in slow, position[name]))
            for name in ready:
                if name in slow:
                    running[future := threads.submit(task, name)] = name
                    future.add_done_callback(finished.put)
                else:
                    task(name)
                    graph.done(name)
            if not ready:
                (future := finished.get()).result()
                graph.done(running.pop(future))
    finally:
        threads.shutdown(cancel_futures=True)
