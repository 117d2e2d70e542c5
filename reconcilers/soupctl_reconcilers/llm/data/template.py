"""A chat template, and the form in which it wants each part of a turn."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateSyntaxError
from transformers import PreTrainedTokenizerBase
from transformers.utils.chat_template_utils import render_jinja_template

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.records import catalogue
from soupctl_reconcilers.records.media import parts
from soupctl_reconcilers.records.record import Message, ToolCall

QUESTION, TEXT, THOUGHT = "Soupctlquestion", "Soupctltext", "Soupctlthought"
NAME, KEY, VALUE = "soupctlname", "soupctlkey", "soupctlvalue"
"""Words to look for in what a template makes of a made-up conversation."""
ASKED = Message(role="user", content=QUESTION)
ANSWERED = Message(role="assistant", content=TEXT)

Tools = list[dict[str, Any]] | None

_ASKS_THE_DATE = re.compile(r"""strftime_now\(\s*("[^"]*"|'[^']*')\s*\)""")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")


class UnusableRowError(Exception):
    """What is wrong with a row, in words that never quote it, and what to do about it."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.problem, self.remedy = problem, remedy


@dataclass(frozen=True)
class _Dialect:
    content_in_parts: bool = False
    arguments_as_text: bool = False
    null_beside_calls: bool = False
    reasoning_key: str = _REASONING_KEYS[0]

    def spell(self, message: Message) -> dict[str, Any]:
        turn: dict[str, Any] = {
            key: part for key, part in message.items() if key not in ("masked", "media")
        }
        if "reasoning_content" in turn:
            turn[self.reasoning_key] = turn.pop("reasoning_content")
        if "media" in message:  # Some templates look for the type, and others for its key.
            turn["content"] = list(parts(message, lambda m: {"type": m["type"], m["type"]: ""}))
        elif self.content_in_parts:
            turn["content"] = [{"type": "text", "text": message["content"]}]
        if calls := message.get("tool_calls"):
            if self.null_beside_calls and not message["content"]:
                turn["content"] = None
            if self.arguments_as_text:
                turn["tool_calls"] = [_with_arguments_as_text(call) for call in calls]
        return turn


class Template:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, base: Base) -> None:
        if not tokenizer.chat_template and (older := base.folder / "chat_template.json").is_file():
            tokenizer.chat_template = json.loads(older.read_bytes()).get("chat_template")
        if not (base.chat_template or tokenizer.chat_template):
            raise SoupError(
                "the model has no chat template", "supply one with `Model.spec.chatTemplate`"
            )
        self.tokenizer, self.arguments = tokenizer, base.template_args
        self._given, self._learnt = base.chat_template, base.tools
        for name in self.arguments:
            if not self.reads(name):
                raise SoupError(
                    f"the chat template has no variable `{name}`, so it would have no effect",
                    "remove it from `Model.spec.templateArgs`",
                )

    def carried(self, tools: Tools) -> Tools:
        """Return as much of a row's tools as its prompt is to have."""
        if not (tools and self._learnt):
            return tools or None
        if catalogue.digest_of(tools) != self._learnt.catalogue:
            problem = "the tools are not the catalogue that the adapter learns"
            raise UnusableRowError(problem, "give every row the same `tools`, or set `tools: full`")
        return catalogue.abridged(tools, self._learnt.shown) or None

    def source(self, tools: Tools = None) -> str:
        """A model may have a second template for conversations with tools."""
        text: str = self.tokenizer.get_chat_template(self._given, tools)
        return text

    def reads(self, variable: str) -> bool:
        return re.search(rf"\b{variable}\b", self.source() + self.source([])) is not None

    def render(self, messages: Sequence[Message], tools: Tools = None) -> str:
        return self._render(self._dialect, messages, tools, prompt=False)

    def prompt(self, messages: Sequence[Message], tools: Tools = None) -> str:
        """As a server would build it for the next answer."""
        return self._render(self._dialect, messages, tools, prompt=True)

    def probe(self, turn: Message, tools: Tools = None) -> str:
        """What follows a made-up question with this answer; nothing if the template fails."""
        return self._probe(self._dialect, turn, tools)

    @cached_property
    def _dialect(self) -> _Dialect:
        """For each part, the first form that comes through whole, or else the usual one."""
        found = _Dialect()
        if not _has_bare(self._probe(found, ANSWERED), TEXT):
            in_parts = replace(found, content_in_parts=True)
            found = in_parts if TEXT in self._probe(in_parts, ANSWERED) else found
        call = calling({KEY: VALUE})
        forms = (
            replace(found, arguments_as_text=as_text, null_beside_calls=null)
            for null in (False, True)
            for as_text in (False, True)
        )
        found = next(
            (f for f in forms if _has_bare(self._probe(f, call, offering(call)), KEY)), found
        )
        thinking: Message = ANSWERED | {"reasoning_content": THOUGHT}
        forms = (replace(found, reasoning_key=key) for key in _REASONING_KEYS)
        return next((form for form in forms if THOUGHT in self._probe(form, thinking)), found)

    def _probe(self, dialect: _Dialect, turn: Message, tools: Tools = None) -> str:
        try:
            return self._render(dialect, [ASKED, turn], tools, prompt=False).partition(QUESTION)[2]
        except UnusableRowError:
            return ""

    def _render(
        self, dialect: _Dialect, messages: Sequence[Message], tools: Tools, *, prompt: bool
    ) -> str:
        turns = [dialect.spell(message) for message in messages]
        given: dict[str, Any] = {
            "tools": tools,
            "chat_template": _undated(self.source(tools)),
            "add_generation_prompt": prompt,
            **self.arguments,
        }
        try:
            if dialect.null_beside_calls:  # `apply_chat_template` would drop the null.
                variables = self.tokenizer.special_tokens_map | given
                return str(render_jinja_template([turns], **variables)[0][0])
            return str(self.tokenizer.apply_chat_template(turns, tokenize=False, **given))
        except TemplateSyntaxError as error:
            raise SoupError(
                f"the chat template is not valid Jinja, at line {error.lineno}: {error.message}",
                "mend it in `Model.spec.chatTemplate`",
            ) from error
        except Exception as error:  # a template is a program, and can fail in any way
            raise UnusableRowError(
                f"the chat template fails ({_without_contents(error, messages)})",
                "mend the rows, or set `Model.spec.chatTemplate` to a template that takes them",
            ) from error


