"""Answers that are labels: how often each occurs, how it is spelt, and where two disagree."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from soupctl_reconcilers.records.prompts import fold, gist
from soupctl_reconcilers.records.record import Record

MOST_LABELS = 1000
LONGEST_LABEL = 64


def are_labels(distinct: Collection[str], rows: int) -> bool:
    """Return whether these are a few short answers that repeat, however each is spelt."""
    labels = set(map(_without_spelling, distinct))
    few = 2 <= len(labels) <= min(rows / 4, MOST_LABELS)
    return few and max(map(len, distinct)) <= LONGEST_LABEL


class Labels:
    """Counts the last answers, until they prove to be no labels."""

    def __init__(self) -> None:
        self._counts: Counter[str] | None = Counter()

    def add(self, records: list[Record]) -> None:
        if self._counts is None:
            return
        last = (r["messages"][-1] for r in records if "messages" in r and "chosen" not in r)
        self._counts.update(turn["content"] for turn in last if turn["role"] == "assistant")
        if (
            len(self._counts) > MOST_LABELS
            or max(map(len, self._counts), default=0) > LONGEST_LABEL
        ):
            self._counts = None

    @property
    def counts(self) -> dict[str, int]:
        """The commonest first. It is empty if the answers are no labels."""
        counts = self._counts or Counter()
        return dict(counts.most_common()) if are_labels(counts, counts.total()) else {}


def spellings(counts: dict[str, int]) -> dict[str, str]:
    """Return, for each rarer spelling of a label, the commonest one."""
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (label != label.strip(), -counts[label])):
        usual.setdefault(_without_spelling(label), label)
    respelt = {label: usual[_without_spelling(label)] for label in counts if label.strip()}
    return {label: other for label, other in respelt.items() if label != other}


class Conflicts:
    """Finds the rows that ask the same and are answered otherwise, in 16 bytes for each."""

    def __init__(self) -> None:
        self._prompts, self._answers = array("q"), array("q")

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            *asked, answer = [*map(gist, record.get("messages", ()))] or [""]
            self._prompts.append(hash(tuple(asked)))
            self._answers.append(hash(_without_spelling(answer)))

    def rows(self) -> Iterator[int]:
        """Yield their numbers, from 1."""
        repeated = {prompt for prompt, rows in Counter(self._prompts).items() if rows > 1}
        answers = defaultdict[int, set[int]](set)
        for prompt, answer in zip(self._prompts, self._answers, strict=True):
            if prompt in repeated:
                answers[prompt].add(answer)
        return (n for n, prompt in enumerate(self._prompts, 1) if len(answers.get(prompt, ())) > 1)


def _without_spelling(label: str) -> str:
    """`Card arrival.` is `card_arrival`, but `A-` is not `A`, nor `1-2` `12`."""
    return re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])|(?<=\w)\.$", "", fold(label))
