"""Writes a Llama or Qwen folder as a GGUF model: llama.cpp's builds have no converter."""

import json
import sys
from pathlib import Path

import gguf
from safetensors.torch import load_file


def write_gguf_base(folder, target, dtype="float32"):
    config, settings, tokenizer = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("config", "tokenizer_config", "tokenizer")
    )
    family, layers = config["model_type"], config["num_hidden_layers"]
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    head = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(target, family)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    _add_tokenizer(writer, tokenizer, settings, config["vocab_size"])
    template = folder / "chat_template.jinja"
    writer.add_chat_template(
        template.read_text() if template.exists() else settings["chat_template"]
    )

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for shard in folder.glob("*.safetensors"):
        for name, tensor in load_file(shard).items():
            values = tensor.float().numpy()
            count = heads if "q_proj" in name else kv_heads if "k_proj" in name else None
            if count and family == "llama":
                values = (
                    values.reshape(count, 2, head // 2, -1).swapaxes(1, 2).reshape(values.shape)
                )
            stored = values.astype(dtype) if values.ndim == 2 else values
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def _add_tokenizer(writer, tokenizer, settings, size):
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    texts = {number: text for text, number in ids.items()}
    tokens = [texts.get(number, f"[PAD{number}]") for number in range(size)]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe" if tokenizer["model"].get("ignore_merges") else "smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if text in special else kinds.NORMAL for text in tokens])
    merges = tokenizer["model"]["merges"] or ["Ċ Ċ"]
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_bos_token_id(ids[settings.get("bos_token") or settings["eos_token"]])
    writer.add_add_bos_token(False)


if __name__ == "__main__":
    write_gguf_base(Path(sys.argv[1]), Path(sys.argv[2]), "float16")