def calling(arguments: dict[str, Any]) -> Message:
    """A made-up turn with one call. Some templates want an id of nine characters."""
    call = ToolCall(
        type="function", id="soupctlid", function={"name": NAME, "arguments": arguments}
    )
    return Message(role="assistant", content="", tool_calls=[call])


def offering(turn: Message) -> list[dict[str, Any]]:
    """The tool that a made-up turn calls."""
    types = {str: "string", int: "integer", list: "array", dict: "object", bool: "boolean"}
    arguments = turn["tool_calls"][0]["function"]["arguments"]
    typed = {key: {"type": types[type(each)], "description": ""} for key, each in arguments.items()}
    parameters = {"type": "object", "properties": typed, "required": list(typed)}
    function = {"name": NAME, "description": "A tool.", "parameters": parameters}
    return [{"type": "function", "function": function}]


def _with_arguments_as_text(call: ToolCall) -> dict[str, Any]:
    text = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": text}}


def _has_bare(rendered: str, word: str) -> bool:
    """And not as Python prints an object that the template took for text."""
    return word in rendered and f"'{word}'" not in rendered


def _undated(template: str) -> str:
    """A template that prints today's date would train the same rows differently tomorrow."""
    return _ASKS_THE_DATE.sub(lambda call: datetime(2025, 1, 1).strftime(call[1]), template)


def _without_contents(error: Exception, messages: Sequence[Message]) -> str:
    quotes = any(m["content"] in str(error) for m in messages if len(m["content"]) > 3)
    return type(error).__name__ if quotes else str(error)
