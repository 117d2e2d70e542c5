"""Data checks, made as the rows stream past. They name rows by number and never quote them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

from soupctl_crds.dataset import Checks, Sensitive
from soupctl_crds.diagnostics import count
from soupctl_reconcilers.records.fingerprints import Fingerprints
from soupctl_reconcilers.records.patterns import DETECTORS, is_refusal
from soupctl_reconcilers.records.record import Record

_LISTED = 20
_SENSITIVE: dict[Sensitive, str] = {
    "email": "an e-mail address",
    "phone": "a phone number",
    "cardNumber": "a card number",
    "apiKey": "an API key",
}


class _Rows:
    """How many rows have some fault, and the first few of them."""

    def __init__(self) -> None:
        self.total = 0
        self._first: list[int] = []

    def add(self, number: int) -> None:
        self.total += 1
        keep = heapq.heappush if self.total <= _LISTED else heapq.heappushpop
        keep(self._first, -number)

    def describe(self, fault: str) -> str:
        numbers = ", ".join(str(-number) for number in sorted(self._first, reverse=True))
        rest = f" and {self.total - _LISTED:,} more" if self.total > _LISTED else ""
        noun = "row" if self.total == 1 else "rows"
        return f"{count(self.total, 'row')} {fault} ({noun} {numbers}{rest})"


class Inspection:
    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._shortest = checks.min_characters or 0
        self._longest = checks.max_characters or float("inf")
        self._seeks_refusals = checks.max_refusals is not None
        self._detectors = [(kind, DETECTORS[kind]) for kind in checks.forbid]
        self._fingerprints = None if checks.max_duplicates is None else Fingerprints()
        self._faults: defaultdict[str, _Rows] = defaultdict(_Rows)
        self._lengths: Counter[int] = Counter()

    def add(self, number: int, record: Record, line: bytes) -> None:
        length, empty, refuses = len(record.get("text", "")), False, False
        turns = record.get("messages", [])
        for turn in turns + record["chosen"] if "chosen" in record else turns:
            content = turn["content"]
            length += len(content)
            if turn["role"] == "assistant":
                empty |= not content.strip() and "tool_calls" not in turn
                refuses |= self._seeks_refusals and is_refusal(content)
        for turn in record.get("rejected", ()):
            length += len(turn["content"])

        self._lengths[length.bit_length()] += 1
        if not self._shortest <= length <= self._longest:
            self._faults["short" if length < self._shortest else "long"].add(number)
        if (empty or refuses) and record.get("label", True):
            for fault, found in (("empty", empty), ("refusal", refuses)):
                if found:
                    self._faults[fault].add(number)
        if self._fingerprints:
            self._fingerprints.add(number, line)
        if self._detectors:
            text = "\n".join(_strings(record))
            for kind, detects in self._detectors:
                if detects(text):
                    self._faults[kind].add(number)

    def histogram(self) -> list[dict[str, int]]:
        """Rows by their length in characters, in bins that double."""
        bins = range(min(self._lengths), max(self._lengths) + 1)
        return [{"from": 2**b // 2, "to": 2**b - 1, "rows": self._lengths[b]} for b in bins]

    def failures(self) -> list[str]:
        checks, rows, repeats = self._checks, self._lengths.total(), _Rows()
        for number in self._fingerprints.repeats() if self._fingerprints else ():
            repeats.add(number)
        faults = self._faults
        limits = [
            ("minCharacters", 0, faults["short"], f"under {self._shortest:,} characters"),
            ("maxCharacters", 0, faults["long"], f"over {self._longest:,} characters"),
            ("maxEmptyAnswers", checks.max_empty_answers, faults["empty"], "with an empty answer"),
            ("maxDuplicates", checks.max_duplicates, repeats, "repeating an earlier one"),
            ("maxRefusals", checks.max_refusals, faults["refusal"], "with a refusal for an answer"),
            *(("forbid", 0, faults[kind], f"with {_SENSITIVE[kind]}") for kind in checks.forbid),
        ]
        failures = [
            f"check `{name}` failed: {found.describe(fault)}"
            + (f", and at most {allowed:,} allowed" if allowed else "")
            for name, allowed, found, fault in limits
            if allowed is not None and found.total > allowed
        ]
        if checks.min_rows and rows < checks.min_rows:
            needed = f"{count(rows, 'row')}, and at least {checks.min_rows:,} needed"
            return [f"check `minRows` failed: {needed}", *failures]
        return failures

    def notices(self) -> list[str]:
        """An empty answer is so seldom meant that it is mentioned even if no check asks."""
        if self._checks.max_empty_answers is None and self._faults["empty"].total:
            return [self._faults["empty"].describe("with an empty answer")]
        return []


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
    else:
        yield str(value)
