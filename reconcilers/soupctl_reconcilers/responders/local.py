"""A base, with or without an adapter, that answers in this process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl_crds.execution import Execution
from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.grading.calls import Calls
from soupctl_reconcilers.grading.constraints import Constraint
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.responders.memory import Fleeting, Given, Memory
from soupctl_reconcilers.responders.responder import Call, Reply, Responder

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.inference.scoring import Scorer

_FIRST_BATCH, _LARGEST_BATCH = 32, 512
"""Each batch computes a shared prompt once, so they grow as more is safely handed over."""


@dataclass
class Local(Responder):
    """It loads its weights for each call, and remembers, so that two checks share one answer."""

    base: Base
    adapter: Path | None
    progress: Progress = field(default_factory=Progress)
    execution: Execution | None = None
    constraint: Constraint | None = None
    memory: Memory = field(default_factory=Fleeting)
    _first_tokens: dict[str, list[list[tuple[int, str]]]] = field(default_factory=dict)

    @cached_property
    def scorer(self) -> "Scorer":
        from soupctl_reconcilers.llm.inference.scoring import Scorer

        return Scorer(self.base, self.adapter, execution=self.execution, constraint=self.constraint)

    def replies(
        self, prompts: Sequence[Record], max_tokens: int | None
    ) -> Iterator[dict[int, Reply]]:
        assert max_tokens, "only a server has a limit of its own"
        with self.scorer:
            start = 0
            while batch := prompts[start : start + min(max(start, _FIRST_BATCH), _LARGEST_BATCH)]:
                rows = list(enumerate(map(_with_a_blank_answer, batch), start + 1))
                answers = self.scorer.generate(rows, max_tokens, self.progress)
                yield dict(enumerate(map(_reply, answers, batch), start))
                start += len(batch)

    def answers(self, rows: Sequence[Row], max_tokens: int, to_think: int = 0) -> list[Answer]:
        """An answer that ended by itself stands under any higher limit too."""
        said, names = self.memory.said, [f"{digest_of([row])} {to_think}" for row in rows]

        def known(name: str) -> Given | None:
            ended = said.get(name)
            return (
                ended if ended and ended.tokens <= max_tokens else said.get(f"{name} {max_tokens}")
            )

        if new := {name: row for name, row in zip(names, rows, strict=True) if not known(name)}:
            answers = self._generate(list(new.values()), max_tokens, to_think)
            self.memory.add(
                {
                    name if each.stopped and name not in said else f"{name} {max_tokens}": Given.of(
                        each, max_tokens
                    )
                    for name, each in zip(new, answers, strict=True)
                }
            )
        return [given.answer for given in map(known, names) if given]

    def losses(self, rows: Sequence[Row]) -> list[tuple[float, int]]:
        """Return each row's summed loss over the tokens of its answers, and their count."""
        said, names = self.memory.said, [digest_of([row]) for row in rows]
        if new := {name: row for name, row in zip(names, rows, strict=True) if name not in said}:
            found = zip(new, self._losses(list(new.values())), strict=True)
            self.memory.add({name: Given(loss=repr(loss), tokens=n) for name, (loss, n) in found})
        return [(float(str(said[name].loss)), said[name].tokens) for name in names]

    def first_tokens(self, prompts: Sequence[Record], most: int) -> list[list[tuple[int, str]]]:
        """Return the likeliest tokens to follow each prompt, by id and by text."""
        if (key := digest_of(list(enumerate(prompts)))) not in self._first_tokens:
            with self.scorer:
                self._first_tokens[key] = self.scorer.first_tokens(prompts, most)
        return self._first_tokens[key]

    def _generate(self, rows: Sequence[Row], max_tokens: int, to_think: int) -> list[Answer]:
        with self.scorer:
            return self.scorer.generate(rows, max_tokens, self.progress, to_think)

    def _losses(self, rows: Sequence[Row]) -> list[tuple[float, int]]:
        with self.scorer:
            return self.scorer.losses(rows, self.progress)


def digest_of(rows: Sequence[Row]) -> str:
    return digest_bytes(b"".join(encode(record) for _, record in rows))


def _with_a_blank_answer(prompt: Record) -> Record:
    """The decoder writes in the place of a row's last answer."""
    return {**prompt, "messages": [*prompt["messages"], Message(role="assistant", content="-")]}


def _reply(answer: Answer, prompt: Record) -> Reply:
    """A call counts as one only where tools are on offer. One that cannot be read says nothing."""
    calls = answer.calls if "tools" in prompt else Calls()
    text = "" if calls is None else answer.text if calls else answer.reply
    return Reply(
        text=text.strip(),
        reasoning=answer.reasoning,
        is_cut_off=answer.unfinished or not answer.stopped,
        calls=tuple(Call(*call) for call in calls.elements()) if calls else (),
    )
