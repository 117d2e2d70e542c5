"""Runs Axolotl or LLaMA-Factory on a config as it is, but for its base, its rows and its output.

Neither takes rows on its command line, so this is the `command` that `--keep-trainer` writes.
"""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from soupctl_crds.diagnostics import SoupError, suggest
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS

Json = dict[str, Any]
_ROWS = "rows.jsonl"


class Places(NamedTuple):
    base: Path
    data: Path
    out: Path
    checkpoints: Path


def launch(tool: str, config: Path, places: Places) -> int:
    """Return the trainer's exit code. It works in `checkpoints`, so that a next run resumes."""
    if tool not in TRAINERS:
        raise SoupError(f"there is no trainer `{tool}`", suggest(tool, TRAINERS))
    program, adapt = TRAINERS[tool]
    if not shutil.which(program):
        raise SoupError(f"there is no program `{program}`", "install it, and put it on PATH")
    yaml = YAML()  # It writes each value as it was typed, for tools that read YAML 1.1.
    yaml.preserve_quotes = True
    try:
        settings = dict(yaml.load(config))
    except (YAMLError, TypeError, ValueError):
        raise SoupError(f"{config} is not a training config", "mend it") from None
    if keys := [key for key in UNTRACKED if settings.get(key)]:
        key = keys[0]
        message = f"`{key}` brings in {UNTRACKED[key]} that would be missing from the lineage"
        raise SoupError(message, f"take it out of {config}")
    settings = {key: value for key, value in settings.items() if key not in LEFT_OUT}
    adapt(settings, places)
    yaml.dump(
        settings | {"output_dir": str(places.checkpoints)}, adapted := places.data / "run.yaml"
    )
    signal.signal(signal.SIGINT, lambda *_: None)  # The trainer gets it too, and may save first.
    environment = os.environ | {"AXOLOTL_DO_NOT_TRACK": "1"}
    if status := subprocess.call([program, "train", adapted], env=environment):
        return status if status > 0 else 128 - status
    for name in (CONFIG, WEIGHTS, "adapter_model.bin"):
        if (places.checkpoints / name).is_file():
            shutil.copyfile(places.checkpoints / name, places.out / name)
    return 0


UNTRACKED = {
    "lora_model_dir": "an adapter",
    "adapter_name_or_path": "an adapter",
    "ref_model_adapters": "an adapter",
    "ref_model": "a model",
    "reward_model": "a model",
    "pretraining_dataset": "rows",
    "tokens": "tokens",
    "add_tokens": "tokens",
    "add_special_tokens": "tokens",
}
"""The settings that are refused, and what each would bring in."""
LEFT_OUT = {
    *("base_model_config", "tokenizer_config", "revision_of_model", "model_revision"),
    *("test_datasets", "eval_dataset", "dataset_prepared_path", "tokenized_path"),
    *("max_samples", "mix_strategy", "interleave_probs", "chat_template_jinja"),
    *("hub_model_id", "push_to_hub", "resume_from_checkpoint", "overwrite_output_dir"),
    *("push_dataset_to_hub", "do_predict", "predict_with_generate"),
}
"""The settings that would bring in other files or rows, or publish what is not yet gated."""
_EVALUATION = (
    "eval_steps",
    "eval_strategy",
    "evals_per_epoch",
    "do_eval",
    "load_best_model_at_end",
    "early_stopping_patience",
    "early_stopping_steps",
)


def _axolotl(settings: Json, places: Places) -> None:
    is_orpo = settings.get("rl") == "orpo"
    first = _rewrite(places.data, _whole_pair if is_orpo else lambda row: row)
    if "text" in first:
        layout: Json = {"type": "completion", "field": "text"}
    elif "chosen" in first:
        layout = (
            {"type": "chat_template.argilla"}
            if is_orpo
            else {"type": "chat_template.default", "field_messages": "prompt"}
        )
    else:
        layout = {"type": "chat_template", "message_field_training": "weight"}
    rows = {"path": str(places.data / _ROWS), "ds_type": "json", "split": "train"}
    settings |= {
        "base_model": str(places.base),
        "datasets": [rows | layout],
        "auto_resume_from_checkpoints": True,
    }
    for key in ("chat_template", "chat_template_kwargs"):
        settings.pop(key, None)
    if "text" not in first:
        settings["chat_template"] = "tokenizer_default"
    if arguments := _first(places.data / "train.jsonl").get("chat_template_kwargs"):
        settings["chat_template_kwargs"] = arguments
    _evaluate_only_on(settings, "val_set_size")


