"""The batch files of OpenAI, Anthropic, Gemini and Bedrock: a request, and perhaps its result."""

from collections.abc import Collection

from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.values import as_object, as_objects, first_key, is_blank
from soupctl_reconcilers.records.vendors import apis, responses

REQUESTS = ("body", "params", "request", "modelInput")
_RESULTS = ("response", "result", "modelOutput")
_BOOKKEEPING = {
    *("method", "model", "key", "status", "processed_time", "stream", "seed", "n", "user"),
    *("temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "max_output_tokens"),
}
_MOST_WAITING = 1_000_000


def exchange(row: Cells) -> Cells | None:
    plain = dict(row)
    request = plain.pop(key := first_key(row, *REQUESTS), None)
    if not (isinstance(request, dict) or str(request).startswith("{")):
        return None
    result = plain.pop(first_key(row, *_RESULTS), None)
    plain |= as_object(request, key)
    if str(plain.get("url")).endswith("/responses"):
        plain = responses.request(plain)
    if not is_blank(result) or not is_blank(plain.get("error")):
        turns = first_key(plain, "messages", "contents")
        plain["finish_reason"] = (reply := _answer(result)).ending
        plain[turns] = [*as_objects(plain.get(turns), turns), *reply.turns]
    return {name: cell for name, cell in plain.items() if name not in _BOOKKEEPING}


def _answer(result: object) -> apis.Reply:
    found = {} if is_blank(result) else as_object(result, "response")
    if not (replies := apis.replies(found.get(first_key(found, "body", "message"), found))):
        raise ReadError("this request failed, and has no answer", "remove it, or run it again")
    if len(replies) > 1:
        raise ReadError("this request has several answers", "ask for one")
    return replies[0]


def is_half(names: Collection[str]) -> bool:
    """OpenAI and Anthropic keep the requests in one file, and their results in another."""
    has = [not set(keys).isdisjoint(names) for keys in (REQUESTS, _RESULTS)]
    return "custom_id" in names and has[0] != has[1]


class Join:
    """Pairs requests with results by `custom_id`, in the order of whichever comes second."""

    def __init__(self) -> None:
        self.waiting: dict[str, Cells] = {}

    def add(self, half: Cells) -> Cells | None:
        if _is_answered(half):
            return half
        if (other := self.waiting.pop(key := str(half["custom_id"]), None)) is None:
            if len(self.waiting) == _MOST_WAITING:
                message = f"more than {_MOST_WAITING:,} requests wait for their results"
                raise ReadError(message, "in `source`, follow each batch with its results")
            self.waiting[key] = half
            return None
        if is_half(whole := other | half):
            raise ReadError("this `custom_id` is an earlier row's too", "give each its own")
        return whole


def _is_answered(half: Cells) -> bool:
    match half.get(first_key(half, *REQUESTS)):
        case {"messages": [*_, {"role": "assistant"}]}:
            return True
    return False
