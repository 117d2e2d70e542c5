"""Finding equal rows among millions, in 12 bytes for each."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Self

_BUCKETS = 256


class Fingerprints:
    """Hashes of lines, in buckets small enough to be compared one at a time as Python sets."""

    def __init__(self, lines: Iterable[bytes] = ()) -> None:
        self._hashes = [array("q") for _ in range(_BUCKETS)]
        self._numbers = [array("I") for _ in range(_BUCKETS)]
        self.add(lines, 1)

    def add(self, lines: Iterable[bytes], first_number: int) -> None:
        hashes, numbers = self._hashes, self._numbers
        for number, value in enumerate(map(hash, lines), first_number):
            bucket = value & (_BUCKETS - 1)
            hashes[bucket].append(value)
            numbers[bucket].append(number)

    def repeats(self) -> Iterator[int]:
        """The numbers of the lines that equal an earlier one, in no order."""
        for hashes, numbers in zip(self._hashes, self._numbers, strict=True):
            if len(set(hashes)) == len(hashes):
                continue
            seen = set()
            for value, number in zip(hashes, numbers, strict=True):
                if value in seen:
                    yield number
                seen.add(value)

    def count_not_in(self, other: Self) -> int:
        pairs = zip(self._hashes, other._hashes, strict=True)
        return sum((Counter(ours) - Counter(theirs)).total() for ours, theirs in pairs)
