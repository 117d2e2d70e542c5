"""Data checks, made as the rows stream past. They name rows by number and never quote them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from unicodedata import normalize

from soupctl_crds.dataset import Checks, Sensitive
from soupctl_crds.diagnostics import count
from soupctl_reconcilers.grading.refusals import is_refusal
from soupctl_reconcilers.records import flaws, sensitive
from soupctl_reconcilers.records.fingerprints import Fingerprints
from soupctl_reconcilers.records.flaws import Flaw
from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.records.remarks import RowNumbers
from soupctl_reconcilers.records.snapshot import Batch

_SENSITIVE: dict[Sensitive, str] = {
    "email": "an e-mail address",
    "phone": "a phone number",
    "cardNumber": "a card number",
    "apiKey": "an API key",
}


class Checker:
    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._shortest = checks.min_characters or 0
        self._longest = checks.max_characters or float("inf")
        self._fingerprints = Fingerprints()
        self._faults: defaultdict[str, RowNumbers] = defaultdict(RowNumbers)
        self._lengths: Counter[int] = Counter()

    def add(self, batch: Batch, *, is_logged: bool = False) -> None:
        first = self._lengths.total() + 1
        self._measure(batch.records, first)
        self._read_answers(batch.records, first)
        if self._checks.max_duplicates is not None:
            self._fingerprints.add(batch.bare_lines, first)
        self._scan(batch, first, {*self._by_default(is_logged), *(self._checks.forbid or ())})

    def _by_default(self, is_logged: bool) -> tuple[Sensitive, ...]:
        """A list that forbids more is not meant to let keys through."""
        if (listed := self._checks.forbid) is not None:
            return ("apiKey",) if listed else ()
        return sensitive.EVERY_KIND if is_logged else sensitive.SECRETS

    def histogram(self) -> list[dict[str, int]]:
        """Rows by their length in characters, in bins that double."""
        bins = range(min(self._lengths), max(self._lengths) + 1)
        return [{"from": 2**b // 2, "to": 2**b - 1, "rows": self._lengths[b]} for b in bins]

    def failures(self) -> list[str]:
        checks, rows, repeats = self._checks, self._lengths.total(), RowNumbers()
        for number in self._fingerprints.repeats():
            repeats.add(number)
        faults = self._faults
        limits = [
            ("minCharacters", 0, faults["short"], f"under {self._shortest:,} characters"),
            ("maxCharacters", 0, faults["long"], f"over {self._longest:,} characters"),
            ("maxEmptyAnswers", checks.max_empty_answers, faults["empty"], "with an empty answer"),
            ("maxDuplicates", checks.max_duplicates, repeats, "repeating an earlier one"),
            ("maxRefusals", checks.max_refusals, faults["refusal"], "with a refusal for an answer"),
            *(
                ("forbid", 0, faults[kind], f"with {_SENSITIVE[kind]}")
                for kind in checks.forbid or ()
            ),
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

    def flaws(self) -> Iterator[Flaw]:
        """Yield what no check asks about, and nobody would mean to train on."""
        known = {
            "truncated": Flaw("with text that a logger truncated", "drop", "cutOff"),
            "garbled": Flaw("with garbled text", "drop", "garbled", "name the file's `encoding`"),
        }
        if self._checks.max_empty_answers is None:
            known["empty"] = Flaw("with an empty answer", "drop", "blank")
        for kind in _SENSITIVE.keys() - set(self._checks.forbid or ()):
            otherwise = "allow it with `checks: {forbid: []}`"
            known[kind] = Flaw(f"with {_SENSITIVE[kind]}", "redact", kind, otherwise)
        for fault, flaw in sorted(known.items()):
            if self._faults[fault].total:
                yield replace(flaw, rows=self._faults[fault].describe(flaw.rows))

    def notices(self) -> list[str]:
        equal = self._faults["equal"]
        return [equal.describe("whose `chosen` and `rejected` are equal")] if equal.total else []

    def _measure(self, records: list[Record], first: int) -> None:
        lengths = list(map(_length, records))
        self._lengths.update(map(int.bit_length, lengths))
        if min(lengths) < self._shortest or max(lengths) > self._longest:
            for number, length in enumerate(lengths, first):
                if not self._shortest <= length <= self._longest:
                    self._faults["short" if length < self._shortest else "long"].add(number)

    def _read_answers(self, records: list[Record], first: int) -> None:
        seeks_refusals = self._checks.max_refusals is not None
        for number, record in enumerate(records, first):
            if "chosen" in record and _are_equal(record["chosen"], record["rejected"]):
                self._faults["equal"].add(number)
            for turn in flaws.answers(record):
                if flaws.says_nothing(turn):
                    self._faults["empty"].add(number)
                elif seeks_refusals and is_refusal(turn["content"]):
                    self._faults["refusal"].add(number)

    def _scan(self, batch: Batch, first: int, forbidden: set[Sensitive]) -> None:
        """A glance at all the rows together spares nearly every batch a look at each."""
        whole = b"".join(batch.lines)
        kinds = [kind for kind in forbidden if sensitive.may_hold(kind, whole)]
        is_truncated, is_garbled = flaws.is_truncated(whole), flaws.may_be_garbled(whole)
        for number, line in enumerate(
            batch.lines if kinds or is_truncated or is_garbled else (), first
        ):
            record = batch.records[number - first]
            if is_truncated and flaws.is_truncated(line):
                self._faults["truncated"].add(number)
            if is_garbled and flaws.is_garbled(record, line):
                self._faults["garbled"].add(number)
            for kind in kinds:
                if sensitive.may_hold(kind, line) and sensitive.holds(kind, _all_text(record)):
                    self._faults[kind].add(number)


def _are_equal(chosen: list[Message], rejected: list[Message]) -> bool:
    """But for Unicode form and the white space around them, which many templates trim."""
    one, other = (
        [turn | {"content": normalize("NFC", turn["content"].strip())} for turn in side]
        for side in (chosen, rejected)
    )
    return one == other


def _length(record: Record) -> int:
    if "text" in record:
        return len(record["text"])
    turns, length = record["messages"], 0
    for turn in turns + record["chosen"] + record["rejected"] if "chosen" in record else turns:
        length += len(turn["content"])
        if "reasoning_content" in turn:
            length += len(turn["reasoning_content"])
    return length


def _all_text(record: Record) -> str:
    return "\n".join(_strings(record))


def _strings(record: Record) -> Iterator[str]:
    values: list[object] = [record]
    while values:
        value = values.pop()
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        else:
            yield str(value)
