"""Converts the configs that Axolotl, LLaMA-Factory and Soup ship, and counts how they fare.

python -m tests.sweeps.configs FOLDER...

A folder is a checkout, or an unpacked wheel. Nothing is downloaded.
"""

import ast
import re
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML, YAMLError

from soupctl.convert.tools import TOOLS, convert
from soupctl_crds.diagnostics import SoupError

BATCH = {"sample_packing", "packing", "training.packing", "training.batch_size"}
OTHER_RUNS = re.compile(
    r"no LoRA adapter|finetuning_type|trains nothing|`dataset` is missing"  # No LoRA is trained.
    r"|another run than|cannot be trained on|no conversations|modality"
    r"|task: (asr|tts|embedding|reward_model)|stage: rm"
)


def texts(folder):
    for path in sorted(folder.rglob("*.y*ml")):
        yield path.read_text()
    for catalog in folder.rglob("recipes/catalog.py"):  # Soup's recipes are strings in Python.
        for node in ast.walk(ast.parse(catalog.read_text())):
            if isinstance(node, ast.keyword) and node.arg == "yaml_str":
                yield ast.literal_eval(node.value)


def is_config(text):
    try:
        settings = YAML(typ="safe").load(text)
    except YAMLError:
        return False
    if not isinstance(settings, dict):
        return False
    is_v1_lora = "train_dataset" in settings and "name: lora" in text  # LLaMA-Factory's new kind.
    return is_v1_lora or any(key in settings for key in TOOLS)


def outcome(path):
    """The verdict, and what caused it."""
    try:
        conversion = convert(path)
        conversion.drafts()
    except SoupError as error:
        message = error.diagnostics[0].message
        return ("not LoRA on text", []) if OTHER_RUNS.search(message) else ("refused", [message])
    left = {each.setting for each in conversion.omissions() if each.changes_result}
    if left - BATCH:
        return "settings left out", sorted(left - BATCH)
    return ("whole but for the batch" if left else "whole"), []


def main(folders):
    for folder in folders:
        verdicts, causes = Counter(), Counter()
        with TemporaryDirectory() as scratch, chdir(folder):
            path = Path(scratch) / "run.yaml"
            for text in filter(is_config, texts(Path())):
                path.write_text(text)
                verdict, why = outcome(path)
                verdicts[verdict] += 1
                causes.update(why)
        print(f"{folder}: {dict(verdicts.most_common())}")
        for cause, count in causes.most_common(10):
            print(f"  {count:3} {cause}")


if __name__ == "__main__":
    main(sys.argv[1:])
