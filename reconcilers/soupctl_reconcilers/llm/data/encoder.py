"""Turns records into token ids, and marks those of the answers."""

import hashlib
import json
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import TypeVar

import numpy as np

from soupctl_crds.diagnostics import Diagnostic, FieldPath, SoupError, some
from soupctl_reconcilers.grading.turns import is_trained
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.boundary import quiet
from soupctl_reconcilers.llm.data.chat import Chat
from soupctl_reconcilers.llm.data.sequence import Ids, Sequences, Tokens, shared_length
from soupctl_reconcilers.llm.data.template import ANSWERED, ASKED, Template, UnusableRowError
from soupctl_reconcilers.llm.media.items import with_placeholders
from soupctl_reconcilers.llm.media.processing import Processor
from soupctl_reconcilers.llm.model.loading import context_length, declared_stops, load_tokenizer
from soupctl_reconcilers.records.record import Medium, Message, Record, Row

T = TypeVar("T")

_SCORED_CHUNK = 1024
_REMEMBERED_BYTES = 256_000_000
_BYTES_AROUND_A_SEQUENCE = 500


@dataclass(frozen=True)
class Prompt:
    """The prompt of a record's last trained turn."""

    ids: Ids
    answer: Ids
    """The record's own, with its stop token."""
    thinking: bool
    """It ends inside a thought, which the answer must close."""


class _Recent:
    """The latest examples, so that a row is tokenised once for preflight, training and scoring."""

    def __init__(self) -> None:
        self._examples: OrderedDict[bytes, Sequences] = OrderedDict()
        self._bytes = 0

    def get(self, key: bytes, make: Callable[[], Sequences]) -> Sequences:
        if key in self._examples:
            self._examples.move_to_end(key)
            return self._examples[key]
        self._examples[key] = example = make()
        self._bytes += self._size(example)
        while self._bytes > _REMEMBERED_BYTES:
            self._bytes -= self._size(self._examples.popitem(last=False)[1])
        return example

    @staticmethod
    def _size(example: Sequences) -> int:
        return sum(s.ids.nbytes + s.trained.nbytes + _BYTES_AROUND_A_SEQUENCE for s in example)


