"""From a row in any layout to a record."""

import re
from contextlib import suppress
from typing import Literal

from soupctl_reconcilers.records.columns import Layout
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.flaws import thumbs
from soupctl_reconcilers.records.messages import ROLES, Role, read_messages, with_reasoning
from soupctl_reconcilers.records.parts import are_parts, plain_text
from soupctl_reconcilers.records.prompts import fold
from soupctl_reconcilers.records.record import Message, Modality, Record
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.tools import read_tools
from soupctl_reconcilers.records.values import (
    as_json,
    as_kept,
    as_list,
    as_objects,
    as_text,
    is_absent,
    is_blank,
)
from soupctl_reconcilers.records.vendors import apis, langchain

Shape = Literal["conversation", "preference", "labelled", "text", "prompts"]

_JSON_TURNS = re.compile(r'\[\s*\{\s*"(role|content|from)"\s*:')
_PYTHON_TURNS = re.compile(r"(array\()?\[?\{(?='\w+': ).*'(role|from)': '")
_PYTHON_DATA = re.compile(r"(\[\{?|\{)'.*[\]}]|b'.*'", re.DOTALL)
_PRINTED_NULLS = ("nan", "NaN", "None", "<NA>")
_TEXT_PARTS = re.compile(r"""\[\s*\{\s*(["'])(type\1:\s*\1text\1|text\1:)""")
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
    turns = record["messages"]
    if turns[-1]["role"] == "user" and all(turn["role"] != "assistant" for turn in turns):
        return "prompts"
    return "labelled" if "label" in record else "conversation"


def to_record(cells: Cells, layout: Layout, remarks: Remarks) -> Record:
    """The order in which keys are added here is part of every dataset's digest."""
    if layout.text is not None:
        record = Record(text=as_text(cells[layout.text], layout.text))
        if is_blank(record["text"]):
            raise ReadError(f"`{layout.text}` is empty", "fill it in, or remove the row")
    elif layout.chosen is not None and layout.rejected is not None:
        record = _preference(cells, layout, layout.chosen, layout.rejected, remarks)
    else:
        record = _conversation(cells, layout, remarks)
    if layout.kept:
        record["kept"] = {
            name: "" if column is None else as_kept(cells[column], column)
            for name, column in layout.kept.items()
        }
    return record


def _conversation(cells: Cells, layout: Layout, remarks: Remarks) -> Record:
    turns = _context(cells, layout, remarks)
    if layout.completion is not None and (layout.messages is None or not _is_answered(turns)):
        answer = _answer(cells, layout, layout.completion, remarks)
        if answer[0]["role"] != "assistant" and (repeated := _repeated(answer)):
            turns = _merge_prompts(turns, answer[:repeated], layout.completion)
            del answer[:repeated]
        turns += answer
    elif layout.completion is not None:
        remarks.unused(layout.completion, cells[layout.completion])
    is_asked = layout.completion is None and turns and turns[-1]["role"] == "user"
    if is_asked and all(turn["role"] != "assistant" for turn in turns):
        return _with_system_and_tools(turns, cells, layout, remarks)
    if not _is_answered(turns) and not _has_an_answer(turns):
        field = layout.completion or layout.messages
        raise ReadError(
            f"`{field}` has no assistant turn after a prompt", "add the answer, or remove the row"
        )
    if layout.reasoning is not None and not is_blank(cells[layout.reasoning]):
        _add_reasoning(turns, as_text(cells[layout.reasoning], layout.reasoning), layout.reasoning)
    if "masked" in turns[-1] or turns[-1]["role"] != "assistant":
        _require_a_trained_turn(turns, layout.completion or layout.messages)
    record = _with_system_and_tools(turns, cells, layout, remarks)
    if layout.label is not None:
        label = _LABELS.get(said := as_kept(cells[layout.label], layout.label).strip().lower())
        if label is None and layout.label_is_sure:
            label = thumbs(said)
        if label is not None:
            remarks.signals.pop("disliked", None)  # KTO learns from those.
            record["label"] = label
            _unmask(turns[:-1])
        elif layout.label_is_sure:
            raise ReadError(f"`{layout.label}` is neither true nor false", "write one of those")
    return record


