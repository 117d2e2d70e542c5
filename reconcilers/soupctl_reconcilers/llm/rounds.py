"""A stretch of a training run, at whose end the run stops with a checkpoint."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Round:
    number: int
    start: Fraction
    """As a share of the run's steps."""
    end: Fraction

    def steps(self, of: int) -> range:
        """Return its steps, counted from 1. A run of very few has at least one in each round."""
        last = max(1, int(of * self.end))
        return range(min(last, int(of * self.start) + 1), last + 1)


WHOLE = Round(1, Fraction(0), Fraction(1))
