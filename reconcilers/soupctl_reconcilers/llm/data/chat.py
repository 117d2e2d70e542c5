"""Cuts conversations into prompts and answers, and checks that nothing in them is lost."""

import re
from collections.abc import Iterator
from copy import deepcopy

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading.turns import TAG, is_trained
from soupctl_reconcilers.llm.data.markers import learn_markers, shared_start
from soupctl_reconcilers.llm.data.template import (
    ANSWERED,
    ASKED,
    KEY,
    QUESTION,
    THOUGHT,
    VALUE,
    Template,
    Tools,
    UnusableRowError,
    calling,
    offering,
)
from soupctl_reconcilers.records.record import Message, Record

_SUPPLY_A_TEMPLATE = "set `Model.spec.chatTemplate` to a template that does"
_MARK = "soupctl{}mark"


class Chat:
    def __init__(self, template: Template, stops: list[str]) -> None:
        if not stops:
            raise SoupError("the model has no stop token", "name one in `Model.spec.stopTokens`")
        self.template, self._stops = template, stops
        self._stop = re.compile("|".join(map(re.escape, sorted(stops, key=len, reverse=True))))
        self.markers = learn_markers(template, self._stop)
        start, end = (re.escape(each.strip()) for each in (self.markers.open, self.markers.close))
        self._empty_thought = re.compile(rf"(?:{start})?\s*(?:{end})?\s*\Z")
        self._takes_reasoning = THOUGHT in template.probe(ANSWERED | {"reasoning_content": THOUGHT})
        self._checked: set[object] = set()
        self.notices: set[str] = set()
        """What the user should know about how the rows so far were rendered."""

    def turns(self, record: Record) -> list[tuple[str, str]]:
        """Each trained turn as the prompt that a server would build for it, and the answer up to
        and including its stop token."""
        messages, tools = _conversation(record), self.template.carried(record.get("tools"))
        if self._takes_reasoning:
            messages = list(map(self._in_parts, messages))
        ends = [i for i, message in enumerate(messages, 1) if is_trained(message)]
        turns = [self._turn(messages[:end], tools) for end in ends]
        for end in ends:
            self._check_whole(messages[:end], tools)
        return turns

    def _in_parts(self, message: Message) -> Message:
        if message["role"] != "assistant" or "reasoning_content" in message:
            return message
        reasoning, text = self.markers.split_inline(message["content"])
        message = message | {"content": text}
        return message | {"reasoning_content": reasoning} if reasoning else message

    def _turn(self, messages: list[Message], tools: Tools) -> tuple[str, str]:
        *context, turn = messages
        prompt = self.template.prompt(context, tools)
        if is_open := self.markers.leaves_open(prompt):
            turn = self._in_parts(turn)
        whole = self.template.render([*context, turn], tools)
        answer = whole[len(prompt) :]
        if not whole.startswith(prompt) or (is_open and self.markers.close.strip() not in answer):
            prompt, answer = self._realigned(prompt, context, turn, tools)
        answer = self._through_stop(answer, turn, tools)
        for part, name in _parts(turn):
            if _unspaced(part) not in _unspaced(answer):
                raise _not_rendered(name)
        return prompt, answer

    def _realigned(
        self, prompt: str, context: list[Message], turn: Message, tools: Tools
    ) -> tuple[str, str]:
        """For a template that renders a finished turn otherwise than it prompts for one.

        The prompt stands, since that is what a server sends, and the turn is fitted onto it.
        """
        marked: list[Message] = [*context[:-1], context[-1] | {"content": QUESTION}]
        asked = self.template.prompt(marked, tools).rpartition(QUESTION)[2]
        said = self.template.render([*marked, turn], tools).rpartition(QUESTION)[2]
        header = self._empty_thought.sub("", asked, count=1).rstrip()
        if not said.startswith(header):
            raise UnusableRowError(
                "the chat template does not continue its generation prompt with the answer",
                _SUPPLY_A_TEMPLATE,
            )
        rest, reasoning = said[len(header) :], turn.get("reasoning_content", "").strip()
        body = self.markers.split(rest)[1] or rest
        if self.markers.leaves_open(prompt):
            return prompt, reasoning + self.markers.close + body.lstrip()
        if said.startswith(asked):
            return prompt, said[len(asked) :]
        if reasoning and (start := rest.find(self.markers.open)) >= 0:
            self._allow_thinking()
            cut = start + len(self.markers.open)
            return prompt.removesuffix(asked[len(header) :]) + rest[:cut], rest[cut:]
        return prompt, body.lstrip()

    def _allow_thinking(self) -> None:
        switches = [name for name in self.template.arguments if re.search("think|reason", name)]
        if switches:
            raise UnusableRowError(
                f"the answer has reasoning, which `templateArgs.{switches[0]}` switches off",
                "remove the reasoning, or switch it on",
            )
        self.notices.add(
            "the chat template's prompt skips reasoning, so rows that have some are trained and "
            "gated with the thought opened; switch thinking on in `templateArgs` and when serving"
        )

    def _through_stop(self, answer: str, turn: Message, tools: Tools) -> str:
        quoted = len(self._stop.findall(str(turn)))
        if stops := list(self._stop.finditer(answer))[quoted:]:
            return answer[: stops[0].end()]
        # Some models stop at the marker of whoever speaks next.
        following = self._what_follows(turn, tools)
        if stop := re.match(rf"\s*(?:{self._stop.pattern})", following):
            return answer + stop[0]
        if "tool_calls" in turn and (stop := self._stop.search(closing := self._after_calls())):
            return answer + closing[: stop.end()]
        last = re.search(rf"({TAG.pattern})\s*\Z", answer) or TAG.search(following)
        raise UnusableRowError(
            f"the chat template does not end answers with `{'` or `'.join(self._stops)}`, "
            "so the model would not learn to stop",
            (f"add `{last[0].strip()}` to `Model.spec.stopTokens`, or " if last else "")
            + _SUPPLY_A_TEMPLATE,
        )

    def _what_follows(self, like: Message, tools: Tools) -> str:
        """The start of the next turn, after a made-up one of the same sort."""
        turn, reply = ANSWERED, ASKED
        if "tool_calls" in like:
            turn = calling({KEY: VALUE})
            reply, tools = Message(role="tool", content=QUESTION), tools and offering(turn)
        alone, followed = (
            re.split(rf"{ANSWERED['content']}|{VALUE}", self.template.render(each, tools))[-1]
            for each in ([ASKED, turn], [ASKED, turn, reply])
        )
        return followed[len(shared_start(alone, followed)) :]

    def _after_calls(self) -> str:
        """What ends several calls. Some templates forget to write it after a single one."""
        one = calling({KEY: VALUE})
        two: Message = one | {"tool_calls": one["tool_calls"] * 2}
        alone, closed = (self.template.probe(each).rpartition(VALUE)[2] for each in (one, two))
        return closed.removeprefix(alone) if closed.startswith(alone) else ""

    def _check_whole(self, messages: list[Message], tools: Tools) -> None:
        """Marks every part, and looks for the marks. A conversation stands for all of its shape."""
        shape = [(m["role"], bool(m["content"]), len(m.get("tool_calls", ()))) for m in messages]
        if (key := (*shape, bool(tools))) in self._checked:
            return
        marks: dict[str, str] = {}

        def mark(what: str) -> str:
            marks[word := _MARK.format(len(marks))] = what
            return word

        def marked(message: Message) -> Message:
            calls = message.get("tool_calls", [])
            if not calls:
                return message | {"content": mark(f"`{message['role']}` turns")}
            names = ["tool calls", *[f"{len(calls)} tool calls in one turn"] * (len(calls) - 1)]
            copy = deepcopy(message)
            for call, name in zip(copy["tool_calls"], names, strict=True):
                if call["function"]["arguments"]:
                    call["function"]["arguments"] = {KEY: mark(name)}
                else:
                    call["function"]["name"] = mark(name)
            return copy

        *context, _ = turns = list(map(marked, messages))
        seen = "".join(self._turn(turns, tools))
        if lost := next((what for word, what in marks.items() if word not in seen), None):
            raise _not_rendered(lost)
        if tools and self.template.prompt(context, tools) == self.template.prompt(context):
            self._check_tools_are_its_habit()
        self._checked.add(key)

    def _check_tools_are_its_habit(self) -> None:
        """A template that writes calls and has no `tools` expects them in the system prompt."""
        if self.template.reads("tools") or VALUE not in self.template.probe(calling({KEY: VALUE})):
            raise _not_rendered("`tools`")
        self.notices.add(
            "the chat template writes tool calls but has no place for `tools`, here or in a "
            "server: describe them in the system prompt"
        )


