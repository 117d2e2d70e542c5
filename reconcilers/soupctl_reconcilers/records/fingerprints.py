"""Finding equal rows among millions, in 12 bytes for each."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Self

_BUCKETS = 256


class Fingerprints:
    """Hashes of lines, in buckets small enough to be compared one at a time as Python sets."""

    def __init__(self) -> None:
        self._hashes = [array("q") for _ in range(_BUCKETS)]
        self._numbers = [array("I") for _ in range(_BUCKETS)]

    @classmethod
    def of(cls, lines: Iterable[bytes]) -> Self:
        fingerprints = cls()
        for number, line in enumerate(lines, 1):
            fingerprints.add(number, line)
        return fingerprints

    def add(self, number: int, line: bytes) -> None:
        value = hash(line)
        self._hashes[value % _BUCKETS].append(value)
        self._numbers[value % _BUCKETS].append(number)

    def repeats(self) -> Iterator[int]:
        """The numbers of the lines that equal an earlier one, in no order."""
        for hashes, numbers in zip(self._hashes, self._numbers, strict=True):
            seen = set()
            for value, number in zip(hashes, numbers, strict=True):
                if value in seen:
                    yield number
                seen.add(value)

    def count_not_in(self, other: Self) -> int:
        pairs = zip(self._hashes, other._hashes, strict=True)
        return sum((Counter(ours) - Counter(theirs)).total() for ours, theirs in pairs)
