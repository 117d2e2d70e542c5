"""The one walk of a lineage, whether it is declared in manifests or attested in records."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def walk(
    start: Iterable[T],
    parents: Callable[[T], Iterable[T]],
    key: Callable[[Any], Hashable] = lambda each: each,
) -> Iterator[T]:
    """Yield `start` and all that it descends from, each once and the nearest first.

    Identities depend on this order.
    """
    pending, seen = deque(start), dict[Hashable, T]()
    while pending:
        if key(each := pending.popleft()) not in seen:
            seen[key(each)] = each
            yield each
            pending += parents(each)
