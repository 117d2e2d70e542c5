"""Keeps answers to a schema or to a list of choices, with llguidance."""

import json
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from torch import Tensor

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading.constraints import Constraint
from soupctl_reconcilers.grading.turns import last_answer
from soupctl_reconcilers.llm.data.encoder import Encoder, Prompt
from soupctl_reconcilers.records.record import Record


class Guide:
    """It goes by each answer so far, so rows may come and go, and like ones share their work."""

    def __init__(self, constraint: Constraint, encoder: Encoder) -> None:
        if "schema" in constraint:
            grammar = LLMatcher.grammar_from_json_schema(json.dumps(constraint["schema"]))
        else:
            choices = (json.dumps(each, ensure_ascii=False) for each in constraint["choices"])
            grammar = LLMatcher.grammar_from_lark(f"start: {' | '.join(choices)}")
        self._tokenizer = LLTokenizer(
            encoder.tokenizer.backend_tokenizer.to_str(), eos_token=encoder.stops
        )
        self._start, self._stops = LLMatcher(self._tokenizer, grammar, log_level=0), encoder.stops
        self._state = lru_cache(1024)(self._state_after)
        _require_sound(self._start)

    def narrow(self, logits: Tensor, answers: Sequence[Sequence[int]]) -> Tensor:
        """Rule out each token that cannot follow the answer in the same row."""
        allowed = np.zeros(logits.shape, bool)
        for row, answer in zip(allowed, answers, strict=True):
            if any(stop in answer for stop in self._stops):  # A padded row runs on past its end.
                row[:] = True
                continue
            bits = np.unpackbits(self._state(tuple(answer))[1], bitorder="little")[: len(row)]
            row[: len(bits)] = bits
        return logits.masked_fill(~torch.from_numpy(allowed).to(logits.device), -torch.inf)

    def forced_ending(self, answer: Sequence[int], room: int) -> list[int]:
        """Return the rest of the answer, stop token and all, if the model has no choice left.

        It might spell that text a byte at a time, so with less `room` it is left to do so.
        """
        matcher = self._state(tuple(answer))[0].deep_copy()
        text = matcher.compute_ff_bytes()
        tokens = self._tokenizer.tokenize_bytes(text)
        ends = matcher.consume_tokens(tokens) and matcher.is_stopped()
        return [*tokens, self._stops[0]] if ends and len(text) < room else []

    def _state_after(self, answer: tuple[int, ...]) -> tuple[LLMatcher, np.ndarray]:
        matcher = (self._state(answer[:-1])[0] if answer else self._start).deep_copy()
        matcher.consume_tokens(list(answer[-1:]))
        mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        _require_sound(matcher)
        return matcher, mask


def require_plain(records: Sequence[Record], prompts: Sequence[Prompt]) -> None:
    """A constraint holds from the first token on, which leaves no room for a thought or a call."""
    last = (record["messages"][last_answer(record)] for record in records)
    if any(each.thinking for each in prompts) or any(
        {"tool_calls", "reasoning_content"} & turn.keys() for turn in last
    ):
        message = "these answers begin with reasoning or call tools, which `output` would rule out"
        raise SoupError(message, "remove the adapter's `output`")


def _require_sound(matcher: LLMatcher) -> None:
    if matcher.is_error():
        reason = matcher.get_error().strip().partition("\n")[0][:200]
        raise SoupError(f"no answer can be held to the adapter's `output`: {reason}", "simplify it")
