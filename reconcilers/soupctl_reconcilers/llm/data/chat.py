"""Renders conversations with a model's chat template, and checks that nothing in them is lost."""

import re
from datetime import datetime
from typing import Any

from jinja2 import TemplateSyntaxError
from transformers import PreTrainedTokenizerBase

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.records.record import Message, Record

SUPPLY_A_TEMPLATE = "set `Model.spec.chatTemplate` to a template that does"

_ASKS_THE_DATE = re.compile(r"""strftime_now\(\s*("[^"]*"|'[^']*')\s*\)""")
_MARKER = "soupctl0marker"


class UnusableRowError(Exception):
    """What is wrong with a row, in words that never quote it, and what to do about it."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.problem, self.remedy = problem, remedy


class Chat:
    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, template: str | None, stops: list[str]
    ) -> None:
        if not (template or tokenizer.chat_template):
            raise SoupError(
                "the model has no chat template", "supply one with `Model.spec.chatTemplate`"
            )
        if not stops:
            raise SoupError(
                "the model has no stop token", "set `eos_token` in its tokenizer_config.json"
            )
        self._tokenizer, self._template, self._stops = tokenizer, template, stops
        self._stop = re.compile("|".join(map(re.escape, stops)))
        self._roles_seen = {"assistant"}

    def turns(self, record: Record) -> list[tuple[str, str]]:
        """Each assistant turn as the prompt that a server would build for it, and the answer up to
        and including its stop token."""
        messages, tools = _conversation(record), record.get("tools") or None
        answers = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        turns = [self._turn(messages[: i + 1], tools) for i in answers]
        self._check_context(messages[: answers[-1]], tools, turns[-1][0])
        return turns

    def _turn(self, messages: list[Message], tools: Any) -> tuple[str, str]:
        prompt = self._render(messages[:-1], tools, add_generation_prompt=True)
        whole = self._render(messages, tools, add_generation_prompt=False)
        if not whole.startswith(prompt):
            raise UnusableRowError(
                "the chat template does not continue its generation prompt with the answer",
                SUPPLY_A_TEMPLATE,
            )
        answer = self._through_stop(whole.removeprefix(prompt), messages[-1])
        calls = messages[-1].get("tool_calls", ())
        if any(call["function"]["name"] not in answer for call in calls):
            raise UnusableRowError(
                "the chat template does not render tool calls", SUPPLY_A_TEMPLATE
            )
        if _unspaced(messages[-1]["content"]) not in _unspaced(answer):
            raise UnusableRowError(
                "the chat template does not render the whole answer", SUPPLY_A_TEMPLATE
            )
        return prompt, answer

    def _through_stop(self, answer: str, message: Message) -> str:
        quoted = len(self._stop.findall(str(message)))
        stops = list(self._stop.finditer(answer))[quoted:]
        if not stops:
            raise UnusableRowError(
                f"the chat template does not end answers with `{'` or `'.join(self._stops)}`, "
                "so the model would not learn to stop",
                SUPPLY_A_TEMPLATE,
            )
        return answer[: stops[0].end()]

    def _check_context(self, messages: list[Message], tools: Any, prompt: str) -> None:
        if tools and prompt == self._render(messages, None, add_generation_prompt=True):
            raise UnusableRowError("the chat template does not render `tools`", SUPPLY_A_TEMPLATE)
        for i, message in enumerate(messages):
            if (role := message["role"]) not in self._roles_seen:
                marked = [*messages[:i], message | {"content": _MARKER}, *messages[i + 1 :]]
                if _MARKER not in self._render(marked, tools, add_generation_prompt=True):
                    raise UnusableRowError(
                        f"the chat template does not render `{role}` turns", SUPPLY_A_TEMPLATE
                    )
                self._roles_seen.add(role)

    def _render(self, messages: list[Message], tools: Any, *, add_generation_prompt: bool) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages,
                tools=tools,
                chat_template=_undated(self._tokenizer.get_chat_template(self._template, tools)),
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
            )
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
        return text


def _conversation(record: Record) -> list[Message]:
    use_conversations = "use conversations, or prompts with completions"
    if "chosen" in record or "rejected" in record:
        raise UnusableRowError("a preference pair has no one answer to learn", use_conversations)
    if "label" in record:
        raise UnusableRowError(
            "an answer labelled good or bad is not an answer to learn",
            "keep the good answers, without the label",
        )
    if "messages" not in record:
        raise UnusableRowError("raw text has no prompt and answer", use_conversations)
    roles = [message["role"] for message in record["messages"]]
    if "assistant" not in roles:
        raise UnusableRowError("there is no assistant turn", "add the answer, or remove the row")
    if roles[0] == "assistant":
        raise UnusableRowError(
            "the first answer has no prompt", "begin with a system or a user turn"
        )
    return record["messages"]


def _undated(template: str) -> str:
    """A template that prints today's date would train the same rows differently tomorrow."""
    return _ASKS_THE_DATE.sub(lambda call: datetime(2025, 1, 1).strftime(call[1]), template)


def _unspaced(text: str) -> str:
    return "".join(text.split())


def _without_contents(error: Exception, messages: list[Message]) -> str:
    quotes = any(m["content"] in str(error) for m in messages if len(m["content"]) > 3)
    return type(error).__name__ if quotes else str(error)
