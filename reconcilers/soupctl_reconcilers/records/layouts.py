"""From a row in any layout to a record."""

import re
from typing import Literal

from soupctl_reconcilers.records.columns import Layout
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.messages import Role, read_messages, read_tools
from soupctl_reconcilers.records.prompts import fold
from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.records.values import as_kept, as_list, as_text, is_blank

Shape = Literal["conversation", "preference", "labelled", "text"]

_TURNS_IN_A_CELL = re.compile(r'\[\s*\{\s*"(role|content|from)"\s*:')
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")
_LABELS = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "good", "desirable"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "bad", "undesirable"), False),
}


def shape_of(record: Record) -> Shape:
    if "text" in record:
        return "text"
    if "chosen" in record:
        return "preference"
    return "labelled" if "label" in record else "conversation"


def to_record(cells: Cells, layout: Layout) -> Record:
    """The order in which keys are added here is part of every dataset's digest."""
    if layout.text is not None:
        record = Record(text=as_text(cells[layout.text], layout.text))
        if is_blank(record["text"]):
            raise ReadError(f"`{layout.text}` is empty", "fill it in, or remove the row")
    elif layout.chosen is not None and layout.rejected is not None:
        record = _preference(cells, layout, layout.chosen, layout.rejected)
    else:
        record = _conversation(cells, layout)
    if layout.kept:
        record["kept"] = {
            name: "" if column is None else as_kept(cells[column], column)
            for name, column in layout.kept.items()
        }
    return record


def _conversation(cells: Cells, layout: Layout) -> Record:
    turns = _context(cells, layout)
    if layout.completion is not None and (layout.prompt is not None or not _is_answered(turns)):
        answer = _turns(cells[layout.completion], "assistant", layout.completion, False)
        if answer[0]["role"] != "assistant" and (repeated := _repeated(answer)):
            turns = _asked_once(turns, answer[:repeated], layout.completion)
            del answer[:repeated]
        turns += answer
    if not _is_answered(turns) and not _has_an_answer(turns):
        field = layout.completion or layout.messages
        raise ReadError(
            f"`{field}` has no assistant turn after a prompt", "add the answer, or remove the row"
        )
    record = _framed(turns, cells, layout)
    if layout.label is not None:
        label = _LABELS.get(as_kept(cells[layout.label], layout.label).strip().lower())
        if label is not None:
            record["label"] = label
        elif layout.label_is_sure:
            raise ReadError(f"`{layout.label}` is neither true nor false", "write one of those")
    return record


def _preference(cells: Cells, layout: Layout, chosen: str, rejected: str) -> Record:
    turns = _context(cells, layout)
    better, worse = _side(cells[chosen], chosen), _side(cells[rejected], rejected)
    cuts = _repeated(better), _repeated(worse)
    if all(cuts) and better[: cuts[0]] != worse[: cuts[1]]:
        pairs = enumerate(zip(better, worse, strict=False))
        fork = next((index for index, (one, other) in pairs if one != other), min(cuts))
        cuts = fork, fork
    if repeated := better[: cuts[0]] or worse[: cuts[1]]:
        turns = _asked_once(turns, repeated, chosen if cuts[0] else rejected)
    better, worse = better[cuts[0] :], worse[cuts[1] :]
    for field, answer in ((chosen, better), (rejected, worse)):
        if not answer or answer[0]["role"] != "assistant":
            raise ReadError(
                f"`{field}` does not answer the prompt that the pair shares",
                f"give `{chosen}` and `{rejected}` the same turns, up to an assistant turn",
            )
    record = _framed(turns, cells, layout)
    record["chosen"], record["rejected"] = better, worse
    return record


def _side(value: object, field: str) -> list[Message]:
    """One of a pair may also be a whole transcript, as in Anthropic's HH-RLHF."""
    if not (isinstance(value, str) and _SPEAKER.match(value)):
        return _turns(value, "assistant", field, True)
    pieces = _SPEAKER.split(as_text(value, field))
    spoken = zip(pieces[1::2], pieces[2::2], strict=True)
    return read_messages([{"role": role, "content": said} for role, said in spoken], field)


