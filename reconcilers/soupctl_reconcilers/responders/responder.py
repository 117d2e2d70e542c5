"""What every responder takes and gives."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from soupctl_reconcilers.grading.calls import Calls, comparable
from soupctl_reconcilers.grading.turns import Answer, last_answer
from soupctl_reconcilers.outputs import Data
from soupctl_reconcilers.records.record import Record, Row


class Call(NamedTuple):
    name: str
    arguments: str
    """As JSON."""


class Usage(Data):
    """What one request took. An endpoint need not count its tokens."""

    seconds: float
    input_tokens: int | None = None
    output_tokens: int | None = None


class Reply(Data):
    """The parts of one answer. The store keeps a teacher's and a rival's in this form."""

    text: str
    reasoning: str = ""
    is_cut_off: bool = False
    calls: tuple[Call, ...] = ()
    usage: Usage | None = None

    @property
    def is_usable(self) -> bool:
        """Return whether it says or calls something, and its arguments can be read."""
        try:
            arguments = [json.loads(call.arguments) for call in self.calls]
        except (ValueError, RecursionError):
            return False
        return bool(self.text or arguments) and all(isinstance(each, dict) for each in arguments)

    def as_answer(self) -> Answer:
        """Return it as metrics read it. No call is read from a reply that is not usable."""
        calls = (comparable(call.name, json.loads(call.arguments)) for call in self.calls)
        return Answer(
            self.text,
            "\n".join(filter(None, [self.text, *(f"{c.name}({c.arguments})" for c in self.calls)])),
            self.reasoning,
            Calls(calls) if self.is_usable or not self.calls else None,
            stopped=not self.is_cut_off,
            unfinished=self.is_cut_off and not (self.text or self.calls),
        )


def prompt_of(record: Record) -> Record:
    """Return the conversation up to its last answer."""
    return {**record, "messages": record["messages"][: last_answer(record)]}


class Responder(ABC):
    """A model that answers conversations greedily, wherever it runs."""

    @abstractmethod
    def replies(
        self, prompts: Sequence[Record], max_tokens: int | None
    ) -> Iterator[dict[int, Reply]]:
        """Yield replies by their prompts' positions, as soon as some are ready."""

    def answers(self, rows: Sequence[Row], max_tokens: int, to_think: int = 0) -> list[Answer]:
        """Return an answer in the place of each row's last one, in the order of the rows.

        An answer that reasons first may take `to_think` more tokens.
        """
        prompts = [prompt_of(record) for _, record in rows]
        replies = dict[int, Reply]()
        for ready in self.replies(prompts, max_tokens + to_think):
            replies |= ready
        return [replies[at].as_answer() for at in range(len(rows))]
