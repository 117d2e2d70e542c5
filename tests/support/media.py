"""Tiny random models that take images or audio, and files for them.

The task: each picture is of one colour, with a little noise, and the colour decides its queue.
"""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support.tiny import QUEUES, tiny_tokenizer

COLOURS = dict(zip(QUEUES, [(220, 30, 30), (30, 220, 30), (30, 30, 220)], strict=True))
QUESTION = "please sort this"
_TEMPLATE = """\
{%- for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}
    {%- if message.content is string %}{{ message.content }}{% else %}
        {%- for part in message.content %}{{ part.text if part.type == 'text' else 'MEDIUM' }}
        {%- endfor %}
    {%- endif %}{{ '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""
_LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
_VISION = _LAYERS | {"num_hidden_layers": 2, "image_size": 32, "patch_size": 8}
_SQUARE = {"height": 32, "width": 32}


def picture(number, size=(40, 30)):
    """Return a PNG that no other number gives, and its queue."""
    queue = [*QUEUES][number % len(QUEUES)]
    noise = np.random.default_rng(number).integers(-25, 25, (size[1], size[0], 3))
    return saved(Image.fromarray((noise + COLOURS[queue]).astype(np.uint8))), queue


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tone(hertz, seconds=0.5, rate=16000, channels=1, kind="WAV"):
    import soundfile

    wave = 0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)
    soundfile.write(file := io.BytesIO(), np.stack([wave] * channels, 1), rate, format=kind)
    return file.getvalue()


def write_pictures(workspace, count=48):
    rows = ["image,prompt,completion"]
    for number in range(count):
        data, queue = picture(number)
        workspace.write(f"data/scans/{number}.png", data)
        rows.append(f"scans/{number}.png,{QUESTION},{queue}")
    workspace.write("data/scans.csv", "\n".join(rows) + "\n")


def _tokenizer(placeholder, **tokens):
    tokenizer = tiny_tokenizer(_TEMPLATE.replace("MEDIUM", placeholder), list(tokens.values()))
    tokenizer._set_model_specific_special_tokens(tokens)
    text = _LAYERS | {"num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 8}
    ends = dict.fromkeys(("eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    return tokenizer, text | ends | {"vocab_size": len(tokenizer) + 64, "bos_token_id": None}


def _idefics3(t):
    tokenizer, text = _tokenizer("<image>", image_token="<image>")
    edge = {"longest_edge": 32}
    images = t.Idefics3ImageProcessorPil(size={"longest_edge": 64}, max_image_size=edge)
    config = t.Idefics3Config(
        text_config=text | {"model_type": "llama"},
        vision_config=_VISION,
        scale_factor=2,
        image_token_id=tokenizer.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return config, t.Idefics3Processor(images, tokenizer, image_seq_len=4)


def _llava(t):
    tokenizer, text = _tokenizer("<image>", image_token="<image>")
    images = t.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=_SQUARE)
    config = t.LlavaConfig(
        text_config=text | {"model_type": "llama"},
        vision_config=_VISION | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.image_token_id,
    )
    extra = {"num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
    return config, t.LlavaProcessor(images, tokenizer, patch_size=8, **extra)


def _gemma3(t):
    tokenizer, text = _tokenizer("<boi>", boi_token="<boi>", eoi_token="<eoi>", image_token="<img>")
    config = t.Gemma3Config(
        text_config=text,
        vision_config=_VISION,
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    return config, t.Gemma3Processor(
        t.Gemma3ImageProcessorPil(size=_SQUARE), tokenizer, image_seq_length=4
    )


def _qwen2_audio(t):
    tokenizer, text = _tokenizer(
        "<a><audio></a>", audio_bos_token="<a>", audio_token="<audio>", audio_eos_token="</a>"
    )
    hearing = {"d_model": 32, "encoder_layers": 2, "encoder_attention_heads": 4}
    hearing |= {"encoder_ffn_dim": 64, "num_mel_bins": 16, "max_source_positions": 50}
    config = t.Qwen2AudioConfig(
        text_config=text | {"model_type": "qwen2"},
        audio_config=hearing,
        audio_token_index=tokenizer.audio_token_id,
    )
    extractor = t.WhisperFeatureExtractor(feature_size=16, chunk_length=1)
    return config, t.Qwen2AudioProcessor(extractor, tokenizer)


FAMILIES = {"idefics3": _idefics3, "llava": _llava, "gemma3": _gemma3, "qwen2_audio": _qwen2_audio}


def write_tiny_multimodal(folder, family="idefics3"):
    import torch
    import transformers

    from soupctl_reconcilers.llm.boundary import quiet

    if family == "idefics3" and getattr(transformers.Idefics3ImageProcessorPil, "is_dummy", False):
        pytest.skip("this version of transformers needs torchvision for Idefics3")
    with quiet(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config, processor = FAMILIES[family](transformers)
        model = transformers.AutoModelForMultimodalLM.from_config(config).requires_grad_(False)
        for weight in (each for each in model.parameters() if each.dim() > 1):
            weight.normal_(std=0.15)  # Gemma's projector begins as zeros, which would hide all.
        processor.chat_template = processor.tokenizer.chat_template
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
    (folder / "README.md").write_text("---\nlicense: apache-2.0\n---\n")
    return folder