class Encoder:
    def __init__(self, base: Base) -> None:
        self.tokenizer = load_tokenizer(base)
        declared = {*declared_stops(base), self.tokenizer.eos_token_id} - {None}
        declared |= set(map(self._id_of_stop, base.stop_tokens))
        self.stops = sorted(stop for stop in declared if self.decode([stop]))
        self.base = base
        self._recent = _Recent()

    def sequences(self, record: Record) -> Sequences:
        """All that there is to predict in a conversation or in raw text."""
        if "text" in record:
            return self.chunks(record["text"], self._chunk_length)
        return self.answers(record)

    def answers(self, record: Record) -> Sequences:
        """A conversation in which the assistant's turns are trained, unless they are masked."""
        key = hashlib.sha256(json.dumps(record).encode()).digest()
        return self._recent.get(key, lambda: self._sequences(record))

    def reply(self, record: Record, turns: list[Message]) -> Sequences:
        """The record's `messages` as a prompt, and then these turns, which alone are trained."""
        prompt: list[Message] = [turn | {"masked": True} for turn in record["messages"]]
        return self.answers(Record(messages=prompt + turns, tools=record.get("tools", [])))

    def chunks(self, text: str, length: int) -> Sequences:
        """A document and its end token. Pieces overlap by one token, so that each is predicted."""
        ids = self.tokenizer.encode(text)
        if (end := self.tokenizer.eos_token_id) is not None and ids[-1:] != [end]:
            ids.append(end)
        if len(ids) < 2:
            raise UnusableRowError("the text has nothing to predict", "remove the row")
        whole = np.array(ids, np.int32)
        pieces = (whole[start : start + length] for start in range(0, len(ids) - 1, length - 1))
        return tuple(Tokens(piece, np.arange(len(piece)) > 0) for piece in pieces)

    def prompt(self, record: Record) -> Prompt:
        text, answer = self.chat.turns(record)[-1]
        media = _media_before(record)[-1]
        return Prompt(*self._encode(text, answer, media), self.chat.markers.leaves_open(text))

    def decode(self, ids: list[int]) -> str:
        text: str = self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return text

    @cached_property
    def chat(self) -> Chat:
        """Raw text needs no template, so a model may lack one until now."""
        stop_texts = [self.decode([stop]) for stop in self.stops]
        return Chat(Template(self.tokenizer, self.base), stop_texts)

    @cached_property
    def splits_a_token(self) -> bool:
        """Whether one token would span the end of a prompt and the start of a plain answer."""
        with suppress(UnusableRowError):
            [(prompt, answer)] = self.chat.turns(Record(messages=[ASKED, ANSWERED]))
            return self._ids(prompt + answer)[: len(ids := self._ids(prompt))] != ids
        return False

    @cached_property
    def _chunk_length(self) -> int:
        return min(_SCORED_CHUNK, context_length(self.base))

    @cached_property
    def processor(self) -> Processor:
        return Processor(lambda: self.base, self.chat.template.prompt)

    def _sequences(self, record: Record) -> Sequences:
        sequences: list[Tokens] = []
        for turn, media in zip(self.chat.turns(record), _media_before(record), strict=True):
            prompt, answer = self._encode(*turn, media)
            tokens = Tokens.of(prompt, answer)
            if sequences and shared_length(sequences[-1].ids, prompt) == len(sequences[-1]):
                earlier = sequences.pop()
                tokens.trained[: len(earlier)] = earlier.trained
            sequences.append(tokens)
        return tuple(sequences)

    def _encode(self, prompt: str, answer: str, media: list[Medium]) -> tuple[Ids, Ids]:
        """The prompt as a server encodes it, and the tokens that follow those."""
        alone, whole = self._ids(prompt), self._ids(prompt + answer)
        if not alone:
            raise UnusableRowError("the prompt is empty", "write one, or remove the row")
        if whole[:2] == [self.tokenizer.bos_token_id] * 2:
            raise UnusableRowError(
                f"the text begins with `{self.tokenizer.bos_token}` twice",
                "remove one, from the rows or with `Model.spec.chatTemplate`",
            )
        if whole[-1] not in self.stops:
            raise UnusableRowError(
                "the stop token merges with the text before it, so it would not be learnt",
                "make it a special token in the model's tokenizer",
            )
        rest = (
            whole[len(alone) :]
            if whole[: len(alone)] == alone
            else self._apart(alone, answer, whole)
        )
        if not media and self.processor.placeholders and self.processor.placeholders & {*alone}:
            raise UnusableRowError(
                "the prompt has the model's placeholder for a medium, and no medium",
                "give the row its image or clip, or take that token out of its text",
            )
        asked = self.processor.ids(prompt, media) if media else np.array(alone, np.int32)
        return asked, np.array(rest, np.int32)

    def _apart(self, prompt: list[int], answer: str, whole: list[int]) -> list[int]:
        """The answer's own tokens, where its first would merge with the prompt's last.

        Some tokenizers put a space before a text, so it is also tried after others.
        """
        for anchor in ("", "\n", self.decode(whole[-1:]), "0"):
            ids = self._ids(anchor + answer)[len(self._ids(anchor)) :]
            if self.decode(prompt + ids) == self.decode(whole):
                return ids
        raise UnusableRowError(
            "the answer cannot follow the tokens of its prompt, so a gate would ask otherwise",
            "set `Model.spec.chatTemplate` to one whose prompt ends in a special token",
        )

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text, add_special_tokens=False)
        return ids

    def _id_of_stop(self, text: str) -> int:
        if (known := self.tokenizer.get_vocab().get(text)) is not None:
            return int(known)
        if len(ids := self._ids(text)) != 1 or self.decode(ids) != text:
            raise SoupError(
                f"`{text}` is not one token of this model",
                "spell it in `Model.spec.stopTokens` as its tokenizer does",
            )
        return ids[0]


_encoders = lru_cache(maxsize=4)(Encoder)


def encoder_for(base: Base) -> Encoder:
    encoder = _encoders(base)
    encoder.base = base  # An equal one, whose media may be in another store.
    return encoder


def _media_before(record: Record) -> list[list[Medium]]:
    """Return those of the prompt, for each trained turn."""
    found, so_far = [], list[Medium]()
    for turn in record["messages"]:
        so_far = so_far + turn["media"] if "media" in turn else so_far
        found += [so_far] * is_trained(turn)
    return found


def encode_rows(
    rows: Iterable[Row], encode: Callable[[Record], T], field: FieldPath = ()
) -> list[tuple[int, T]]:
    """Every row encoded, or else every problem reported once, with the rows that have it."""
    encoded = []
    problems: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, record in rows:
        try:
            encoded.append((number, encode(record)))
        except UnusableRowError as error:
            problems[error.problem, error.remedy].append(number)
    if problems:
        raise SoupError.of(
            Diagnostic(f"{name_rows(numbers)}: {problem}", remedy, field=field)
            for (problem, remedy), numbers in problems.items()
        )
    return encoded


def name_rows(numbers: list[int]) -> str:
    return f"{'row' if len(numbers) == 1 else 'rows'} {some(numbers)}"


@quiet()
def token_spans(
    base: Base, record: Record, encode: Callable[[Record], Sequences] | None = None
) -> list[tuple[str, bool]]:
    """The pieces of a rendered row, True where trained. A blank line parts several sequences."""
    encoder = encoder_for(base)
    try:
        example = (encode or encoder.sequences)(record)
    except UnusableRowError as error:
        raise SoupError(error.problem, error.remedy) from error
    pieces: list[tuple[str, bool]] = []
    for sequence in example:
        if pieces:
            pieces.append(("\n\n", False))
        start = 0
        for trained, run in groupby(sequence.trained.tolist()):
            end = start + len(list(run))
            pieces.append(
                (encoder.decode(with_placeholders(sequence.ids[start:end]).tolist()), trained)
            )
            start = end
    return pieces
