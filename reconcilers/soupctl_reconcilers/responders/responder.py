"""What every responder takes and gives."""

import json
from collections.abc import Iterator, Sequence
from typing import Protocol

from soupctl_reconcilers.outputs import Data
from soupctl_reconcilers.records.record import Record


class Reply(Data):
    """The parts of one answer. The store keeps a teacher's in this form."""

    text: str
    reasoning: str = ""
    is_cut_off: bool = False
    calls: tuple[tuple[str, str], ...] = ()
    """Each tool's name, and its arguments as JSON."""

    @property
    def is_usable(self) -> bool:
        """It says or calls something, and its arguments can be read."""
        try:
            arguments = [json.loads(text) for _, text in self.calls]
        except (ValueError, RecursionError):
            return False
        return bool(self.text or arguments) and all(isinstance(each, dict) for each in arguments)


class Responder(Protocol):
    def replies(self, prompts: Sequence[Record], max_tokens: int) -> Iterator[dict[int, Reply]]:
        """Yield greedy replies by their prompts' positions, as soon as some are ready."""
