"""Tiny bases with any of trl's chat templates, or of any architecture. Nothing is downloaded."""

import json
import re
from importlib.resources import files

from tests.support.tiny import CHAT_TEMPLATE, tiny_tokenizer, write_tiny_model

TEMPLATES = {
    path.name.removesuffix(".jinja"): path
    for path in sorted((files("trl") / "chat_templates").iterdir(), key=lambda path: path.name)
    if path.name.endswith(".jinja")
}
_MARKER = re.compile(r"<[^<>\s'\"{}+~]{2,40}>|\[/?[A-Z_]{4,}\]")
_STOPS = re.compile(
    r"<.(im_end|eot|eot_id|return|call|observation|END_OF_TURN_TOKEN|content_model_end_sampling"
    r"|end.of.sentence).>|<(end_of_turn|end_of_utterance|turn\||\|tool_response|/assistant)>"
)


def write_with_template(folder, template, *, weights=True):
    """Its markers are tokens, two newlines are one, and its config lists where answers end."""
    text = TEMPLATES[template].read_text("utf-8") if template in TEMPLATES else template
    markers = sorted(set(_MARKER.findall(text)))
    stops = list(filter(_STOPS.fullmatch, markers))
    stops += ["<|user|>"] * ("<|observation|>" in stops)
    stops += ["<|end|>"] * ("<|end|>" in markers and not stops)
    tokenizer = tiny_tokenizer(text, markers)
    tokenizer.add_special_tokens({"bos_token": "<s>", "eos_token": "</s>"})
    if weights:
        write_tiny_model(folder, tokenizer=tokenizer, stops=["</s>", *stops])
    else:
        tokenizer.save_pretrained(folder)
        config = {"model_type": "llama", "eos_token_id": tokenizer.convert_tokens_to_ids(stops)}
        (folder / "config.json").write_text(json.dumps(config))
    return folder


_SMALL = {
    **dict.fromkeys(("hidden_size", "n_embd", "word_embed_proj_dim", "out_hidden_size"), 64),
    **dict.fromkeys(
        ("num_hidden_layers", "depth", "num_key_value_heads", "num_experts_per_tok"), 2
    ),
    **dict.fromkeys(("num_attention_heads", "num_heads"), 4),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 4),
    **dict.fromkeys(("head_dim", "global_head_dim", "hidden_size_per_layer_input"), 16),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "intermediate_size_mlp"), 128),
    **dict.fromkeys(("moe_intermediate_size", "shared_intermediate_size"), 32),
    **dict.fromkeys(("shared_expert_intermediate_size", "kv_lora_rank", "q_lora_rank"), 32),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "v_head_dim"), 16),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
    **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "rotary_dim"), 8),
}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
_MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 8, "mamba_chunk_size": 16}
_GRANITE = _MAMBA | {"layer_types": ["mamba", "attention"]}
_LATENT = {"num_key_value_heads": 4, "head_dim": 8}

ARCHITECTURES = {
    **{
        f"{name}ForCausalLM": {}
        for name in (
            *("Llama", "Mistral", "Qwen2", "Qwen3", "Gemma", "Gemma2", "Gemma3", "Phi", "Phi3"),
            *("Olmo2", "Olmo3", "Granite", "Cohere", "Cohere2", "SmolLM3", "Glm4", "Starcoder2"),
            *("StableLm", "GPTNeoX", "OPT", "Bloom", "Falcon", "GPTJ"),
            *("Mixtral", "Qwen2Moe", "Qwen3Moe", "Olmoe", "GraniteMoe", "GptOss", "Glm4Moe"),
            *("Phimoe", "Llama4"),
        )
    },
    "GPT2LMHeadModel": {},
    "DeepseekV3ForCausalLM": _LATENT,
    "Lfm2ForCausalLM": {"layer_types": ["conv", "full_attention"]},
    "Qwen3NextForCausalLM": _LINEAR,
    "GraniteMoeHybridForCausalLM": _GRANITE,
    "GraniteMoeHybridForCausalLM, dense": _GRANITE | {"num_local_experts": 0},
    "Qwen3_5ForConditionalGeneration": {"text_config": _LINEAR},
    "Qwen3_5MoeForConditionalGeneration": {"text_config": _LINEAR},
    "Qwen2_5_VLForConditionalGeneration": {"text_config": {"rope_parameters": _MROPE}},
    "Qwen3VLForConditionalGeneration": {"text_config": {"rope_parameters": _MROPE}},
    "Qwen3VLMoeForConditionalGeneration": {"text_config": {"rope_parameters": _MROPE}},
    "Mistral3ForConditionalGeneration": {},
    "Gemma3ForConditionalGeneration": {},
    "Gemma4ForConditionalGeneration": {
        "text_config": {"pad_token_id": 0},
        "vision_config": {},
        "audio_config": {},
    },
    "LlavaForConditionalGeneration": {},
    "Idefics3ForConditionalGeneration": {},
    "Llama4ForConditionalGeneration": {},
    "Qwen2AudioForConditionalGeneration": {"audio_config": {"d_model": 40, "encoder_layers": 1}},
}


def model_class(architecture):
    import transformers

    return getattr(transformers, architecture.partition(",")[0])


def write_architecture(folder, architecture, **sizes):
    import torch

    from soupctl_reconcilers.llm.boundary import quiet

    tokenizer, named = tiny_tokenizer(CHAT_TEMPLATE), model_class(architecture)
    tokens = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": None}
    tokens |= dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), len(tokenizer) + 8)
    with quiet():
        torch.manual_seed(0)
        given = ARCHITECTURES.get(architecture, {})
        config = _small(named.config_class(), _SMALL | tokens, given, sizes)
        named(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folder


def _small(usual, sizes, given, wanted):
    """`wanted` are sizes of the language model, which outrank the others."""
    from transformers import CONFIG_MAPPING, PreTrainedConfig

    own = usual.to_dict()

    def known(values):
        named = {usual.attribute_map.get(key, key): size for key, size in values.items()}
        return {key: size for key, size in named.items() if key in own}

    settings = known(sizes) | given | known(wanted)
    if "layer_types" in settings:
        settings["layer_types"] = given["layer_types"] * (settings["num_hidden_layers"] // 2)
    for key, kind in usual.sub_configs.items():
        part = getattr(usual, key)
        if part is not None or key in given:
            part = part or (kind if issubclass(kind, PreTrainedConfig) else CONFIG_MAPPING[key])()
            settings[key] = _small(part, sizes, given.get(key, {}), wanted if "text" in key else {})
    return type(usual)(**settings)
