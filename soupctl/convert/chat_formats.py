"""The turn formats that trainers know by name, and the chat template that writes each."""

import json
import re
from dataclasses import dataclass, replace

_SLOTS = {"{content}": "message.content", "{eos}": "eos_token"}
_NO_TOOLS = 'raise_exception("This format has no place for tools.")'


@dataclass(frozen=True)
class ChatFormat:
    """In each text, `{content}` stands for the turn's and `{eos}` for the tokenizer's end token."""

    system: str
    user: str
    assistant: str
    stop: str | None = None
    bos: bool = False
    trims: bool = False
    default_system: str = ""

    def jinja(self) -> str:
        lines = ["{{- bos_token }}"] if self.bos else []
        if self.default_system:
            text = self._expression(self.system.replace("{content}", self.default_system))
            lines.append(_when('messages[0].role != "system"', text))
        lines.append("{%- for message in messages %}")
        for role in ("system", "user", "assistant"):
            text = self._expression(getattr(self, role))
            lines.append("  " + _when(f'message.role == "{role}"', text))
        lines.append("  " + _when('message.role == "tool" or message.tool_calls', _NO_TOOLS))
        lines.append("{%- endfor %}")
        if opening := self.assistant.partition("{content}")[0]:
            lines.append(_when("add_generation_prompt", self._expression(opening)))
        return "\n".join(lines)

    def _expression(self, text: str) -> str:
        slots = _SLOTS | ({"{content}": "message.content | trim"} if self.trims else {})
        pieces = filter(None, re.split(r"(\{content\}|\{eos\})", text))
        return " + ".join(slots.get(p) or json.dumps(p, ensure_ascii=False) for p in pieces)


def _when(condition: str, expression: str) -> str:
    return "{%- if " + condition + " %}{{ " + expression + " }}{% endif %}"


def _by_role(turn: str, stop: str, *, bos: bool = False) -> ChatFormat:
    system, user, assistant = (turn.replace("ROLE", r) for r in ("system", "user", "assistant"))
    return ChatFormat(system, user, assistant, stop, bos)


BARE = ChatFormat("{content}", "{content}", "{content}{eos}", bos=True)
"""For prompts that carry their own markers, as Alpaca's does."""
CHATML = _by_role("<|im_start|>ROLE\n{content}<|im_end|>\n", "<|im_end|>")
LLAMA3 = _by_role(
    "<|start_header_id|>ROLE<|end_header_id|>\n\n{content}<|eot_id|>", "<|eot_id|>", bos=True
)
ALPACA_PREAMBLE = (
    "Below is an instruction that describes a task{}. "
    "Write a response that appropriately completes the request."
)

AXOLOTL = {
    "chatml": CHATML,
    "llama3": replace(LLAMA3, trims=True),
    "phi_3": _by_role("<|ROLE|>\n{content}<|end|>\n", "<|end|>", bos=True),
}
LLAMA_FACTORY = {
    **dict.fromkeys(("chatml", "qwen3_nothink", "qwen3_5_nothink", "qwen3_vl_nothink"), CHATML),
    "qwen": replace(
        CHATML,
        default_system="You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
    ),
    "llama3": LLAMA3,
    "alpaca": ChatFormat(
        "{content}",
        "### Instruction:\n{content}\n\n",
        "### Response:\n{content}{eos}\n\n",
        default_system=ALPACA_PREAMBLE.format("") + "\n\n",
    ),
    "default": ChatFormat(
        "System: {content}{eos}\n", "Human: {content}{eos}\n", "Assistant:{content}{eos}\n"
    ),
    "deepseek": ChatFormat(
        "{content}\n\n", "User: {content}\n\n", "Assistant:{content}{eos}", bos=True
    ),
    "deepseek3": ChatFormat(
        "{content}",
        "<\uff5cUser\uff5c>{content}",
        "<\uff5cAssistant\uff5c>{content}{eos}",
        bos=True,
    ),
}
