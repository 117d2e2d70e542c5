"""How rows are scored. A metric's version changes whenever its numbers would."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.gate import Check
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.progress import Progress
from soupctl_reconcilers.records.record import Message, Record, Row

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.scoring import Scorer


@dataclass(frozen=True)
class RowScore:
    score: float
    weight: float = 1
    shown: dict[str, Any] | None = None
    """What the evidence keeps beside the row and its score."""


@dataclass(frozen=True)
class Metric:
    version: int
    higher_is_better: bool
    admit: Callable[[Base, Sequence[Row]], None]
    """Raises if any row cannot be scored. Loads no weights."""
    score: Callable[["Scorer", Sequence[Row], Check, Progress], list[RowScore]]


def _answer(record: Record) -> Message:
    return [turn for turn in record["messages"] if turn["role"] == "assistant"][-1]


def _admit_questions(base: Base, rows: Sequence[Row]) -> None:
    from soupctl_reconcilers.llm.tokens import encode_rows, encoder_for

    encode_rows(rows, encoder_for(base).question)
    answers = ((number, _answer(record)) for number, record in rows)
    if unusable := [
        n for n, turn in answers if "tool_calls" in turn or not turn["content"].strip()
    ]:
        raise SoupError(
            f"`exactMatch` needs an answer in words, which rows {some(unusable)} do not end with",
            "use `metric: loss`, or a dataset without those rows",
        )


def _exact_match(
    scorer: "Scorer", rows: Sequence[Row], check: Check, progress: Progress
) -> list[RowScore]:
    outputs = scorer.generate(rows, check.max_new_tokens, progress)
    return [
        RowScore(
            float(output.text.strip() == _answer(record)["content"].strip()),
            shown={"output": output.text, "stopped": output.stopped},
        )
        for (_, record), output in zip(rows, outputs, strict=True)
    ]


def _admit_examples(base: Base, rows: Sequence[Row]) -> None:
    from soupctl_reconcilers.llm.tokens import encode_rows, encoder_for

    encode_rows(rows, encoder_for(base).example)


def _loss(
    scorer: "Scorer", rows: Sequence[Row], check: Check, progress: Progress
) -> list[RowScore]:
    return [RowScore(total / tokens, tokens) for total, tokens in scorer.losses(rows, progress)]


METRICS = {
    "exactMatch": Metric(1, higher_is_better=True, admit=_admit_questions, score=_exact_match),
    "loss": Metric(1, higher_is_better=False, admit=_admit_examples, score=_loss),
}
