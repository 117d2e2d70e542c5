"""The memory and time of writing a base of 4 GB as GGUF, beside reading the same base whole."""

import json
import math
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

_WIDTH, _INNER, _LAYERS, _VOCABULARY = 2048, 8192, 24, 128_256


def write_base(folder: Path) -> None:
    """It has the vocabulary of Llama 3, whose embeddings alone are 1 GB in fp32."""
    from soupctl_reconcilers.formats.gguf.vocabulary import LLAMA_3

    layer = {f"self_attn.{name}_proj": (_WIDTH, _WIDTH) for name in "qkvo"}
    layer |= {f"mlp.{name}_proj": (_INNER, _WIDTH) for name in ("gate", "up")}
    layer |= {"mlp.down_proj": (_WIDTH, _INNER), "input_layernorm": (_WIDTH,)}
    shapes = {
        f"model.layers.{n}.{name}": shape for n in range(_LAYERS) for name, shape in layer.items()
    }
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (_VOCABULARY, _WIDTH))
    header, end = {}, 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": offsets}
    block = np.random.default_rng(0).normal(0, 0.02, 1 << 22).astype("f2").tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text := json.dumps(header).encode()).to_bytes(8, "little") + text)
        file.writelines(block[: end - at] for at in range(0, end, len(block)))
    config = {"model_type": "llama", "vocab_size": _VOCABULARY, "num_hidden_layers": _LAYERS}
    config |= {"hidden_size": _WIDTH, "intermediate_size": _INNER, "num_attention_heads": 32}
    config |= {"max_position_embeddings": 8192, "rms_norm_eps": 1e-5}
    words = {f"token{number}": number for number in range(_VOCABULARY)}
    merges = [["token", str(number)] for number in range(280_000)]
    tokenizer = {
        "model": {"type": "BPE", "vocab": words, "merges": merges},
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": LLAMA_3}},
    }
    files = {"config": config, "tokenizer": tokenizer, "tokenizer_config": {"chat_template": ""}}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


def contend(who: str, folder: Path) -> None:
    began = time.monotonic()
    if who == "load_file":
        from safetensors.numpy import load_file

        load_file(folder / "model.safetensors")
    else:
        from tests.support.gguf_base import write_gguf_base

        write_gguf_base(folder, folder / "model.gguf", who).unlink()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{who:10} {peak:5.2f} GB {time.monotonic() - began:5.0f} s")


def main() -> None:
    with TemporaryDirectory() as folder:
        write_base(Path(folder))
        print(
            f"a base of {Path(folder, 'model.safetensors').stat().st_size / 1e9:.1f} GB", flush=True
        )
        for who in ("q8_0", "load_file"):
            subprocess.run([sys.executable, "-m", __spec__.name, who, folder], check=True)


if __name__ == "__main__":
    contend(sys.argv[1], Path(sys.argv[2])) if sys.argv[1:] else main()
