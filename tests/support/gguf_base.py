"""A model's folder as GGUF, for a Server that is given its `base`."""

import json

from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.formats.gguf import model
from soupctl_reconcilers.formats.gguf.vocabulary import Vocabulary


def write_gguf_base(folder, target, quantization="f32"):
    config, tokenizer, settings = (
        json.loads((folder / f"{name}.json").read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    file = folder / "chat_template.jinja"
    template = file.read_text() if file.exists() else settings["chat_template"]
    shards, words = (
        sorted(folder.glob("*.safetensors")),
        Vocabulary(tokenizer, settings, template, ()),
    )
    model.write(shards, config, words, target, quantization, Progress())
    return target
