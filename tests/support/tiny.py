"""A tiny real chat model, and a routing task that a LoRA on it learns in seconds.

The task: each of `routing_rows` names one topic word, which decides its queue. Train on 160 or
more rows with the default LoRA (rank 16, all-linear), `batchSize: 16`, `learningRate: 5e-3` and
`maxSteps: 40`, and exactMatch on other rows goes from 0 to about 1.

Importing this module does not import torch.
"""

import itertools
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

QUEUES = {
    "billing": ("invoice", "refund"),
    "shipping": ("parcel", "courier"),
    "access": ("password", "login"),
}
_OPENINGS = ("hello", "hi", "please", "urgent", "sorry", "morning", "team", "again")
_REQUESTS = ("check", "fix", "explain", "find", "review", "update", "chase", "sort")
_OWNERS = ("my", "our", "the", "this")
_ENDINGS = ("today", "now", "soon", "thanks")

CHAT_TEMPLATE = """\
{%- if tools %}{{ '<|im_start|>system\\ntools: ' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' + message.content }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>' + call.function | tojson + '</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

_CARD = "---\nlicense: apache-2.0\n---\n\n# Tiny\n\nRandom weights, for tests.\n"


def routing_rows(n: int) -> list[tuple[str, str]]:
    """Up to 6,144 distinct prompts with their queues. A longer list begins with a shorter one."""
    topics = [(word, queue) for queue, words in QUEUES.items() for word in words]
    rows = [
        (f"{opening} {request} {owner} {word} {ending}", queue)
        for opening, request, owner, (word, queue), ending in itertools.product(
            _OPENINGS, _REQUESTS, _OWNERS, topics, _ENDINGS
        )
    ]
    return random.Random(0).sample(rows, len(rows))[:n]


def write_tiny_model(
    folder: Path, seed: int = 0, *, tokenizer: Any = None, stops: Sequence[str] = ()
) -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    from soupctl_reconcilers.llm.boundary import quiet

    tokenizer = tokenizer or tiny_tokenizer(CHAT_TEMPLATE)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        bos_token_id=None,
        eos_token_id=tokenizer.convert_tokens_to_ids(list(stops)) or tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    with quiet(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = LlamaForCausalLM(config)
        _as_if_pretrained(model.requires_grad_(False), tokenizer)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    (folder / "README.md").write_text(_CARD, encoding="utf-8")


def _as_if_pretrained(model: Any, tokenizer: Any) -> None:
    """Spreads the tokens apart, and has the first layer carry a prompt's topic to its end.

    From wholly random weights, a short run often stalls at guessing the commonest queue.
    """
    embeddings = model.model.embed_tokens.weight.normal_(std=0.3)
    model.lm_head.weight.normal_(std=0.2)
    attention = model.model.layers[0].self_attn
    for channel, words in enumerate(QUEUES.values()):
        embeddings[:, channel] = 0
        embeddings[tokenizer.convert_tokens_to_ids([f"Ġ{word}" for word in words]), channel] = 3
        attention.v_proj.weight[channel, channel] = 3
        attention.o_proj.weight[channel, channel] = 3


def tiny_tokenizer(template: str, markers: Sequence[str] = ()) -> Any:
    """Byte-level, so it takes any text; each word of the task is one token."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    from soupctl_reconcilers.formats.gguf.vocabulary import LLAMA_3

    text = " ".join(" ".join(row) for row in routing_rows(500)) + " system user assistant"
    words = sorted(set(re.findall(r"\w+", text)))
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *words, *(f"Ġ{w}" for w in words)]
    pieces += ["ĊĊ"] if markers else []
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    backend = Tokenizer(
        models.BPE(vocabulary, merges=[("Ċ", "Ċ")] if markers else [], ignore_merges=True)
    )
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    as_llama_3 = pre_tokenizers.Split(Regex(LLAMA_3), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([as_llama_3, as_bytes])
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>", *markers])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template,
    )
