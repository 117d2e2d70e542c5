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


class Reply(Data):
    """The parts of one answer. The store keeps a teacher's in this form."""

    text: str
    reasoning: str = ""
    is_cut_off: bool = False
    calls: tuple[Call, ...] = ()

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
            self.text,
            self.reasoning,
            Calls(calls) if self.is_usable or not self.calls else None,
            stopped=not self.is_cut_off,
            unfinished=self.is_cut_off and bool(self.reasoning) and not self.text,
        )


class Responder(ABC):
    """A model that answers conversations greedily, wherever it runs."""

    @abstractmethod
    def replies(self, prompts: Sequence[Record], max_tokens: int) -> Iterator[dict[int, Reply]]:
        """Yield replies by their prompts' positions, as soon as some are ready."""

    def answers(self, rows: Sequence[Row], max_tokens: int, to_think: int = 0) -> list[Answer]:
        """Return an answer in the place of each row's last one, in the order of the rows.

        An answer that reasons first may take `to_think` more tokens.
        """
        prompts = [r | {"messages": r["messages"][: last_answer(r)]} for _, r in rows]
        replies = dict[int, Reply]()
        for ready in self.replies(prompts, max_tokens + to_think):
            replies |= ready
        return [replies[at].as_answer() for at in range(len(rows))]
