"""From a model's output to the parts of its answer."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

from transformers.utils.chat_parsing import parse_response

from soupctl_reconcilers.grading import calls
from soupctl_reconcilers.grading.calls import Calls, Json
from soupctl_reconcilers.grading.turns import TAG, Answer
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.llm.data.encoder import Encoder, encoder_for
from soupctl_reconcilers.llm.data.template import (
    ASKED,
    KEY,
    NAME,
    VALUE,
    UnusableRowError,
    calling,
    offering,
)
from soupctl_reconcilers.records.record import Record

Reader = Callable[[str, Sequence[Json]], Calls | None]

_NUMBER = 90210
_SAMPLES: tuple[Json, ...] = (
    {KEY: 'it\'s, (a) "b"', "digits": "7", "n": 7, "on": True, "list": ["a", 1], "map": {"k": [2]}},
    {KEY: VALUE, "n": 7},
)
"""Arguments that a reader must give back. Some syntaxes cannot hold the first."""


class ResponseParser:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self.markers = encoder, encoder.chat.markers

    def parse(self, record: Record, ids: Sequence[int], *, thinking: bool) -> Answer:
        """`ids` were generated for the record's last answer, and may end with a stop token."""
        stopped = ids[-1] in self._encoder.stops
        output = self._encoder.decode(list(ids[:-1] if stopped else ids))
        answer = self.markers.parse(output, thinking=thinking, stopped=stopped)
        if not (record.get("tools") or any("tool_calls" in turn for turn in record["messages"])):
            return answer
        found = self._reader(answer.text, record.get("tools", ()))
        if not found and self._sets_out_to_call(answer.text):
            found = None
        if found == Calls():
            return answer
        text = answer.text.partition(self._opener)[0] if self._opener else ""
        return replace(answer, text=text.strip(), calls=found)

    def read_back(self, record: Record) -> Answer:
        """The record's own last answer, as if the model had written it."""
        prompt = self._encoder.prompt(record)
        return self.parse(record, prompt.answer.tolist(), thinking=prompt.thinking)

    @cached_property
    def _reader(self) -> Reader:
        """The first that reads back what the template writes."""
        for arguments in _SAMPLES:
            turn = calling(arguments)
            written, wanted = self._written(arguments), Calls([calls.comparable(NAME, arguments)])
            for reader in self._readers() if written else ():
                if reader(written, offering(turn)) == wanted:
                    return reader
        return calls.read_calls

    def _readers(self) -> Iterator[Reader]:
        if own := getattr(self._encoder.tokenizer, "response_template", None):
            yield partial(_by_response_template, own)
        yield calls.read_calls
        yield calls.read_python_calls
        yield from (partial(_by_response_template, each) for each in _trls_response_templates())
        texts, numbers = self._written({KEY: VALUE}), self._written({KEY: _NUMBER})
        yield from _learnt_readers(texts, numbers.replace(str(_NUMBER), VALUE))

    @cached_property
    def _opener(self) -> str:
        """What the template's calls begin with."""
        ahead = self._written({KEY: VALUE}).partition(NAME)[0].strip()
        return tag[0] if (tag := TAG.match(ahead)) else ahead

    def _sets_out_to_call(self, text: str) -> bool:
        return TAG.fullmatch(self._opener) is not None and self._opener in text

    def _written(self, arguments: Json) -> str:
        """A made-up call, without reasoning or stop token. Nothing if the template writes none."""
        turn, template = calling(arguments), self._encoder.chat.template
        tools = offering(turn) if template.reads("tools") else []
        try:
            prompt = self._encoder.prompt(Record(messages=[ASKED, turn], tools=tools))
        except UnusableRowError:
            return ""
        output = self._encoder.decode(prompt.answer[:-1].tolist())
        return self.markers.parse(output, thinking=prompt.thinking).text


@lru_cache(maxsize=4)
def parser_for(base: Base) -> ResponseParser:
    """It learns from made-up tools, which are in no catalogue."""
    return ResponseParser(encoder_for(replace(base, tools=None)))


def _trls_response_templates() -> list[Json]:
    """trl offers each for exact copies of some chat templates. It may fit an edited one as well."""
    from trl import chat_template_utils

    offered = vars(chat_template_utils).values()
    return [each for each in offered if isinstance(each, dict) and "fields" in each]


def _by_response_template(template: Json, text: str, tools: Sequence[Json]) -> Calls | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        parsed: Any = parse_response(text, template, prefix="", tools=list(tools))
        functions = (call.get("function", call) for call in parsed.get("tool_calls") or ())
        return Calls(calls.comparable(f["name"], f.get("arguments") or {}) for f in functions)
    return None


def _learnt_readers(*written: str) -> Iterator[Reader]:
    """From one call with a text for its argument, and one with a number."""
    ahead, _, behind = written[0].rpartition(NAME)
    if not (ahead.strip() and KEY in behind):
        return
    name = _last_words(ahead) + r"([\w.-]+)"
    between, is_json, _ = behind.partition(json.dumps({KEY: VALUE})[: len(KEY) + 3])
    if is_json:
        yield partial(calls.read_json_calls, re.compile(name + re.escape(between)))
        return
    before, _, after = behind.partition(KEY)
    gaps = {each.rpartition(KEY)[2].partition(VALUE)[0] for each in written}
    if end := re.match(rf"\s*(?:{TAG.pattern}|\S)", after.partition(VALUE)[2]):
        gap = "|".join(map(re.escape, sorted(gaps)))
        argument = rf"{_last_words(before)}([\w. -]+?)(?:{gap})(.*?){re.escape(end[0])}"
        yield partial(calls.read_paired_calls, re.compile(name), re.compile(argument, re.DOTALL))


def _last_words(text: str) -> str:
    """A pattern for the end of the text, from its last tag or line."""
    return re.escape(text[max(text.rfind("<"), text.rfind("["), text.rstrip().rfind("\n") + 1) :])