def _preference(
    cells: Cells, layout: Layout, chosen: str, rejected: str, remarks: Remarks
) -> Record:
    turns = _context(cells, layout, remarks)
    better, worse = (_side(cells[side], side, remarks) for side in (chosen, rejected))
    cuts = _repeated(better), _repeated(worse)
    if all(cuts) and better[: cuts[0]] != worse[: cuts[1]]:
        pairs = enumerate(zip(better, worse, strict=False))
        fork = next((index for index, (one, other) in pairs if one != other), min(cuts))
        cuts = fork, fork
    if repeated := better[: cuts[0]] or worse[: cuts[1]]:
        turns = _merge_prompts(turns, repeated, chosen if cuts[0] else rejected)
    better, worse = better[cuts[0] :], worse[cuts[1] :]
    for field, answer in ((chosen, better), (rejected, worse)):
        if not answer or answer[0]["role"] != "assistant":
            raise ReadError(
                f"`{field}` does not answer the prompt that the pair shares",
                f"give `{chosen}` and `{rejected}` the same turns, up to an assistant turn",
            )
        _require_a_trained_turn(answer, field)
    _unmask(turns)
    record = _with_system_and_tools(turns, cells, layout, remarks)
    record["chosen"], record["rejected"] = better, worse
    return record


def _answer(cells: Cells, layout: Layout, field: str, remarks: Remarks) -> list[Message]:
    """An answer may well be JSON. It is taken for turns only where its prompt is turns too."""
    value = cells[field]
    if type(value) is not str or value[:1] == "{":
        if is_absent(value):
            remedy = "fill it in, or leave such rows out with `drop: [blank]`"
            raise ReadError(f"`{field}` has no value", remedy)
        if reply := apis.whole_response(value):
            remarks.heed("finish_reason", reply.ending)
            return read_messages(reply.turns, field, remarks)
    if isinstance(value, str) and value[:1] == "[" and _JSON_TURNS.match(value):
        asked = cells.get(layout.prompt or "")
        if not (isinstance(asked, str) and _JSON_TURNS.match(asked)):
            remarks.doubt(f"whose `{field}` looks like turns in JSON, and is trained as that text")
            return [{"role": "assistant", "content": as_text(value, field)}]
    return _turns(value, "assistant", field, remarks)


def _add_reasoning(turns: list[Message], reasoning: str, field: str) -> None:
    last = max(index for index, turn in enumerate(turns) if turn["role"] == "assistant")
    if turns[last].get("reasoning_content", reasoning) != reasoning:
        raise ReadError(f"`{field}` differs from the answer's own reasoning", "keep one")
    turns[last] = with_reasoning(turns[last], reasoning)


def _require_a_trained_turn(turns: list[Message], field: str | None) -> None:
    if all("masked" in turn for turn in turns if turn["role"] == "assistant"):
        raise ReadError(f"every answer in `{field}` is masked", "unmask one, or remove the row")


def _unmask(context: list[Message]) -> None:
    """What comes before a pair or a labelled answer is context already."""
    for turn in context:
        turn.pop("masked", None)


def _side(value: object, field: str, remarks: Remarks) -> list[Message]:
    """One of a pair may also be a whole transcript, as in Anthropic's HH-RLHF."""
    if isinstance(value, str) and not _JSON_TURNS.match(value) and _is_json_turns(value):
        return read_messages(value, field, remarks)
    if not (isinstance(value, str) and _SPEAKER.match(value)):
        return _turns(value, "assistant", field, remarks)
    pieces = _SPEAKER.split(as_text(value, field))
    spoken = zip(pieces[1::2], pieces[2::2], strict=True)
    return read_messages([{"role": role, "content": said} for role, said in spoken], field, remarks)


def _context(cells: Cells, layout: Layout, remarks: Remarks) -> list[Message]:
    if layout.messages is not None:
        return read_messages(cells[layout.messages], layout.messages, remarks)
    if layout.prompt is not None:
        turns = _turns(cells[layout.prompt], "user", layout.prompt, remarks)
    elif layout.templates:
        turns = [{"role": "user", "content": _filled_in(layout.templates, cells, remarks)}]
    elif layout.completion and (layout.images or layout.audio):
        turns = [{"role": "user", "content": ""}]
    else:
        return []
    if layout.input is not None and turns and not is_blank(cells[layout.input]):
        parts = turns[-1]["content"], as_text(cells[layout.input], layout.input)
        if not parts[0].strip():
            remarks.doubt(f"with no `{layout.prompt}`")
        if parts[1] in _PRINTED_NULLS:
            remarks.doubt(f"whose `{layout.input}` is a printed `nan` or `None`, read as text")
        turns[-1]["content"] = "\n\n".join(filter(None, parts))
    if layout.history is not None and not is_blank(cells[layout.history]):
        return _history(cells[layout.history], layout.history, remarks) + turns
    return turns


def _filled_in(templates: list[list[str]], cells: Cells, remarks: Remarks) -> str:
    for template in templates:
        if not (blank := [column for column in template[1::2] if is_blank(cells[column])]):
            break
    for column in blank:
        remarks.doubt(f"with no `{column}`")
    pieces = template.copy()
    pieces[1::2] = [as_kept(cells[column], column) for column in template[1::2]]
    return "".join(pieces)


