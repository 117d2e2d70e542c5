"""Trains with Unsloth, as an Adapter's own command. It has never been run.

command: [python, train.py, "{base}", "{data}", "{out}"]
files: [train.py]
"""

import sys

from unsloth import FastLanguageModel

# isort: split
# Unsloth patches trl, so it must be imported first.
from datasets import load_dataset
from trl import SFTConfig, SFTTrainer

base, data, out = sys.argv[1:]
model, tokenizer = FastLanguageModel.from_pretrained(base)
model = FastLanguageModel.get_peft_model(model, r=16)
rows = load_dataset(data, split="train").map(
    lambda row: {"text": tokenizer.apply_chat_template(row["messages"], tokenize=False)},
    remove_columns=["messages"],
)
SFTTrainer(model, SFTConfig("run"), train_dataset=rows, processing_class=tokenizer).train()
model.save_pretrained(out)