def _context(cells: Cells, layout: Layout) -> list[Message]:
    if layout.messages is not None:
        return read_messages(cells[layout.messages], layout.messages)
    if layout.prompt is None:
        return []
    turns = _turns(cells[layout.prompt], "user", layout.prompt, True)
    if layout.input is not None and turns and not is_blank(cells[layout.input]):
        parts = turns[-1]["content"], as_text(cells[layout.input], layout.input)
        turns[-1]["content"] = "\n\n".join(filter(None, parts))
    if layout.history is not None and not is_blank(cells[layout.history]):
        return _history(cells[layout.history], layout.history) + turns
    return turns


def _history(value: object, field: str) -> list[Message]:
    earlier = as_list(value, field)
    if all(isinstance(turn, dict) for turn in earlier):
        return read_messages(earlier, field)
    turns: list[Message] = []
    for index, pair in enumerate(earlier):
        if not isinstance(pair, list) or len(pair) != 2:
            raise ReadError(f"`{field}[{index}]` is not a pair", "write `[PROMPT, ANSWER]`")
        turns.append({"role": "user", "content": as_text(pair[0], f"{field}[{index}][0]")})
        turns.append({"role": "assistant", "content": as_text(pair[1], f"{field}[{index}][1]")})
    return turns


def _turns(value: object, role: Role, field: str, json_is_turns: bool) -> list[Message]:
    """Plain text is one turn in the given role."""
    if isinstance(value, str):
        if json_is_turns and value[:1] == "[" and _TURNS_IN_A_CELL.match(value):
            return read_messages(value, field)
    elif _is_turn(value) or (isinstance(value, list) and value and _is_turn(value[0])):
        return read_messages(value, field)
    return [{"role": role, "content": as_text(value, field)}]


def _is_turn(value: object) -> bool:
    return isinstance(value, dict) and (
        ("role" in value and ("content" in value or "tool_calls" in value))
        or ("from" in value and "value" in value)
    )


def _is_answered(turns: list[Message]) -> bool:
    return bool(turns) and turns[-1]["role"] == "assistant"


def _has_an_answer(turns: list[Message]) -> bool:
    roles = [turn["role"] for turn in turns]
    return "user" in roles and "assistant" in roles[roles.index("user") :]


def _repeated(answer: list[Message]) -> int:
    """How many turns of an answer are really its prompt over again."""
    if not answer or answer[0]["role"] == "assistant":
        return 0
    return max((i for i, turn in enumerate(answer, 1) if turn["role"] == "user"), default=0)


def _asked_once(prompt: list[Message], repeated: list[Message], field: str) -> list[Message]:
    said = {fold(turn["content"]) for turn in repeated} | {""}
    if any(turn["role"] != "system" and fold(turn["content"]) not in said for turn in prompt):
        raise ReadError(
            f"`{field}` opens with another prompt than the row's own",
            f"make them agree, or leave only the answer in `{field}`",
        )
    system = [turn for turn in prompt[:1] if turn["role"] == "system"]
    return repeated if repeated[0]["role"] == "system" else system + repeated


def _framed(turns: list[Message], cells: Cells, layout: Layout) -> Record:
    """The turns, with the row's system prompt and tools."""
    for turn in turns:
        if turn["role"] == "user" and turn["content"].strip():
            break
    else:
        field = layout.prompt or layout.messages or layout.chosen
        raise ReadError(f"`{field}` holds no prompt", "add the user's turn, or remove the row")
    if layout.system is not None and not is_blank(cells[layout.system]):
        system = Message(role="system", content=as_text(cells[layout.system], layout.system))
        if turns[0]["role"] != "system":
            turns.insert(0, system)
        elif turns[0]["content"] != system["content"]:
            raise ReadError(f"`{layout.system}` differs from the row's system turn", "keep one")
    record: Record = {"messages": turns}
    if layout.tools is not None and not is_blank(cells[layout.tools]):  # noqa: SIM102
        if tools := read_tools(cells[layout.tools], layout.tools):
            record["tools"] = tools
    return record
