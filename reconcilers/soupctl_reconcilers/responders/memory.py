"""What a local model gave for each row, so that rows which it has met are not put to it again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

from soupctl_reconcilers.grading.calls import Calls
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.outputs import Data


class Given(Data):
    """An answer under a limit on its tokens, or else a summed loss over so many tokens."""

    tokens: int
    loss: str | None = None
    """As text, since JSON has no place for one that is not finite."""
    text: str = ""
    content: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, str], ...] | None = None
    stopped: bool = True
    unfinished: bool = False

    @classmethod
    def of(cls, answer: Answer, limit: int) -> Self:
        calls = None if answer.calls is None else tuple(answer.calls.elements())
        return cls.model_validate(vars(answer) | {"tokens": limit, "calls": calls})

    @property
    def answer(self) -> Answer:
        calls = None if self.calls is None else Calls(self.calls)
        return Answer(self.text, self.content, self.reasoning, calls, self.stopped, self.unfinished)


class Memory(Protocol):
    @property
    def said(self) -> Mapping[str, Given]: ...

    def add(self, batch: Mapping[str, Given]) -> None: ...


@dataclass
class Fleeting:
    """A memory that ends with the process."""

    said: dict[str, Given] = field(default_factory=dict)

    def add(self, batch: Mapping[str, Given]) -> None:
        self.said |= batch
