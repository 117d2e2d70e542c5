"""What a metric is, and what it is given to work with."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.gate import Check
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.grading.turns import Answer, Markers, last_answer
from soupctl_reconcilers.grading.workspace_files import Loads
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.records.media import Blobs, no_blobs
from soupctl_reconcilers.records.prompts import gist
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.responders.responder import Responder
from soupctl_reconcilers.scoring.statistics import Scale

_MARGIN = 8
TO_THINK = 1024
"""The further tokens that an answer gets by default, if it is cut off after some reasoning."""


@dataclass(frozen=True)
class RowScore:
    score: float
    weight: float = 1
    shown: dict[str, Any] = field(default_factory=dict)
    """What the evidence keeps beside the row and its score."""
    parts: dict[str, float] = field(default_factory=dict)
    """Its score in each of the metric's own figures that it counts towards."""
    unfinished: bool = False


@dataclass(frozen=True)
class Task:
    """One check's rows, for one base."""

    check: Check
    rows: Sequence[Row]
    base: Base | None
    """None where answers are only graded again, which needs no model."""
    file: str
    """The text of the workspace file that the check names, as it was hashed."""
    progress: Progress
    markers: Markers = Markers()  # noqa: RUF009
    loads: Loads | None = None
    """Runs the workspace's code, and notes the files that it loads."""
    definition: Path | None = None
    """For a task of the harness: its file."""
    limit: int | None = None
    """The most tokens in an answer, where an earlier scoring has settled that."""
    blobs: Blobs = no_blobs
    """Gives the rows' media."""

    @property
    def model(self) -> Base:
        assert self.base is not None
        return self.base

    @cached_property
    def conversations(self) -> list[Row]:
        """A preference pair counts as its chosen side."""
        return [(number, with_answer(r, r.get("chosen", []))) for number, r in self.rows]

    def expected(self, record: Record) -> str:
        """Return the text of its last answer."""
        return self.markers.text_of(expected(record))

    @property
    def to_think(self) -> int:
        return TO_THINK if self.check.max_new_tokens is None else 0

    def refuse(self, numbers: Iterable[int], problem: str, remedy: str) -> None:
        """Raise if there are any such rows."""
        if found := list(dict.fromkeys(numbers)):
            rows = f"{'row' if len(found) == 1 else 'rows'} {some(found)}"
            raise SoupError(f"`{self.check.metric}` cannot score {rows}: {problem}", remedy)

    def token_limit(self, rows: Sequence[Row], at_least: int) -> int:
        """Raise if the chat template cannot render the rows."""
        if self.limit:
            return self.limit
        from soupctl_reconcilers.llm.data.encoder import encode_rows, encoder_for

        prompts = encode_rows(rows, encoder_for(self.model).prompt)
        longest = max(len(prompt.answer) for _, prompt in prompts)
        return self.check.max_new_tokens or max(at_least, longest + _MARGIN)


@dataclass(frozen=True)
class Scored:
    rows: list[RowScore]
    decoding: dict[str, Any] | None = None
    records: list[Row] | None = None
    """For a metric that brings its own rows."""
    header: dict[str, Any] = field(default_factory=dict)
    """What else the evidence keeps."""


@dataclass(frozen=True)
class Metric:
    admit: Callable[[Task], object]
    """Raises if any row cannot be scored. Loads no weights."""
    score: Callable[[Task, Local], Scored]
    score_answers: Callable[[Task, Responder], Scored] | None = None
    """The same for any responder, where the metric needs nothing of a model but its answers."""
    questions: Callable[[Task], Iterable[Row]] = lambda task: task.conversations
    """Yields each conversation whose last answer the model is asked for."""
    scale: Scale = Scale.SHARE
    is_macro_f1: bool = False
    """Its score is that of the rows' `label` and `given`, and not the mean of their scores."""
    above_base: bool = False
    """A row's score is what it measures less what the base measures."""
    preflight: Callable[[Task], object] | None = None
    """Tries whatever lies outside soupctl, before anything trains."""
    regrade: Callable[[Task, Sequence[Answer]], list[RowScore]] | None = None
    """Grades stored answers again. Only for a metric that needs nothing but the answers."""
    guess: Callable[[Task, Sequence[Message]], list[RowScore]] | None = None
    """Scores always giving the commonest of these answers, for a metric that expects an answer."""
    gist: Callable[[Message], str] = gist
    """Is equal for answers that are the same to this metric."""
    gives_partial_credit: bool = False
    """So a stock answer scores something, even where no training answer repeats."""
    shuffle: Callable[[Sequence[str], Sequence[str]], list[float]] | None = None
    """From the answers and the expected ones to each row's score with other rows' answers."""
    narrow: Callable[[Check, Iterable[Row]], Iterable[Row]] = lambda _, rows: rows
    """Turns the rows that are on offer into those that it scores."""
    is_paid_for: bool = False
    """Each row is a request to someone else, so nothing is scored that no threshold asks for."""


def commonest(
    task: Task, answers: Sequence[Message], gist: Callable[[Message], str] = gist
) -> Message:
    """Return the commonest answer as it is mostly spelt, preferring one that some row expects."""
    expected = {gist(record["messages"][last_answer(record)]) for _, record in task.conversations}
    counts = Counter(gists := list(map(gist, answers)))
    winner = max(counts, key=lambda each: (each in expected, counts[each]))
    alike = [answer for answer, own in zip(answers, gists, strict=True) if own == winner]
    spellings = Counter(answer["content"] for answer in alike)
    return max(alike, key=lambda answer: spellings[answer["content"]])


def greedy(task: Task, limit: int) -> dict[str, Any]:
    thinking = {"toThink": task.to_think} if task.markers.native else {}
    return {"strategy": "greedy", "maxNewTokens": limit, **thinking}


def with_answer(record: Record, turns: list[Message]) -> Record:
    if not turns:
        return record
    answered = Record(messages=[*record["messages"], *turns])
    if "tools" in record:
        answered["tools"] = record["tools"]
    if "kept" in record:
        answered["kept"] = record["kept"]
    return answered


def expected(record: Record) -> str:
    return record["messages"][last_answer(record)]["content"]
