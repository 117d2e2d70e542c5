"""What a model, with or without an adapter, answers and how likely it finds the right answers."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from transformers import PreTrainedModel

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.execution import Execution, Offload
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.grading.constraints import Constraint
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.llm import machine
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet, within_resources
from soupctl_reconcilers.llm.data.collator import Layout, collate, token_losses
from soupctl_reconcilers.llm.data.encoder import Prompt, encode_rows, encoder_for, name_rows
from soupctl_reconcilers.llm.data.sequence import Ids
from soupctl_reconcilers.llm.inference.decoding import Decoder, greedy
from soupctl_reconcilers.llm.inference.parsing import parser_for
from soupctl_reconcilers.llm.media.embedding import adapts_towers
from soupctl_reconcilers.llm.memory.dimensions import read_dimensions
from soupctl_reconcilers.llm.memory.footprint import Device, Scoring
from soupctl_reconcilers.llm.model import lora
from soupctl_reconcilers.llm.model.fallback import why_padded
from soupctl_reconcilers.llm.model.loading import context_length, is_saved_quantized, load_model
from soupctl_reconcilers.records.record import Message, Record, Row

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.inference.guide import Guide

_MARGIN = 8

_scoring = within_resources(
    "scoring", "close other programs, or lower the adapter's `execution.memoryGb`"
)


class Scorer:
    """Holds its model from the start of a `with` block to the end."""

    model: PreTrainedModel

    def __init__(
        self,
        base: Base,
        adapter: Path | None,
        precision: machine.Precision | None = None,
        execution: Execution | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        """Of `execution` it heeds `offload` and `memoryGb`."""
        self._base, self._adapter, self._execution = base, adapter, execution or Execution()
        self._constraint, self.device = constraint, machine.device()
        self.precision = precision or machine.precision("auto")

    @quiet()
    @_scoring
    def __enter__(self) -> Self:
        self._encoder = encoder_for(self._base)
        self._context = context_length(self._base)
        offload, has_room_to_merge = self._placement()
        self.model = load_model(self._base, self.precision, offload=offload)
        if self._adapter:
            adapted = lora.load_checked(self.model, self._adapter)
            # In fewer bits a merge would round much of the update away.
            if self.precision == "fp32" and has_room_to_merge and not adapts_towers(adapted):
                lora.merge(adapted)
        return self

    def __exit__(self, *_: object) -> None:
        del self.model

    @quiet()
    @_scoring
    @torch.inference_mode()
    def generate(
        self, rows: Sequence[Row], max_new_tokens: int | None, progress: Progress, to_think: int = 0
    ) -> list[Answer]:
        """Greedy answers in place of each row's last answer, in the order of the rows.

        A row that thinks and is cut off is asked again, with up to `to_think` more tokens.
        """
        prompts = encode_rows(rows, self._encoder.prompt)
        if not prompts:
            return []
        limit = max_new_tokens or max(len(prompt.answer) for _, prompt in prompts) + _MARGIN
        answers = self._answers(rows, prompts, limit, progress)
        if cut := [
            i for i, answer in enumerate(answers) if not answer.stopped and _thought(answer)
        ]:
            room = min(limit + to_think, self._context - max(len(prompts[i][1].ids) for i in cut))
            if room > limit:
                again = self._answers(
                    [rows[i] for i in cut], [prompts[i] for i in cut], room, progress
                )
                for index, answer in zip(cut, again, strict=True):
                    answers[index] = answer
        return answers

    @quiet()
    @_scoring
    @torch.inference_mode()
    def losses(self, rows: Sequence[Row], progress: Progress) -> list[tuple[float, int]]:
        """For each row, the summed loss over the tokens of all its answers, and their count."""
        examples = encode_rows(rows, self._encoder.sequences)
        if not examples:
            return []
        sequences = [sequence for _, example in examples for sequence in example]
        lengths = [(number, max(map(len, example))) for number, example in examples]
        layout = self._layout(lengths, (sequence.ids for sequence in sequences))
        row_of = np.repeat(np.arange(len(rows)), [len(example) for _, example in examples])

        sums, counts = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
        for micro in collate(self.model, sequences, layout, machine.pack_tokens()):
            _stop_if_asked(progress)
            np.add.at(sums, row_of[micro.owners], token_losses(self.model, micro).cpu().numpy())
            np.add.at(counts, row_of[micro.owners], 1)
            progress.advance("score", int(np.count_nonzero(counts)), len(rows))
        return list(zip(sums.tolist(), counts.tolist(), strict=True))

    @quiet()
    @_scoring
    @torch.inference_mode()
    def stream(self, record: Record, limit: int, write: Callable[[str], object]) -> Answer:
        """Writes the answer as it comes. Where it may begin with reasoning, once that is known."""
        [(_, prompt)], stops = encode_rows([(1, record)], self._encoder.prompt), self._encoder.stops
        parser, tokens, written = parser_for(self._base), list[int](), ""

        def flush(text: str) -> None:
            nonlocal written
            if text.startswith(written):
                write(text[len(written) :])
                written = text

        def choose(logits: torch.Tensor) -> torch.Tensor:
            tokens.append(int(chosen := greedy(logits)))
            answer = parser.parse(record, tokens, thinking=prompt.thinking)
            if not answer.unfinished and (
                answer.reasoning or not self._encoder.chat.markers.native
            ):
                flush(
                    answer.text.strip().rstrip("\N{REPLACEMENT CHARACTER}")
                    if "tools" not in record
                    else ""
                )
            return chosen

        limit = max(1, min(limit, self._context - len(prompt.ids)))
        layout = self._layout([(1, len(prompt.ids) + limit)], [prompt.ids])
        guide = self._guide([record], [prompt])
        decoder = Decoder(self.model, layout, limit, stops, choose=choose, guide=guide)
        [whole] = decoder.decode([prompt.ids])
        flush((answer := parser.parse(record, whole, thinking=prompt.thinking)).reply.strip())
        return answer

    @quiet()
    @_scoring
    @torch.inference_mode()
    def first_tokens(self, prompts: Sequence[Record], most: int) -> list[list[tuple[int, str]]]:
        """Return the likeliest tokens to follow each conversation, or each raw text."""
        found = []
        for prompt in prompts:
            if "text" in prompt:
                ids = self._encoder.tokenizer(prompt["text"]).input_ids
            else:
                blank = Message(role="assistant", content="-")
                ids = self._encoder.prompt(Record(messages=[*prompt["messages"], blank])).ids
            batch = torch.as_tensor(ids, dtype=torch.long, device=self.device)[None]
            likeliest = self.model(batch, use_cache=False).logits[0, -1].topk(most).indices.tolist()
            found.append([(token, self._encoder.decode([token])) for token in likeliest])
        return found

    def _guide(self, records: Sequence[Record], prompts: Sequence[Prompt]) -> "Guide | None":
        if self._constraint is None:
            return None
        from soupctl_reconcilers.llm.inference.guide import Guide, require_plain

        require_plain(records, prompts)
        return Guide(self._constraint, self._encoder)

    def _placement(self) -> tuple[Offload, bool]:
        if is_saved_quantized(self._base):
            return "none", False
        if (dims := read_dimensions(self._base.folder)) is None:
            return self._execution.offload, self._execution.offload == "none"
        device = Device(self.device == "cpu", self.precision, machine.free_memory(1))
        scoring = Scoring.of(dims, self._execution, device)
        return scoring.offload, scoring.has_room_to_merge

    def _layout(self, lengths: list[tuple[int, int]], sequences: Iterable[Ids]) -> Layout:
        if over := [number for number, length in lengths if length > self._context]:
            raise SoupError(
                f"{name_rows(over)}: with room for the answer, over the model's context of "
                f"{self._context:,} tokens",
                "shorten them, or allow fewer new tokens",
            )
        longest = max(length for _, length in lengths)
        return "padded" if why_padded(self.model, longest, sequences) else "prefix-tree"

    def _answers(
        self, rows: Sequence[Row], prompts: list[tuple[int, Prompt]], limit: int, progress: Progress
    ) -> list[Answer]:
        lengths = [(number, len(prompt.ids) + limit) for number, prompt in prompts]
        layout = self._layout(lengths, (prompt.ids for _, prompt in prompts))

        def report(finished: int) -> None:
            _stop_if_asked(progress)
            progress.advance("generate", finished, len(rows))

        guide = self._guide([record for _, record in rows], [each for _, each in prompts])
        decoder = Decoder(self.model, layout, limit, self._encoder.stops, report, guide=guide)
        outputs = decoder.decode([prompt.ids for _, prompt in prompts])
        progress.advance("generate", len(rows), len(rows))
        parser = parser_for(self._base)
        return [
            parser.parse(record, outputs[i], thinking=prompts[i][1].thinking)
            for i, (_, record) in enumerate(rows)
        ]


def _thought(answer: Answer) -> bool:
    return answer.unfinished or bool(answer.reasoning)


def _stop_if_asked(progress: Progress) -> None:
    if progress.stop_requested():
        raise Cancelled