def _history(value: object, field: str, remarks: Remarks) -> list[Message]:
    earlier = as_list(value, field)
    if all(isinstance(turn, dict) for turn in earlier):
        return read_messages(earlier, field, remarks)
    turns: list[Message] = []
    for index, pair in enumerate(earlier):
        if not isinstance(pair, list) or len(pair) != 2:
            raise ReadError(f"`{field}[{index}]` is not a pair", "write `[PROMPT, ANSWER]`")
        turns.append({"role": "user", "content": as_text(pair[0], f"{field}[{index}][0]")})
        turns.append({"role": "assistant", "content": as_text(pair[1], f"{field}[{index}][1]")})
    return turns


def _turns(value: object, role: Role, field: str, remarks: Remarks) -> list[Message]:
    """Plain text is one turn in the given role."""
    if not isinstance(value, str):
        if _is_turn(value[0] if isinstance(value, list) and value else value):
            return read_messages(value, field, remarks)
        if are_parts(value):
            return read_messages([{"role": role, "content": value}], field, remarks)
        if role == "assistant" and isinstance(value, dict | list):
            return [{"role": role, "content": as_json(value, field)}]
    elif value.startswith(("[", "{'", "array([", "b'")):
        if _JSON_TURNS.match(value) or (_PYTHON_TURNS.match(value) and _are_turns(value, field)):
            return read_messages(value, field, remarks)
        if _PYTHON_DATA.fullmatch(value):
            remarks.doubt(f"whose `{field}` looks like a Python value, and is read as text")
    return [{"role": role, "content": as_text(value, field)}]


def _are_turns(cell: str, field: str) -> bool:
    return all(map(_is_turn, as_list(cell, field)))


def _is_json_turns(cell: str) -> bool:
    """A lone turn, or turns that open with any key. Only a known role tells them from data."""
    if cell.startswith(('{"', '[{"')):
        with suppress(ReadError):
            return all(
                _is_turn(turn) and str(turn.get("role") or turn.get("from")).lower() in ROLES
                for turn in as_objects(cell, "")
            )
    return False


def _is_turn(value: object) -> bool:
    return isinstance(value, dict) and (
        langchain.is_turn(value)
        or ("role" in value and not value.keys().isdisjoint(("content", "tool_calls", "parts")))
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


def _merge_prompts(prompt: list[Message], repeated: list[Message], field: str) -> list[Message]:
    said = {fold(turn["content"]) for turn in repeated} | {""}
    if any(turn["role"] != "system" and fold(turn["content"]) not in said for turn in prompt):
        raise ReadError(
            f"`{field}` opens with another prompt than the row's own",
            f"make them agree, or leave only the answer in `{field}`",
        )
    system = [turn for turn in prompt[:1] if turn["role"] == "system"]
    return repeated if repeated[0]["role"] == "system" else system + repeated


def _attach(turns: list[Message], cells: Cells, layout: Layout, remarks: Remarks) -> None:
    """Audio goes first, so that images come to stand before it."""
    columns: dict[Modality, str | None] = {"audio": layout.audio, "image": layout.images}
    for modality, column in columns.items():
        if column and remarks.attachments and not isinstance(cells[column], int | float):
            remarks.attachments.fill(turns, modality, cells[column], column)
        elif column:
            remarks.unused(column, cells[column])


def _with_system_and_tools(
    turns: list[Message], cells: Cells, layout: Layout, remarks: Remarks
) -> Record:
    """The turns, with the row's media, system prompt and tools."""
    if layout.images or layout.audio:
        _attach(turns, cells, layout, remarks)
    for turn in turns:
        if turn["role"] == "user" and turn["content"].strip():
            break
    else:
        field = layout.prompt or layout.messages or layout.chosen or "promptTemplate"
        raise ReadError(f"`{field}` holds no prompt", "add the user's turn, or remove the row")
    if layout.system is not None and not is_blank(cells[layout.system]):
        said = cells[layout.system]
        if isinstance(said, str) and _TEXT_PARTS.match(said):
            said = as_list(said, layout.system)
        system = Message(role="system", content=plain_text(said, layout.system, remarks))
        if turns[0]["role"] != "system":
            turns.insert(0, system)
        elif turns[0]["content"] != system["content"]:
            raise ReadError(f"`{layout.system}` differs from the row's system turn", "keep one")
    if remarks.attachments and remarks.attachments.has_places:
        remarks.attachments.require_filled(turns)
    record: Record = {"messages": turns}
    if layout.tools is not None and not is_blank(cells[layout.tools]):  # noqa: SIM102
        if tools := read_tools(cells[layout.tools], layout.tools, remarks):
            record["tools"] = tools
    return record