def _llama_factory(settings: Json, places: Places) -> None:
    first = _rewrite(places.data, _sharegpt)
    entry: Json = {"columns": {"prompt": "text"}}
    if "text" not in first:
        columns = {
            name: name
            for name in ("messages", "tools", "chosen", "rejected", "kto_tag")
            if name in first
        }
        roles = {f"{role}_tag": role for role in ("user", "assistant", "system")}
        tags = {"role_tag": "role", "content_tag": "content", "observation_tag": "tool", **roles}
        entry = {
            "formatting": "sharegpt",
            "ranking": "chosen" in first,
            "columns": columns,
            "tags": tags,
        }
    info = {"soupctl": {"file_name": _ROWS, **entry}}
    (places.data / "dataset_info.json").write_text(json.dumps(info))
    settings |= {
        "model_name_or_path": str(places.base),
        "dataset_dir": str(places.data),
        "dataset": "soupctl",
        "overwrite_output_dir": not any(places.checkpoints.glob("checkpoint-*")),
    }
    _evaluate_only_on(settings, "val_size")


TRAINERS = {"axolotl": ("axolotl", _axolotl), "llama-factory": ("llamafactory-cli", _llama_factory)}


def _evaluate_only_on(settings: Json, share: str) -> None:
    """Both refuse to evaluate where no share of the training rows is left for it."""
    for key in () if settings.get(share) else _EVALUATION:
        settings.pop(key, None)


def _rewrite(data: Path, convert: Callable[[Json], Json]) -> Json:
    """Write the rows in the trainer's layout, and return the first."""
    with (data / "train.jsonl").open("rb") as rows, (data / _ROWS).open("w") as file:
        file.writelines(json.dumps(convert(json.loads(line))) + "\n" for line in rows)
    return _first(data / _ROWS)


def _first(rows: Path) -> Json:
    with rows.open("rb") as file:
        return dict(json.loads(file.readline()))


def _whole_pair(row: Json) -> Json:
    """Axolotl's ORPO reads each side as a whole conversation, with the system prompt apart."""
    turns = [turn for turn in row["prompt"] if turn["role"] != "system"]
    system = "\n\n".join(turn["content"] for turn in row["prompt"] if turn["role"] == "system")
    return {"system": system, **{side: [*turns, *row[side]] for side in ("chosen", "rejected")}}


def _sharegpt(row: Json) -> Json:
    if "text" in row:
        return {"text": row["text"]}
    turns = [*row.get("messages", ()), *row.get("prompt", ()), *row.get("completion", ())]
    sides: Json = {
        side: next(_plain(row[side][-1:])) for side in ("chosen", "rejected") if side in row
    }
    label = {"kto_tag": row["label"]} if "label" in row else {}
    tools = json.dumps([tool["function"] for tool in row["tools"]]) if "tools" in row else ""
    return {"messages": list(_plain(turns)), "tools": tools, **sides, **label}


def _plain(turns: list[Json]) -> Iterator[Json]:
    """LLaMA-Factory takes calls as a turn's JSON, and wants the results of several in one turn."""
    for is_a_result, group in groupby(turns, lambda turn: turn["role"] == "tool"):
        if is_a_result:
            yield {"role": "tool", "content": "\n".join(turn["content"] for turn in group)}
            continue
        for turn in group:
            if turn.get("weight") == 0 and turn["role"] == "assistant":
                message = "a row has a masked answer, which LLaMA-Factory would train on"
                raise SoupError(message, "train with Axolotl, or with soupctl's own trainer")
            if calls := [call["function"] for call in turn.get("tool_calls", ())]:
                yield {"role": "function_call", "content": json.dumps(calls, ensure_ascii=False)}
            else:
                thought = turn.get("reasoning_content")
                lead = f"<think>\n{thought}\n</think>\n\n" if thought else ""
                yield {"role": turn["role"], "content": lead + turn["content"]}
