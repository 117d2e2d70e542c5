"""A model server that is asked as a release's `serving.json` says, and so as its gates asked."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from soupctl_crds.training import ToolsInPrompts
from soupctl_reconcilers.events import Cancelled, Progress
from soupctl_reconcilers.grading.calls import Calls, read_calls
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.records import catalogue
from soupctl_reconcilers.records.record import Record, Row
from soupctl_reconcilers.responders.endpoint import Endpoint
from soupctl_reconcilers.responders.responder import Reply, Responder

_SPELLINGS = {"repetitionPenalty": "repetition_penalty", "stopTokenIds": "stop_token_ids"}
_IN_LLAMACPP = {"repetitionPenalty": "repeat_penalty", "stop": "stop"}
"""The fields of a request for the keys under `decoding`."""


def decoding(server: str, serving: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields that a request to such a server needs, apart from its `constraint`."""
    arguments, overrides = serving.get("templateArgs"), serving.get("decoding", {})
    spellings = _IN_LLAMACPP if server == "llamacpp" else _SPELLINGS
    fields = {name: overrides[key] for key, name in spellings.items() if key in overrides}
    if server == "vllm" and "processorArgs" in serving:
        fields["mm_processor_kwargs"] = serving["processorArgs"]
    return fields | ({"chat_template_kwargs": arguments} if arguments else {})


def constraint(server: str, serving: Mapping[str, Any]) -> dict[str, Any]:
    match serving.get("output"), server:
        case {"schema": schema}, _:
            wanted = {"name": "answer", "schema": schema}
            return {"response_format": {"type": "json_schema", "json_schema": wanted}}
        case {"choices": choices}, "llamacpp":
            return {"grammar": f"root ::= {' | '.join(map(_literal, choices))}"}
        case {"choices": choices}, "vllm":
            return {"structured_outputs": {"choice": choices}}
        case {"choices": choices}, _:
            escaped = (re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", each) for each in choices)
            return {"regex": f"({'|'.join(escaped)})"}
    return {}


def fields(server: str, serving: Mapping[str, Any]) -> dict[str, Any]:
    return decoding(server, serving) | constraint(server, serving)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@dataclass
class Served(Responder):
    endpoint: Endpoint
    tools: ToolsInPrompts
    progress: Progress
    _given: dict[str, list[Answer]] = field(default_factory=dict, init=False, repr=False)
    """Checks often share their rows, which are then sent once."""

    def replies(
        self, prompts: Sequence[Record], max_tokens: int | None
    ) -> Iterator[dict[int, Reply]]:
        asked, endpoint = (
            list(map(self._abridged, prompts)),
            replace(self.endpoint, counts_garble=True),
        )
        for done, ready in enumerate(endpoint.replies(asked, max_tokens), 1):
            if self.progress.stop_requested():
                raise Cancelled
            self.progress.advance("generate", done, len(prompts))
            yield ready

    def answers(self, rows: Sequence[Row], max_tokens: int, to_think: int = 0) -> list[Answer]:
        """A server that is sent no tools looks for no calls, so they are read from the text."""
        if (key := json.dumps([list(rows), max_tokens, to_think])) not in self._given:
            self._given[key] = super().answers(rows, max_tokens, to_think)
        given = list(self._given[key])
        if self.tools != "none":
            return given
        calls = (
            read_calls(answer.text, record["tools"]) if "tools" in record else Calls()
            for answer, (_, record) in zip(given, rows, strict=True)
        )
        return [replace(answer, calls=found) for answer, found in zip(given, calls, strict=True)]

    def _abridged(self, prompt: Record) -> Record:
        tools = catalogue.abridged(prompt.get("tools", []), self.tools)
        return (
            Record(messages=prompt["messages"], tools=tools)
            if tools
            else Record(messages=prompt["messages"])
        )
