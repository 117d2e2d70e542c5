"""From a row of a log to rows of a dataset: each answer, with the prompt that it was given to."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.records.columns import named_columns
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.flaws import says_so, signal_in
from soupctl_reconcilers.records.logs import (
    REDACTED,
    Json,
    Output,
    at_path,
    entries_in,
    is_log,
    request_id,
)
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.values import parsed
from soupctl_reconcilers.records.vendors import apis

_REQUESTS = ("messages", "input_messages", "input", "request", "proxy_server_request", "prompt")
_NO_ANSWER = "they failed or are no call of a chat model"
_WITH_CONTENT = "export it with the content of requests"
_NAME_THE_PARTS = (
    "name the text inside it, or all of it, as in `columns: {prompt: input, completion: output}`"
)


class Exchanges:
    def __init__(self, spec: DatasetSpec, remarks: Remarks) -> None:
        self.has_logs = False
        self._paths = list(dict.fromkeys(named_columns(spec).values()))
        self._dotted = [path for path in self._paths if "." in path]
        answer = spec.columns and spec.columns.completion
        self._unanswered = {answer: None} if "blank" in spec.drop and answer in self._dotted else {}
        self._reads_logs = spec.columns is None and not spec.prompt_template
        self._parts = spec.columns.named if spec.columns else {}
        self._picks_its_entries = not spec.where.keys().isdisjoint(("type", "name", "call_type"))
        self._remarks = remarks
        self._kinds: dict[tuple[str, ...], bool] = {}
        self._seen: set[str] = set()
        self._skipped = Counter[str]()

    def rows(self, cells: Cells) -> list[Cells]:
        """Any other row stays as it is, with a cell for each dotted path that is asked for."""
        if (names := tuple(cells)) not in self._kinds:
            self._kinds = {names: is_log(names)}
            self.has_logs |= self._kinds[names]
        if self._kinds[names] and self._reads_logs:
            return [self._row(each) for each in self._answers(_entries(cells))]
        if self._dotted:
            cells = {**cells, **self._unanswered, **_picked(cells, self._dotted)}
        return self._by_columns(cells) if self._kinds[names] else [cells]

    def notices(self) -> Iterator[str]:
        for why, entries in self._skipped.items():
            yield f"left out {entries:,} of the log's entries, as {why}"

    def _by_columns(self, cells: Cells) -> list[Cells]:
        """Naming its columns does not make a failed call an answer, nor a known turn text."""
        with suppress(ReadError):
            if not self._picks_its_entries and not any(entries_in(dict(cells), None)):
                self._skipped[_NO_ANSWER] += 1
                return []
        row, prompt, answer = dict(cells), self._parts.get("prompt"), self._parts.get("completion")
        if answer and (replies := apis.replies(row.get(answer))):
            row |= {answer: replies[0].turns, "finish_reason": replies[0].ending}
        if prompt and isinstance(asked := parsed(row.get(prompt)), dict | list):
            with suppress(LookupError, TypeError, AttributeError):
                row[prompt] = _turns(apis.request(asked) or {})
        return [row]

    def _answers(self, entries: list[Output | None]) -> Iterator[Output]:
        """Exports overlap, and OpenTelemetry tells of an answer on its span and in an event."""
        for output in entries:
            if output is None:
                self._skipped[_NO_ANSWER] += 1
                continue
            said = output.span or request_id(output.row)
            key = digest_bytes(f"{said} {output.text}".encode(errors="replace"))
            if said and key in self._seen:
                self._skipped["they repeat an earlier one"] += 1
            else:
                self._seen.add(key)
                yield output

    def _row(self, output: Output) -> Cells:
        if not output.captured:
            raise ReadError("this export has no text of its answers", _WITH_CONTENT)
        if (reply := output.reply) is None:
            raise ReadError("this answer is an object that no known API gives", _NAME_THE_PARTS)
        beside = {key: output.row[key] for key in ("system", "tools") if output.row.get(key)}
        if tools := at_path(output.row, "model_parameters.tools"):
            beside.setdefault("tools", tools)
        asked: Json = {**reply.echoed, **beside, **_request(output.row, reply)}
        return {
            **({"finish_reason": reply.ending} if reply.ending else {}),
            **_dislikes(output.row),
            **_picked(output.row, self._paths),
            "messages": [*_turns(asked), *reply.turns],
            **({"tools": asked["tools"]} if asked.get("tools") else {}),
        }


def _entries(cells: Cells) -> list[Output | None]:
    try:
        return entries_in(dict(cells), None)
    except ReadError as error:  # Its remedy is a Monitor's.
        raise ReadError(error.message, f"remove the row, or {_NAME_THE_PARTS}") from None


def _turns(request: Mapping[str, Any]) -> list[Json]:
    turns, system = request["messages"], request.get("system")
    if system and (turns[0]["role"], turns[0].get("content")) != ("system", system):
        return [{"role": "system", "content": system}, *turns]
    return list(turns)


def _picked(row: Any, paths: list[str]) -> Json:
    return {path: value for path in paths if (value := at_path(row, path)) is not None}


def _dislikes(row: Json) -> Json:
    """Return the feedback that is against the answer, from the entry or from its metadata."""
    metadata = parsed(row.get("metadata"))
    inside = metadata.items() if isinstance(metadata, dict) else ()
    cells = (*row.items(), *((f"metadata.{key}", value) for key, value in inside))
    return {k: v for k, v in cells if signal_in(k) == "disliked" and says_so(k, v)}


def _request(row: Json, reply: apis.Reply) -> Json:
    """LiteLLM logs the turns, and again the whole request, which also has the tools."""
    written = [row[key] for key in _REQUESTS if row.get(key) not in (None, "", [], {}, "{}", "[]")]
    given = [reply.earlier] if reply.earlier else written
    if not given or REDACTED in str(given[0]):
        raise ReadError("this export has an answer and no prompt", _WITH_CONTENT)
    try:
        first, *others = map(apis.request, given)
    except (LookupError, TypeError, AttributeError):
        first, others = None, []
    if not (first and first["messages"]):
        raise ReadError("this prompt is an object that no known API takes", _NAME_THE_PARTS)
    return {key: held for each in (*others, first) for key, held in (each or {}).items()}
