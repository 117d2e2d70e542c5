"""An Axolotl config, with its defaults of July 2026."""

import re

from soupctl.convert.conversion import Conversion
from soupctl.scaffold.drafts import Draft

_METHODS = {name: name for name in ("sft", "dpo", "kto", "orpo")} | {"ipo": "dpo"}
_FIELDS = {
    "field_messages": "messages",
    "field_tools": "tools",
    "field_chosen": "chosen",
    "field_rejected": "rejected",
    "type.field_system": "system",
    "type.field_instruction": "prompt",
    "type.field_prompt": "prompt",
    "type.field_input": "input",
    "type.field_output": "completion",
    "type.field_completion": "completion",
    "type.field_chosen": "chosen",
    "type.field_rejected": "rejected",
    "type.field_label": "label",
}


def convert(run: Conversion) -> None:
    config = run.config
    if config.text("adapter") not in ("lora", "qlora"):
        raise config.error("adapter", "this run trains no LoRA adapter", "set `adapter: lora`")
    run.base("base_model")
    run.pin("revision_of_model")
    entries = list(dict.fromkeys(key.partition(".")[0] for key in config.under("datasets[")))
    method = _objective(run, entries)
    for entry in entries or ["datasets[0]"]:
        _dataset(run, entry, method)
    run.holdout("val_set_size")
    _lora(run)
    run.length("num_epochs", 1)
    rows = config.number("micro_batch_size")
    if "batch_size" in config:
        run.number("batchSize", "batch_size")
    else:
        run.batch("micro_batch_size", 1 if rows is None else rows, "gradient_accumulation_steps", 1)
    config.needed("learning_rate")
    run.number("learningRate", "learning_rate")
    run.schedule("lr_scheduler", "cosine", "warmup_ratio", 0.03)
    run.number("weightDecay", "weight_decay", 0)
    run.number("maxGradNorm", "max_grad_norm", 1)
    run.number("maxLength", "sequence_len", 512)
    run.number("seed", "seed", 42)
    if method != "pretrain":
        _overflow(run)
    for bits in (8, 4):
        if config.flag(f"load_in_{bits}bit"):
            run.put("quantization", f"{bits}bit", f"load_in_{bits}bit")
    if config.flag("train_on_inputs"):
        run.omit("train_on_inputs", "only answers are trained on")
    run.precision()
    run.execution()


def _objective(run: Conversion, entries: list[str]) -> str:
    config = run.config
    method = config.choice("rl", _METHODS, "sft")
    raw = [entry for entry in entries if config.text(f"{entry}.type") == "completion"]
    if raw and raw != entries:
        message = "this run mixes raw text with conversations"
        raise config.error(f"{raw[0]}.type", message, "convert them as two runs")
    run.put("method", method := "pretrain" if raw else method, "rl")
    if config.text("rl") == "ipo":
        run.put("lossType", "ipo", "rl")
    if method in ("dpo", "kto", "orpo"):
        keys = ("trl.beta", "rl_beta", "dpo_beta", "orpo_alpha")
        run.number("beta", next((key for key in keys if key in config), "rl_beta"), 0.1)
    if method == "kto":
        run.number("desirableWeight", "kto_desirable_weight")
        run.number("undesirableWeight", "kto_undesirable_weight")
    return method


def _dataset(run: Conversion, entry: str, method: str) -> None:
    config = run.config
    path, files = config.needed(f"{entry}.path"), config.names(f"{entry}.data_files")
    if files and path in ("json", "csv", "parquet", "text"):  # The name of a loader.
        path = "."
    draft = run.dataset(files[0] if files and path == "." else path, run.source(path, files))
    if "hf://" in str(draft.spec["source"]) and (revision := config.text(f"{entry}.revision")):
        draft.put("revision", revision)
    if method == "pretrain":
        draft.put("columns.text", config.text(f"{entry}.field") or "text")
        return
    _columns(run, entry, draft, method)
    if system := config.text(f"{entry}.type.system_prompt"):
        draft.put("system", system)
    if (kind := config.text(f"{entry}.type")) and not kind.startswith("chat_template"):
        run.omit(f"{entry}.type", "rows are put in the model's chat template, not in this one")


def _columns(run: Conversion, entry: str, draft: Draft, method: str) -> None:
    given = {
        part: run.config.text(f"{entry}.{key}")
        for key, part in _FIELDS.items()
        if f"{entry}.{key}" in run.config
    }
    if not given:
        return
    if run.config.under(f"{entry}.type."):
        usual = {"sft": {"prompt": "instruction", "completion": "output"}}.get(
            method, {"prompt": "prompt"}
        )
    else:
        usual = {"messages": "messages"}
    if method in ("dpo", "orpo"):
        usual |= {"chosen": "chosen", "rejected": "rejected"}
    if method == "kto":
        usual |= {"completion": "completion", "label": "label"}
    if given != {"messages": "messages"} and given != {"messages": "conversations"}:
        draft.put("columns", usual | given)  # Those two are recognised, with any `tools` beside.


def _lora(run: Conversion) -> None:
    config = run.config
    for field, key in (("rank", "lora_r"), ("alpha", "lora_alpha")):
        config.needed(key)
        run.number(f"lora.{field}", key)
    run.number("lora.dropout", "lora_dropout", 0)
    key = "lora_target_modules"
    targets = config.names(key)
    if config.flag("lora_target_linear"):
        run.put("lora.targetModules", "all-linear", key)
        if targets:
            run.omit(key, "`all-linear` does not combine with names")
    elif not all(re.fullmatch(r"[\w.-]+", target) for target in targets or ()):
        run.omit(key, "`targetModules` takes names and no pattern, so all linear layers train")
    else:
        run.put("lora.targetModules", targets, key, ["q_proj", "v_proj"])
    run.put("lora.modulesToSave", config.names("lora_modules_to_save"), "lora_modules_to_save")
    run.switch("lora.useDora", "peft_use_dora")
    run.switch("lora.useRslora", "peft_use_rslora")


def _overflow(run: Conversion) -> None:
    key = "excess_length_strategy"
    if (given := run.config.text(key)) in (None, "drop"):
        run.put("overflow", given, key, "drop")
    elif given != "raise":
        run.omit(key, "long rows are refused, or dropped with `overflow: drop`")
