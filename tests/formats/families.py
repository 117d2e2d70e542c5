"""Tiny random models of each family, with tokenizers that are built as that family's are."""

import json
from pathlib import Path

import torch
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoConfig, AutoModelForCausalLM

from soupctl_reconcilers.formats.gguf import vocabulary

AWKWARD = [
    "Hello,  world!\n\n\tIt's 12345.678 o'clock; I'LL say   so.  ",
    " leading space, trailing newline\r\n",
    "naïve café Привет 你好世界 🙂👍🏽 مرحبا",
    "def f(x):\n    return x_1+camelCase/2  # a/b\n\n\n",
    "<|user|>\n a<|end|>\nb <|end|> <tool>c",
]
_CORPUS = [*AWKWARD[:4] * 20, *Path(__file__).read_text().splitlines()]
_SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
_MARKERS = ["<|user|>", "<|end|>"]
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
_TEMPLATE = "{{ bos_token }}{% for m in messages %}<|user|>{{ m.content }}<|end|>{% endfor %}"


def byte_level(*splitters, ignore_merges=False, nfc=False):
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    as_bytes = pre_tokenizers.ByteLevel(
        False, use_regex=not any(isinstance(s, str) for s in splitters)
    )
    steps = [
        pre_tokenizers.Split(Regex(s), "isolated") if isinstance(s, str) else s for s in splitters
    ]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, as_bytes])
    tokenizer.normalizer, tokenizer.decoder = (
        normalizers.NFC() if nfc else None,
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=700, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(_CORPUS, trainer)
    return tokenizer


def sentencepiece(prepend=False, metaspace=None):
    """Like a converted one, it has a merge for each way to make a piece, in the pieces' order."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace()
    lines = [part for text in _CORPUS if text.isascii() for part in text.split("\n")]
    learner.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=450, show_progress=False))
    learnt = sorted(learner.get_vocab(), key=learner.token_to_id)
    pieces = [*_SPECIAL[:3], *(f"<0x{byte:02X}>" for byte in range(256)), *learnt, 2 * _SPACE]
    ids = {piece: number for number, piece in enumerate(dict.fromkeys(pieces))}
    halves = ((p[:at], p[at:]) for p in list(ids)[259:] for at in range(1, len(p)))
    merges = [pair for pair in halves if ids.keys() >= {*pair}]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    if metaspace:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=metaspace, split=False)
    else:
        steps = [normalizers.Prepend(_SPACE)] * prepend + [normalizers.Replace(" ", _SPACE)]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


_LLAMA_3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "rope_type": "llama3"}
_LONG = {"rope_type": "longrope", "short_factor": [1.0, 1.1, 1.3] * 4, "long_factor": [3.0] * 12}
_GEMMA = {"query_pre_attn_scalar": 32, "sliding_window": 8}
_LOCAL_AND_GLOBAL = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
}
FAMILIES = {
    "Llama 2": ("llama", lambda: sentencepiece(prepend=True), {}, {}),
    "Llama 3": (
        "llama",
        lambda: byte_level(vocabulary.LLAMA_3, ignore_merges=True),
        {},
        {"rope_parameters": _LLAMA_3 | {"original_max_position_embeddings": 64, "rope_theta": 5e4}},
    ),
    "Mistral": (
        "mistral",
        lambda: sentencepiece(metaspace="first"),
        {"tokenizer_class": "LlamaTokenizer", "legacy": False},
        {},
    ),
    "Mistral Nemo": ("mistral", lambda: byte_level(vocabulary.TEKKEN, ignore_merges=True), {}, {}),
    "SmolLM2": (
        "llama",
        lambda: byte_level(pre_tokenizers.Digits(individual_digits=True)),
        {},
        {"tie_word_embeddings": True, "attention_bias": True},
    ),
    "SmolLM3": ("smollm3", lambda: byte_level(vocabulary.LLAMA_3), {}, {"num_hidden_layers": 4}),
    "Qwen 2": (
        "qwen2",
        lambda: byte_level(vocabulary.QWEN, nfc=True),
        {"tokenizer_class": "Qwen2Tokenizer"},
        {
            "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e6}
            | {"original_max_position_embeddings": 512},
            "head_dim": 16,
        },
    ),
    "Qwen 3": ("qwen3", lambda: byte_level(vocabulary.QWEN, nfc=True), {}, {}),
    "Gemma 2": ("gemma2", sentencepiece, {"tokenizer_class": "GemmaTokenizer"}, _GEMMA),
    "Gemma 3": (
        "gemma3_text",
        sentencepiece,
        {"tokenizer_class": "GemmaTokenizer"},
        _GEMMA | {"num_hidden_layers": 6, "rope_parameters": _LOCAL_AND_GLOBAL},
    ),
    "Phi-3": ("phi3", lambda: sentencepiece(prepend=True), {}, {"head_dim": 16}),
    "Phi-4-mini": (
        "phi3",
        lambda: byte_level(vocabulary.GPT_4O),
        {},
        {
            "hidden_size": 128,
            "original_max_position_embeddings": 512,
            "rope_parameters": _LONG | {"partial_rotary_factor": 0.75, "rope_theta": 1e4},
        },
    ),
}
"""The `model_type`, the tokenizer and its settings, and what else the config has."""


def write_family(folder, name):
    family, make_tokenizer, settings, changes = FAMILIES[name]
    tokenizer = make_tokenizer()
    tokenizer.add_special_tokens(_SPECIAL)
    strips = name == "Phi-3"
    tokenizer.add_special_tokens([AddedToken(m, rstrip=strips, normalized=False) for m in _MARKERS])
    tokenizer.add_tokens([AddedToken("<tool>", rstrip=strips, normalized=False)])
    bos, eos = map(tokenizer.token_to_id, ("<s>", "<|end|>"))
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", bos)]
    )
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 32}
    config = AutoConfig.for_model(
        family,
        vocab_size=tokenizer.get_vocab_size() + 5,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        bos_token_id=bos,
        eos_token_id=eos,
        pad_token_id=None,
        **sizes | changes,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for weight in model.parameters():
        weight += 0.12 * torch.randn_like(weight)
    model.save_pretrained(folder, max_shard_size="200KB")
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<s>", "eos_token": "<|end|>", "unk_token": "<unk>", "pad_token": "<unk>"}
    usual = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": _TEMPLATE, **named}
    (folder / "tokenizer_config.json").write_text(
        json.dumps(usual | {"mask_token": None} | settings)
    )
    return model.eval()
