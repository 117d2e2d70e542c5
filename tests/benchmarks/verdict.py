"""From nothing to a signed release, beside a bare script: `python -m tests.benchmarks.verdict`.

The model is tiny, so this is what soupctl costs around the steps. The script only trains and saves.
"""

import os
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import SOUPCTL, compile_as_pip_would, race
from tests.support import tiny
from tests.support.harness import Workspace

STEPS, BATCH = 20, 16
SCRIPT = f"""\
import csv

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("models/tiny")
model = AutoModelForCausalLM.from_pretrained("models/tiny")
model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-3)
rows = [
    [dict(role="user", content=row["text"]), dict(role="assistant", content=row["queue"])]
    for row in csv.DictReader(open("data/tickets.csv"))
]
for step in range({STEPS}):
    chats = [rows[(step * {BATCH} + n) % len(rows)] for n in range({BATCH})]
    batch = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    model(**batch, labels=labels).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
model.save_pretrained("out")
"""


def main(top):
    compile_as_pip_would()
    os.environ["XDG_CONFIG_HOME"] = str(top / "config")
    tiny.write_tiny_model(top / "tiny")
    workspace = Workspace(top / "workspace")
    workspace.declare_router(top / "tiny")
    workspace.edit("adapter/router", {"train.maxSteps": STEPS, "train.batchSize": BATCH})
    workspace.write("train.py", SCRIPT)
    workspace.commit()
    afresh = 'rm -rf soupctl.lock .soupctl dist && "$0" apply --auto-approve 2>&1'
    commands = {"script": [sys.executable, "train.py"], "apply": ["sh", "-c", afresh, SOUPCTL]}
    timings = race({name: (command, workspace.root) for name, command in commands.items()})
    for name, timing in timings.items():
        ratio = timing.seconds / timings["script"].seconds
        print(f"{name:6} {timing.seconds:5.2f} s {ratio:5.2f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve())
