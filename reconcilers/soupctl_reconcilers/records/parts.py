"""A turn's content, from plain text or from the typed parts of any vendor's API.

OpenAI, Anthropic, Cohere, OpenTelemetry and LLaMA-Factory give a part a `type`. Gemini and Bedrock
put it under a key that names its type. A new kind of part is a row of `_READERS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.record import MARK, Medium, Message, Modality, ToolCall
from soupctl_reconcilers.records.remarks import Remarks
from soupctl_reconcilers.records.tools import read_call, read_calls
from soupctl_reconcilers.records.values import (
    as_kept,
    as_object,
    as_text,
    first_key,
    is_blank,
    plain_name,
)

Part = dict[str, object]


@dataclass
class Content:
    remarks: Remarks
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Message] = field(default_factory=list)
    """Tool turns, which some vendors put inside a user's turn."""
    media: list[tuple[int, Medium]] = field(default_factory=list)
    """Each after its place in `text`."""

    @property
    def marked(self) -> str:
        """Return the text with a mark for each medium, and no other."""
        cuts = pairwise([0, *(at for at, _ in self.media), len(self.text)])
        return MARK.join(self.text[start:end].replace(MARK, "") for start, end in cuts)

    def add(self, value: object, field: str) -> None:
        if not isinstance(value, list):
            self.text += as_text(value, field)
            return
        for index, part in enumerate(value):
            place = f"{field}[{index}]"
            if not isinstance(part, dict):
                self.text += as_text(part, place)
            elif (kind := _kind(part)) not in _READERS:
                remedy = "only text, images, audio, reasoning and tool use can be trained on"
                raise ReadError(f"`{place}` is not a text part", remedy)
            elif part.get("type") is None and kind != "text":
                key = next(key for key in part if plain_name(key) == kind)
                self.remarks.unused_keys(part, (key,))
                _READERS[kind](self, as_object(part[key], f"{place}.{key}"), f"{place}.{key}")
            else:
                _READERS[kind](self, part, place)


def plain_text(value: object, field: str, remarks: Remarks) -> str:
    """For a place that has room for nothing but text."""
    if isinstance(value, str):
        return as_text(value, field)
    content = Content(remarks)
    content.add(value, field)
    if content.reasoning or content.calls or content.results or content.media:
        raise ReadError(f"`{field}` has a part that is not text", "remove it")
    return content.text


def are_parts(value: object) -> bool:
    """Whether a tool's output is content, as against data that happens to be a list."""
    return isinstance(value, list) and bool(value) and all(map(_is_part, value))


def _is_part(item: object) -> bool:
    if not isinstance(item, dict):
        return False
    if "type" not in item:
        return _READERS.get(_kind(item)) is _result
    is_wrapper = item["type"] in ("document", "image_url") and item.keys() == {"type", item["type"]}
    return is_wrapper or _READERS.get(_kind(item)) in (_text, _result)


def _kind(part: Part) -> str:
    if part.get("type") is not None:
        return plain_name(str(part["type"]))
    keys = [plain_name(key) for key, held in part.items() if held is not None]
    return next((key for key in keys if key in _READERS), "")


def _text(content: Content, part: Part, field: str) -> None:
    key = first_key(part, "text", "value", "content", "refusal")
    content.remarks.unused_keys(part, ("type", "thought", key))
    text = as_text(part.get(key), f"{field}.{key}")
    if part.get("thought") is True:
        content.reasoning += text
    else:
        content.text += text


def _reasoning(content: Content, part: Part, field: str) -> None:
    if "reasoningText" in part:
        part = as_object(part["reasoningText"], field)
    key = first_key(part, "thinking", "text", "value", "reasoning", "content")
    content.remarks.unused_keys(part, ("type", key))
    content.reasoning += plain_text(part.get(key) or "", f"{field}.{key}", content.remarks)


def _call(content: Content, part: Part, field: str) -> None:
    if "value" in part:
        content.remarks.unused_keys(part, ("type", "value"))
        content.calls += read_calls(part["value"], f"{field}.value", content.remarks)
    else:
        content.calls.append(read_call(part, field, content.remarks))


def _result(content: Content, part: Part, field: str) -> None:
    key = first_key(part, "content", "response", "result")
    output, place = part.get(key), f"{field}.{key}"
    if isinstance(output, list) and key == "content":
        blocks = [_json_as_text(block, place) for block in output]
        result = Message(role="tool", content=plain_text(blocks, place, content.remarks))
    else:
        result = Message(role="tool", content=as_kept(output, place))
    if not is_blank(call := part.get(first_key(part, "tool_use_id", "toolUseId", "id"))):
        result["tool_call_id"] = as_text(call, field)
    if not is_blank(part.get("name")):
        result["name"] = as_text(part["name"], f"{field}.name")
    went_well = not part.get("is_error") and part.get("status") in (None, "success", "completed")
    outcome = ("is_error", "status") if went_well else ()
    content.remarks.unused_keys(part, ("type", "name", key, *outcome))
    content.results.append(result)


def _json_as_text(block: object, field: str) -> object:
    return as_kept(block["json"], field) if isinstance(block, dict) and "json" in block else block


def _document(content: Content, part: Part, field: str) -> None:
    """Cohere's wrapper of a tool's output. Any other document is a file."""
    document = part.get("document")
    if not isinstance(document, dict) or "data" not in document:
        raise ReadError(f"`{field}` is not a text part", "only text can be trained on: remove it")
    content.text += as_kept(document["data"], field)


def _medium(modality: Modality | None, content: Content, part: Part, field: str) -> None:
    """Gemini tells the modality only by the media type."""
    if modality is None:
        mime = str(part.get(first_key(part, "mimeType", "mime_type")))
        modality = "audio" if mime.startswith("audio/") else "image"
    if (attachments := content.remarks.attachments) is None:
        raise ReadError(f"`{field}` is not a text part", "only text can be read here: remove it")
    content.media.append((len(content.text), attachments.take(modality, part, field)))


_READERS: dict[str, Callable[[Content, Part, str], None]] = {
    **dict.fromkeys(("text", "inputtext", "outputtext", "refusal"), _text),
    **dict.fromkeys(("thinking", "reasoning", "reasoningcontent"), _reasoning),
    **dict.fromkeys(("tooluse", "toolcall", "functioncall"), _call),
    **dict.fromkeys(("toolresult", "functionresponse", "toolcallresponse"), _result),
    **dict.fromkeys(("image", "imageurl", "inputimage"), partial(_medium, "image")),
    **dict.fromkeys(("audio", "audiourl", "inputaudio"), partial(_medium, "audio")),
    "inlinedata": partial(_medium, None),
    "document": _document,
    "cachepoint": lambda *_: None,
}
