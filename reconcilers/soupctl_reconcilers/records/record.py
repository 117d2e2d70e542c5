"""The one shape that every layout of data is read into."""

from typing import Any, Literal, NotRequired, TypedDict


class Function(TypedDict):
    name: str
    arguments: dict[str, Any]


class ToolCall(TypedDict):
    type: Literal["function"]
    function: Function
    id: NotRequired[str]


Modality = Literal["image", "audio"]
MARK = "\N{OBJECT REPLACEMENT CHARACTER}"


class Medium(TypedDict):
    """An image or a clip. Its bytes are a blob of their own."""

    type: Modality
    digest: str


class Message(TypedDict):
    """A turn, as chat templates expect it."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str
    media: NotRequired[list[Medium]]
    """Those of a user's turn, in order. `content` has a `MARK` in the place of each."""
    reasoning_content: NotRequired[str]
    """The thinking that precedes the text."""
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]
    masked: NotRequired[Literal[True]]
    """An assistant turn that is context only, and is not trained on."""


class Record(TypedDict, total=False):
    """A conversation (`messages`), a preference pair (`messages` as the prompt, with `chosen` and
    `rejected`), a labelled conversation (`messages` and `label`), or raw `text`."""

    messages: list[Message]
    tools: list[dict[str, Any]]
    chosen: list[Message]
    rejected: list[Message]
    label: bool
    text: str
    kept: dict[str, str]
    """The columns named by the dataset's `keep`."""
    group: str
    """For a row that `holdout.groupBy` held out: a hash of its value there."""


Row = tuple[int, Record]
"""A record with its number, from 1, in the whole dataset."""
