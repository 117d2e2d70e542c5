"""Soup's `soup.yaml`, with the defaults of Soup 0.77."""

from soupctl.convert.conversion import Conversion

_TASKS = {task: task for task in ("sft", "pretrain", "dpo", "kto", "orpo", "grpo")} | {"ipo": "dpo"}
_RECOGNISED = ("auto", "alpaca", "sharegpt", "chatml", "dpo", "kto", "plaintext")
_ASSUMED_BATCH = 4


def convert(into: Conversion) -> None:
    into.config.choice("modality", {"text": "text"}, "text")
    into.base("base")
    _objective(into)
    _data(into)
    _lora(into)
    into.number("epochs", "training.epochs", 3)
    _batch(into)
    into.number("learningRate", "training.lr", 2e-5)
    into.schedule("training.scheduler", "cosine", "training.warmup_ratio", 0.03)
    into.number("weightDecay", "training.weight_decay", 0.01)
    into.number("maxGradNorm", "training.max_grad_norm", 1)
    into.number("maxLength", "data.max_length", 2048)
    into.number("seed", "training.seed", 42)
    _quantization(into)
    into.execution("training.")
    into.cuts_long_rows()


def _objective(into: Conversion) -> None:
    method, task = into.config.choice("task", _TASKS, "sft"), into.config.text("task")
    into.put("method", method, "task")
    if task == "ipo":
        into.put("lossType", "ipo", "task")
        into.number("beta", "training.ipo_tau", 0.1)
    elif method not in ("sft", "pretrain"):
        into.number("beta", f"training.{method}_beta", 0.1)
    if method == "grpo":
        into.number("generations", "training.num_generations", 4)
        into.adapter.put("train.rewards", ["exactMatch"], "In place of Soup's reward function.")
        into.leave("training.reward_fn", "`exactMatch` stands in for it: choose your `rewards`")


def _data(into: Conversion) -> None:
    for path in into.config.names("data.train") or [into.config.needed("data.train")]:
        into.dataset(path, into.source(path))
    into.holdout("data.val_split", 0.1)
    if (into.config.text("data.format") or "auto") not in _RECOGNISED:
        into.leave("data.format", "`soupctl validate` says whether the layout is recognised")
    if into.config.flag("data.train_on_responses_only") is False:
        into.leave("data.train_on_responses_only", "only answers are trained on")


def _lora(into: Conversion) -> None:
    into.number("lora.rank", "training.lora.r", 64)
    into.number("lora.alpha", "training.lora.alpha", 16)
    into.number("lora.dropout", "training.lora.dropout", 0.05)
    key = "training.lora.target_modules"
    if (targets := into.config.names(key)) in (None, ["auto"]):
        targets = None
        into.notes.append(
            "Soup's `target_modules: auto` is `q_proj` and `v_proj` for Llama, Qwen and Mistral. "
            "For another architecture, check `targetModules`."
        )
    into.put("lora.targetModules", targets, key, ["q_proj", "v_proj"])
    into.switch("lora.useDora", "training.lora.use_dora")
    into.switch("lora.useRslora", "training.lora.use_rslora")


def _batch(into: Conversion) -> None:
    key = "training.batch_size"
    rows = None if into.config.text(key) == "auto" else into.config.number(key)
    if rows is None:
        rows = _ASSUMED_BATCH
        into.leave(key, f"`auto` depends on the GPU, so {rows} is assumed")
    into.batch(key, rows, "training.gradient_accumulation_steps", 4)


def _quantization(into: Conversion) -> None:
    key = "training.quantization"
    if (given := into.config.text(key)) in (None, "4bit", "8bit"):
        into.put("quantization", given, key, "4bit")
    elif given != "none":
        into.leave(key, "`quantization` is `4bit` or `8bit`")
