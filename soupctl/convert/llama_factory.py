"""A LLaMA-Factory config, whose datasets are described in its `dataset_info.json`."""

import posixpath

from soupctl.convert.config import Config
from soupctl.convert.conversion import Conversion

_STAGES = {"sft": "sft", "pt": "pretrain", "dpo": "dpo", "kto": "kto"}
_LOSSES = {"sigmoid": "dpo", "hinge": "dpo", "ipo": "dpo", "orpo": "orpo"}
_AS_TURNS = {"alpaca": False, "sharegpt": True, "openai": True}
_PARTS = {
    **{part: part for part in ("prompt", "messages", "history", "system", "tools")},
    **{part: part for part in ("chosen", "rejected")},
    "query": "input",
    "response": "completion",
    "kto_tag": "label",
}


def convert(run: Conversion) -> None:
    config = run.config
    config.choice("finetuning_type", {"lora": "lora"}, "lora")
    if config.flag("do_train") is False:
        raise config.error("do_train", "this config trains nothing", "name a training config")
    run.base("model_name_or_path")
    run.pin("model_revision")
    _datasets(run, _objective(run))
    run.holdout("val_size")
    _lora(run)
    run.length("num_train_epochs", 3)
    key = "per_device_train_batch_size"
    rows = config.number(key)
    run.batch(key, 8 if rows is None else rows, "gradient_accumulation_steps", 1)
    run.number("learningRate", "learning_rate", 5e-5)
    run.schedule("lr_scheduler_type", "linear", "warmup_ratio", 0)
    run.number("weightDecay", "weight_decay", 0)
    run.number("maxGradNorm", "max_grad_norm", 1)
    run.number("maxLength", "cutoff_len", 2048)
    run.number("seed", "seed", 42)
    if (bits := config.number("quantization_bit")) in (4, 8):
        run.put("quantization", f"{bits}bit", "quantization_bit")
    elif bits:
        run.omit("quantization_bit", "`quantization` is `4bit` or `8bit`")
    run.precision()
    run.execution()
    run.cuts_long_rows()


def _objective(run: Conversion) -> str:
    method = run.config.choice("stage", _STAGES, "sft")
    if method == "dpo":
        method = run.config.choice("pref_loss", _LOSSES, "sigmoid")
    run.put("method", method, "stage")
    if method == "dpo":
        run.put("lossType", run.config.text("pref_loss"), "pref_loss")
    if method in ("dpo", "kto", "orpo"):
        run.number("beta", "pref_beta", 0.1)
    if method == "kto":
        run.number("desirableWeight", "kto_chosen_weight")
        run.number("undesirableWeight", "kto_rejected_weight")
    return method


def _datasets(run: Conversion, method: str) -> None:
    config = run.config
    folder = config.text("dataset_dir") or "data"
    listing = posixpath.join(folder, "dataset_info.json")
    if not (found := run.find(listing)):
        message = f"there is no {listing}, which says where the datasets are"
        raise config.error("dataset", message, "run this in the folder that LLaMA-Factory runs in")
    info = Config(found)
    for name in config.names("dataset") or [config.needed("dataset")]:
        if repository := info.text(f"{name}.hf_hub_url"):
            sources = run.on_hub(repository)
        elif file := info.text(f"{name}.file_name"):
            sources = run.source(posixpath.join(".", folder, file))
        else:
            message = f"{listing} gives `{name}` no `file_name` or `hf_hub_url`"
            raise config.error("dataset", message, "add one there, or mend the name")
        draft = run.dataset(name, sources)
        if columns := _columns(info, name, method):
            draft.put("columns", columns)
        for key in info.unread():
            if key.startswith(f"{name}."):
                run.omit(f"dataset_info.json: {key}", "a Dataset has no such setting")


def _columns(info: Config, name: str, method: str) -> dict[str, str]:
    """Empty where they have their usual names, which are recognised."""
    as_turns = info.choice(f"{name}.formatting", _AS_TURNS, "alpaca")
    paired = info.flag(f"{name}.ranking")
    if method == "pretrain":
        return {"text": info.text(f"{name}.columns.prompt") or "instruction"}
    given = {
        part: column
        for key, part in _PARTS.items()
        if (column := info.text(f"{name}.columns.{key}"))
    }
    usual = {"messages": "conversations"} if as_turns else {"prompt": "instruction"}
    if not (as_turns or paired):
        usual["completion"] = "output"
    return usual | given if given else {}


def _lora(run: Conversion) -> None:
    config = run.config
    run.number("lora.rank", "lora_rank", 8)
    run.number("lora.alpha", "lora_alpha", 2 * (config.number("lora_rank") or 8))
    run.number("lora.dropout", "lora_dropout", 0)
    targets = config.names("lora_target")
    run.put("lora.targetModules", "all-linear" if targets == ["all"] else targets, "lora_target")
    run.put("lora.modulesToSave", config.names("additional_target"), "additional_target")
    run.switch("lora.useDora", "use_dora")
    run.switch("lora.useRslora", "use_rslora")