def _parts(turn: Message) -> Iterator[tuple[str, str]]:
    for call in turn.get("tool_calls", ())[:1]:  # `_check_whole` looks for the others.
        yield call["function"]["name"], "tool calls"
    yield turn.get("reasoning_content", ""), "reasoning"
    yield turn["content"], "text beside a tool call" if "tool_calls" in turn else "the whole answer"


def _not_rendered(what: str) -> UnusableRowError:
    other = "remove it, switch thinking on in `templateArgs`, or " if what == "reasoning" else ""
    return UnusableRowError(f"the chat template does not render {what}", other + _SUPPLY_A_TEMPLATE)


def _conversation(record: Record) -> list[Message]:
    use_conversations = "use conversations, or prompts with completions"
    if "chosen" in record or "rejected" in record:
        raise UnusableRowError("a preference pair has no one answer to learn", use_conversations)
    if "label" in record:
        raise UnusableRowError(
            "an answer labelled good or bad is not an answer to learn",
            "keep the good answers, without the label; or use `kto`, and `preferenceAccuracy`",
        )
    if "messages" not in record:
        raise UnusableRowError("raw text has no prompt and answer", use_conversations)
    messages = record["messages"]
    if not any(message["role"] == "assistant" for message in messages):
        raise UnusableRowError("there is no assistant turn", "add the answer, or remove the row")
    if not any(map(is_trained, messages)):
        raise UnusableRowError("every assistant turn is masked", "unmask one, or remove the row")
    if is_trained(messages[0]):
        raise UnusableRowError(
            "the first answer has no prompt", "begin with a system or a user turn"
        )
    return messages


def _unspaced(text: str) -> str:
    return "".join(text.split())
