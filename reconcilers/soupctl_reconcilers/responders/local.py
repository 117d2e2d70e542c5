"""A base, with or without an adapter, that answers in this process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.grading.calls import Calls
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.responders.responder import Reply

_BATCH = 32


@dataclass(frozen=True)
class Local:
    base: Base
    adapter: Path | None

    def replies(self, prompts: Sequence[Record], max_tokens: int) -> Iterator[dict[int, Reply]]:
        from soupctl_reconcilers.llm.inference.scoring import Scorer

        with Scorer(self.base, self.adapter) as scorer:
            for start in range(0, len(prompts), _BATCH):
                batch = prompts[start : start + _BATCH]
                rows = list(enumerate(map(_with_a_blank_answer, batch), start + 1))
                answers = scorer.generate(rows, max_tokens, Progress())
                yield dict(enumerate(map(_reply, answers, batch), start))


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
        calls=tuple(calls.elements()) if calls else (),
    )
