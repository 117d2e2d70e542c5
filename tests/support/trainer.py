"""A quick stand-in for a user's trainer: `trainer.py BASE DATA OUT [FAULT]`. It needs no torch.

Its one update is seeded by the rows, so other rows give other weights.
"""

import json
import os
import sys
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

base, data, out = map(Path, sys.argv[1:4])
fault, rows = "".join(sys.argv[4:5]), (data / "train.jsonl").read_bytes()
seen = {"rows": rows.decode(), "env": dict(os.environ), "arguments": sys.argv[4:]}
seen |= {
    "here": sorted(map(str, Path().rglob("*"))),
    "base": sorted(p.name for p in base.iterdir()),
}
if log := os.environ.get("TRAINER_LOG"):
    with Path(log).open("a") as file:
        print(json.dumps(seen), file=file)

draw, width = (
    np.random.default_rng(zlib.crc32(rows + fault.encode())),
    32 if fault == "narrow" else 64,
)
factors = {"A": draw.normal(0, 0.1, (2, width)), "B": draw.normal(0, 0.1, (64, 2))}
factors["B"] *= {"nan": np.nan, "zero": 0}.get(fault, 1)
layer = "base_model.model.model.layers.0.self_attn.q_proj"
weights = out / "adapter_model.safetensors"
save_file({f"{layer}.lora_{k}.weight": v.astype("f4") for k, v in factors.items()}, weights)
config = {
    "peft_type": "LORA",
    "r": 2,
    "lora_alpha": 2,
    "target_modules": ["layers.0.self_attn.q_proj"],
}
config["base_model_name_or_path"] = "acme/other" if fault == "other" else str(base)
(out / "adapter_config.json").write_text(json.dumps(config))
(out / "training_args.bin").write_bytes(b"a pickle")

if fault == "pickle":
    weights.rename(out / "adapter_model.bin")
if fault == "link":
    weights.symlink_to(weights.rename(out / "elsewhere"))
if fault == "nested":
    (out / "final").mkdir()
    weights.rename(out / "final" / weights.name)
if fault == "base":
    (base / "config.json").write_text((base / "config.json").read_text() + " ")
