"""Records as OpenAI's Chat Completions take them, and the replies that they give."""

import base64
import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import isfinite
from typing import Any

from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.flaws import says_so
from soupctl_reconcilers.records.media import Blobs, format_of, parts
from soupctl_reconcilers.records.messages import read_messages
from soupctl_reconcilers.records.record import Medium, Message, Record
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.vendors import apis
from soupctl_reconcilers.responders.responder import Call, Reply, Usage

Json = dict[str, Any]
_SPOKEN = ("role", "content", "reasoning_content", "reasoning")


def request(prompt: Record, blobs: Blobs) -> Json:
    tools = {"tools": prompt["tools"]} if "tools" in prompt else {}
    return {"messages": list(_turns(prompt["messages"], blobs)), **tools}


def reply(body: bytes) -> Reply | None:
    """Return None for anything but a chat completion. A refusal has no text."""
    try:
        found = (apis.replies(json.loads(body)) or [])[0]
        [turn] = found.turns
        spoken = {"content": ""} | {key: turn[key] for key in _SPOKEN if key in turn}
        [said] = read_messages([spoken], "the reply", Remarks())
        called = [call["function"] for call in turn.get("tool_calls", ())]
        return Reply(
            text=said["content"].strip(),
            reasoning=said.get("reasoning_content", ""),
            is_cut_off=says_so("finish_reason", found.ending),
            calls=tuple(Call(each["name"], each["arguments"]) for each in called),
        )
    except (ReadError, ValueError, LookupError, TypeError, RecursionError):
        return None


def has_failed(body: bytes) -> bool:
    """Return whether a gateway says, under status 200, that its provider broke off."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        return bool(json.loads(body)["choices"][0].get("finish_reason") == "error")
    return False


def usage(body: bytes, seconds: float) -> Usage:
    """Count a chat completion's tokens. Some servers count reasoning only in the total."""
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        counts = json.loads(body)["usage"]
        asked, said = int(counts["prompt_tokens"]), int(counts["completion_tokens"])
        said = max(said, int(counts.get("total_tokens") or 0) - asked)
        if 0 < asked < 2**32 and 0 <= said < 2**32:
            return Usage(seconds=seconds, input_tokens=asked, output_tokens=said)
    return Usage(seconds=seconds)


def first_token(body: bytes) -> dict[str, float] | None:
    """Return the likeliest first tokens of a chat or a raw completion, or None if it is neither."""
    try:
        found = json.loads(body)["choices"][0].get("logprobs")
        if found and "content" not in found:
            likeliest = {token: float(p) for token, p in found["top_logprobs"][0].items()}
        else:
            top = found["content"][0]["top_logprobs"] if found and found["content"] else []
            likeliest = {str(t.get("id", t["token"])): float(t["logprob"]) for t in reversed(top)}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    return likeliest if all(map(isfinite, likeliest.values())) else None


def _inline(blobs: Blobs, medium: Medium) -> Json:
    found = format_of(data := blobs(medium["digest"]).read_bytes())
    assert found is not None
    encoded = base64.b64encode(data).decode()
    if found.modality == "audio":
        return {"type": "input_audio", "input_audio": {"data": encoded, "format": found.name}}
    return {"type": "image_url", "image_url": {"url": f"data:{found.mime};base64,{encoded}"}}


def _turns(turns: list[Message], blobs: Blobs) -> Iterator[Json]:
    """Every call needs an id, which its result repeats. Results come in the order of the calls."""
    unanswered = deque[str]()
    for at, turn in enumerate(turns):
        sent: Json = {"role": turn["role"], "content": turn["content"]}
        if "media" in turn:
            sent["content"] = list(parts(turn, partial(_inline, blobs)))
        if "tool_calls" in turn:
            sent["tool_calls"] = [
                {
                    "id": call.get("id") or f"c{at:05}{index:03}",  # Mistral wants nine characters.
                    "type": "function",
                    "function": call["function"]
                    | {"arguments": json.dumps(call["function"]["arguments"], ensure_ascii=False)},
                }
                for index, call in enumerate(turn["tool_calls"])
            ]
            unanswered = deque(call["id"] for call in sent["tool_calls"])
        if turn["role"] == "tool":
            next_in_line = unanswered.popleft() if unanswered else ""
            sent["tool_call_id"] = turn.get("tool_call_id") or next_in_line
        elif "name" in turn:
            sent["name"] = turn["name"]
        yield sent
