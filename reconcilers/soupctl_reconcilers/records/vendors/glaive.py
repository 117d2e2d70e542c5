"""Glaive's function calling: a transcript in `chat`, and the tools at the end of `system`.

https://huggingface.co/datasets/glaiveai/glaive-function-calling-v2
"""

import re

from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.values import EXACT_JSON, as_kept, as_object

_END = "<|endoftext|>"
_SPEAKER = re.compile(r"(?:^|\n|(?<=\|>) ?)(USER|ASSISTANT|FUNCTION RESPONSE):")
_ROLES = {"USER": "user", "ASSISTANT": "assistant", "FUNCTION RESPONSE": "tool"}
_QUOTED_ARGUMENTS = re.compile(r"""(\{[^']*"arguments":\s*)'(.*)'\s*\}""", re.DOTALL)
_GAP = re.compile(r"[\s,]*")


def chat(row: Cells) -> Cells | None:
    plain = dict(row)
    transcript = plain.pop("chat")
    if not isinstance(transcript, str) or transcript.startswith("["):
        return plain | {"messages": transcript}
    before, *pieces = _SPEAKER.split(transcript.lstrip())
    if before:
        return None
    plain["messages"] = list(map(_turn, pieces[::2], pieces[1::2]))
    if "system" in plain:
        plain |= _system(as_kept(plain["system"], "system").strip().removeprefix("SYSTEM:"))
    return plain


def _turn(speaker: str, said: str) -> Cells:
    said = said.replace(_END, "")
    text, *calls = said.split("<functioncall>") if speaker == "ASSISTANT" else [said]
    return {"role": _ROLES[speaker], "content": text.strip(), "tool_calls": list(map(_call, calls))}


def _call(written: str) -> Cells:
    """The arguments are JSON between single quotes, which is not JSON."""
    if quoted := _QUOTED_ARGUMENTS.fullmatch(written.strip()):
        written = quoted[1] + quoted[2].replace("\\'", "'") + "}"
    return as_object(written, "<functioncall>")


def _system(text: str) -> Cells:
    prompt, brace, _ = text.partition("\n{")
    if not brace:
        return {"system": text.strip()}
    tools, position = [], len(prompt) + 1
    while position < len(text):
        try:
            tool, position = EXACT_JSON.raw_decode(text, position)
        except (ValueError, RecursionError):
            remedy = "write each as JSON, with nothing after the last"
            raise ReadError("the tools in `system` cannot be read", remedy) from None
        tools.append(tool)
        position = gap.end() if (gap := _GAP.match(text, position)) else position
    return {"system": prompt.strip().removesuffix("-").rstrip(), "tools": tools}
