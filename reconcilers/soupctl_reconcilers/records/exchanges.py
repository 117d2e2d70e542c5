"""From a row of a log to rows of a dataset: each answer, with the prompt that it was given to."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.logs import Json, Output, at_path, is_log, outputs_in, request_id

_REQUESTS = (
    *("gen_ai.input.messages", "gen_ai.prompt", "messages", "input_messages", "input"),
    *("request", "proxy_server_request", "prompt"),
)
_NO_PROMPT = ("this export has an answer and no prompt", "export it with the content of requests")


class Exchanges:
    def __init__(self, spec: DatasetSpec) -> None:
        self._paths = [*spec.where, *spec.extra_columns]
        self._dotted = [path for path in self._paths if "." in path]
        self._reads_logs = spec.columns is None and not spec.prompt_template
        self._kinds: dict[tuple[str, ...], bool] = {}
        self._seen: set[str] = set()

    def rows(self, cells: Cells) -> list[Cells]:
        """Any other row stays as it is, with a cell for each dotted path that is asked for."""
        if (names := tuple(cells)) not in self._kinds:
            self._kinds = {names: self._reads_logs and is_log(names)}
        if self._kinds[names]:
            return [self._row(each) for each in outputs_in(dict(cells), None) if self._is_new(each)]
        return [{**cells, **_picked(cells, self._dotted)} if self._dotted else cells]

    def _is_new(self, output: Output) -> bool:
        """Exports overlap, and OpenTelemetry tells of an answer on its span and in an event."""
        if not (said := output.span or request_id(output.row)):
            return True
        key = digest_bytes(f"{said} {output.text}".encode(errors="replace"))
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _row(self, output: Output) -> Cells:
        if not output.captured:
            raise ReadError("this export has no text of its answers", _NO_PROMPT[1])
        turns, tools = _request(output)
        answer = output.turn | {"role": "assistant"}
        messages = [plain for turn in (*turns, answer) for plain in _plain(turn)]
        row = {"messages": messages, **({"tools": tools} if tools else {})}
        return {**_picked(output.row, self._paths), **row}


def _picked(row: Any, paths: list[str]) -> Json:
    return {path: value for path in paths if (value := at_path(row, path)) is not None}


def _request(output: Output) -> tuple[list[Json], Any]:
    row = output.row
    given = next(
        (row[key] for key in _REQUESTS if row.get(key) not in (None, "", [], {}, "{}")), None
    )
    given = output.earlier or _parsed(given) or _numbered(row)
    tools = row.get("tools") or at_path(row, "model_parameters.tools")
    if isinstance(given, dict) and "messages" in given:
        given, tools = given["messages"], given.get("tools") or tools
    if not given or "redacted-by-litellm" in str(given):
        raise ReadError(*_NO_PROMPT)
    if not (isinstance(given, list) and all(isinstance(turn, dict) for turn in given)):
        given = [
            {"role": "user", "content": given if isinstance(given, str) else json.dumps(given)}
        ]
    if parts := _parsed(row.get("gen_ai.system_instructions")):
        given = [
            {"role": "system", "parts" if isinstance(parts, list) else "content": parts},
            *given,
        ]
    return given, tools


def _numbered(row: Json) -> list[Json]:
    """`gen_ai.prompt.0.content` and so on, as OpenLLMetry writes them."""
    turns: list[Json] = []
    while content := row.get(f"gen_ai.prompt.{len(turns)}.content"):
        turns.append(
            {"role": row.get(f"gen_ai.prompt.{len(turns)}.role", "user"), "content": content}
        )
    return turns


def _parsed(value: Any) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and value.startswith(("{", "[")):
            return json.loads(value)
    return value


def _plain(turn: Json) -> Iterator[Json]:
    """In OpenAI's spelling, without what a server adds to its reply."""
    if not isinstance(parts := turn.get("parts"), list):
        known = ("role", "content", "refusal", "reasoning_content", "tool_calls", "tool_call_id")
        yield {key: turn[key] for key in known if turn.get(key) is not None}
        return
    kinds: dict[str, list[Json]] = {
        "text": [],
        "tool_call": [],
        "tool_call_response": [],
        "reasoning": [],
    }
    for part in parts:
        if not isinstance(part, dict) or part.get("type") not in kinds:
            raise ReadError(
                "a turn here holds something else than text", "leave it out with `where`"
            )
        kinds[part["type"]].append(part)
    for result in kinds["tool_call_response"]:
        said = result.get("response", result.get("result"))
        yield {"role": "tool", "content": said if isinstance(said, str) else json.dumps(said)}
    if kinds["text"] or kinds["tool_call"]:
        text, thought = (
            "".join(str(p.get("content", "")) for p in kinds[k]) for k in ("text", "reasoning")
        )
        calls = [
            {
                "type": "function",
                "function": {"name": p.get("name"), "arguments": p.get("arguments") or {}},
            }
            for p in kinds["tool_call"]
        ]
        more = {"reasoning_content": thought, "tool_calls": calls}
        yield {"role": turn.get("role"), "content": text, **{k: v for k, v in more.items() if v}}
