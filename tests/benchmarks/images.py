"""Three epochs on drawn receipts, beside a plain peft loop: `python -m tests.benchmarks.images`.

Both are whole processes, on SmolVLM-256M in fp32, with the same rows, batches and LoRA. With
`agree WORKSPACE`, stock peft answers the gate's rows where `examples/receipts` was applied.
"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.timing import SOUPCTL
from tests.support.exam import evidence
from tests.support.harness import REPOSITORY, Workspace

MODEL, RECEIPTS = "HuggingFaceTB/SmolVLM-256M-Instruct", 40


def stock():
    import torch
    from transformers import AutoModelForMultimodalLM, AutoProcessor

    processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
    return processor, AutoModelForMultimodalLM.from_pretrained(MODEL, dtype=torch.float32)


def inputs_for(processor, files, answers):
    from PIL import Image

    parts = [{"type": "image"}, {"type": "text", "text": "Read this receipt."}]
    turns = [{"role": "user", "content": parts}]
    prompt = processor.apply_chat_template(turns, add_generation_prompt=True)
    images = [[Image.open(file)] for file in files]
    texts = [prompt + answer for answer in answers]
    return processor(text=texts, images=images, padding=True, return_tensors="pt")


def plain_loop(table):
    import torch
    from peft import LoraConfig, get_peft_model

    processor, model = stock()
    targets = r".*text_model.*_proj"
    model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules=targets)).train()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    asked = inputs_for(processor, [table.parent / rows[0]["image"]], [""])["input_ids"].shape[1]
    for batch in [rows[at : at + 8] for at in range(0, len(rows), 8)] * 3:
        answers = [f" {row['completion']}<end_of_utterance>" for row in batch]
        inputs = inputs_for(processor, [table.parent / row["image"] for row in batch], answers)
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        labels[:, :asked] = -100
        model(**inputs, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def agreement(root):
    """Return on how many of the gate's rows stock peft gives the release's very answer."""
    from peft import PeftModel

    (processor, base), workspace = stock(), Workspace(root)
    model = PeftModel.from_pretrained(base, root / "dist/reader/1.0.0")
    [check] = workspace.show("gate/quality/reader")["checks"]
    _, rows = evidence(workspace, check["adapterScore"])
    alike = 0
    for row in rows:
        [medium] = next(t["media"] for t in row["record"]["messages"] if "media" in t)
        inputs = inputs_for(processor, [workspace.blob(medium["digest"])], [""])
        tokens = model.generate(**inputs, max_new_tokens=56, do_sample=False)
        said = processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        alike += said.strip() == row["output"].strip()
    return f"stock peft gives the same answer on {alike} of {len(rows)} rows"


def seconds(*command, folder):
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main(root):
    seconds(
        sys.executable, REPOSITORY / "examples/receipts/draw.py", "data", str(RECEIPTS), folder=root
    )
    workspace, unsplit = Workspace(root), {"do_image_splitting": False}
    workspace.declare("model/smolvlm", {"source": f"hf://{MODEL}", "processorArgs": unsplit})
    workspace.declare("dataset/receipts", {"source": "data/receipts.csv"})
    train = {"dataset": "receipts", "epochs": 3, "batchSize": 8, "learningRate": 1e-3}
    workspace.declare(
        "adapter/reader", {"model": "smolvlm", "train": train | {"precision": "fp32"}}
    )
    workspace.apply("--target", "model/smolvlm")
    ours = seconds(SOUPCTL, "apply", "--auto-approve", folder=root)
    plain = seconds(sys.executable, "-m", __spec__.name, "plain", root, folder=REPOSITORY)
    print(f"soupctl {ours:.0f} s, the plain loop {plain:.0f} s: {plain / ours:.2f} times as fast")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["plain", root]:
            plain_loop(Path(root, "data/receipts.csv"))
        case ["agree", root]:
            print(agreement(Path(root)))
        case _:
            with tempfile.TemporaryDirectory() as folder:
                main(Path(folder))
