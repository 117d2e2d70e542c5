"""An assistant's turn in its parts: reasoning, text and tool calls."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from soupctl_reconcilers.grading.calls import Calls

TAG = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\]")


@dataclass(frozen=True)
class Answer:
    text: str
    """What metrics read, unless they say otherwise."""
    content: str
    """What a server hands on, and so what users' own patterns and functions read: all but the
    markers and reasoning that the chat template knows of. Calls are as they were written."""
    reasoning: str = ""
    calls: Calls | None = field(default_factory=Calls)
    """None if it sets out to call a tool, and the call cannot be read."""
    stopped: bool = True
    """The model ended it, and not the limit on tokens."""
    unfinished: bool = False
    """It ended while still thinking."""

    @property
    def reply(self) -> str:
        """The text, with any calls as they were written."""
        return self.text if self.calls == Calls() else self.content


@dataclass(frozen=True)
class Markers:
    """What a chat template writes around the parts, white space included."""

    open: str = "<think>\n"
    close: str = "\n</think>\n\n"
    lead: str = ""
    trail: str = ""
    """These two are around the text."""
    native: bool = False
    """The template knows of reasoning. If not, `<think>` is only a habit of datasets."""

    @property
    def are_plain(self) -> bool:
        return not (self.native or self.lead or self.trail)

    def leaves_open(self, prompt: str) -> bool:
        return self.native and prompt.rstrip().endswith(self.open.strip())

    def split(self, output: str, *, thinking: bool = False) -> tuple[str, str | None]:
        """The reasoning, and what follows it: None if it never ends."""
        start, end, thoughts = self.open.strip(), self.close.strip(), []
        # A log does not show that the prompt opened it. With a `lead`, `close` parts calls too.
        thinking = thinking or (end in output and not self.lead and start not in output)
        while thinking or output.lstrip().startswith(start):
            thought, ended, output = output.lstrip().removeprefix(start).partition(end)
            thoughts.append(thought.strip())
            if not ended:
                return "\n".join(filter(None, thoughts)), None
            thinking, output = False, output.lstrip()
        return "\n".join(filter(None, thoughts)), output

    def parse(self, output: str, *, thinking: bool = False, stopped: bool = True) -> Answer:
        """`thinking` is whether the prompt opened a thought. Tool calls are left in the text."""
        reasoning, rest = self.split(output, thinking=thinking)
        if rest is None or (not stopped and self._is_yet_to_speak(output, rest)):
            content = "" if self.native else output
            return Answer("", content, reasoning, stopped=stopped, unfinished=True)
        text = rest.lstrip().removeprefix(self.lead).lstrip() if self.lead else rest
        text = text.rstrip().removesuffix(self.trail).rstrip() if self.trail else text
        content = output if self.are_plain else text
        if self.native and not reasoning:  # It may have learnt `<think>` from its rows.
            return replace(Markers().parse(text, stopped=stopped), content=content)
        return Answer(text, content, reasoning, stopped=stopped)

    def text_of(self, content: str) -> str:
        """Of a turn in a dataset, which may hold its reasoning inline."""
        return self.split_inline(content)[1]

    def split_inline(self, content: str) -> tuple[str, str]:
        """The reasoning and the text, whether the row has these markers or `<think>`."""
        for markers in (self, Markers()):
            reasoning, text = markers.split(content)
            if text is not None and text != content:
                return reasoning, text
        return "", content

    def _is_yet_to_speak(self, output: str, rest: str) -> bool:
        if self.are_plain and rest == output:
            return False
        return any(marker.strip().startswith(rest.strip()) for marker in (self.open, self.lead))


def is_trained(turn: Mapping[str, Any]) -> bool:
    """Whether it is an answer, and not only context."""
    return turn["role"] == "assistant" and not turn.get("masked")


def last_answer(record: Mapping[str, Any]) -> int:
    """Return where a conversation's last answer is, masked ones aside, or -1 if it has none."""
    turns = enumerate(record["messages"])
    return max((index for index, turn in turns if is_trained(turn)), default=-1)
