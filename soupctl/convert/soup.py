"""Soup's `soup.yaml`, with the defaults of Soup 0.77."""

from soupctl.convert.conversion import Conversion
from soupctl.convert.datasets import instruction_and_input
from soupctl.convert.places import data_sources

_TASKS = {task: task for task in ("sft", "pretrain", "dpo", "kto", "orpo", "grpo")} | {"ipo": "dpo"}
_RECOGNISED = (
    "auto",
    "alpaca",
    "sharegpt",
    "chatml",
    "dpo",
    "kto",
    "plaintext",
    "llava",
    "sharegpt4v",
    "audio",
)
_OTHER_RUNS = ("asr", "video")
_ALPACA = {"prompt": "instruction", "completion": "output"}
_WITH_EXPERTS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
_ASSUMED_BATCH = 4


def convert(run: Conversion) -> None:
    run.config.choice("modality", {each: each for each in ("text", "vision", "audio")}, "text")
    run.base("base")
    run.config.accept("backend", "transformers")
    _objective(run)
    _data(run)
    _lora(run)
    run.number("epochs", "training.epochs", 3)
    _batch(run)
    run.number("learningRate", "training.lr", 2e-5)
    run.schedule("training.scheduler", "cosine", "training.warmup_ratio", 0.03)
    run.optimizer("training.optimizer")
    run.number("weightDecay", "training.weight_decay", 0.01)
    run.number("maxGradNorm", "training.max_grad_norm", 1)
    run.number("maxLength", "data.max_length", 2048)
    run.number("seed", "training.seed", 42)
    if run.config.flag("training.packing"):
        run.count_packs_in_rows("training.packing")
    _quantization(run)
    run.execution("training.")
    run.cuts_long_rows()


def _objective(run: Conversion) -> None:
    method, task = run.config.choice("task", _TASKS, "sft"), run.config.text("task")
    run.put("method", method, "task")
    if task == "ipo":
        run.put("lossType", "ipo", "task")
        run.number("beta", "training.ipo_tau", 0.1)
    elif method not in ("sft", "pretrain"):
        run.number("beta", f"training.{method}_beta", 0.1)
    if method == "grpo":
        run.number("generations", "training.num_generations", 4)
        run.adapter.put("train.rewards", ["exactMatch"], "In place of Soup's reward function.")
        run.omit("training.reward_fn", "`exactMatch` stands in for it: choose your `rewards`")


def _data(run: Conversion) -> None:
    if (layout := run.config.text("data.format") or "auto") in _OTHER_RUNS:
        message = f"`format: {layout}` has no conversations that can be trained on"
        raise run.config.error("data.format", message, "convert another run")
    if layout not in _RECOGNISED:
        run.omit("data.format", "`soupctl validate` says whether the layout is recognised")
    for path in run.config.names("data.train") or [run.config.needed("data.train")]:
        dataset = run.dataset(path, data_sources(path, run.config.path))
        if dataset.is_bare_hub:
            dataset.draft.put("split", "train")
        names = dataset.column_names() if layout == "auto" else ()
        if layout == "alpaca" or set(_ALPACA.values()) <= set(names or ()):
            prompts = instruction_and_input("instruction", "input")
            dataset.lay_out(_ALPACA, {"system": "system"}, prompts)
        elif names is None:
            run.notes.append(
                f"If {dataset} is Alpaca, Soup puts one line break before `input`, and not two."
            )
    run.holdout("data.val_split", 0.1)
    if template := run.config.text("data.chat_template"):
        if "{%" in template or "{{" in template:
            run.model.put("chatTemplate", template)
        else:
            run.omit("data.chat_template", "the model's own is used, or the Model's `chatTemplate`")
    if run.config.flag("data.train_on_responses_only") is False:
        run.omit("data.train_on_responses_only", "only answers are trained on")


def _lora(run: Conversion) -> None:
    if misplaced := run.config.under("lora."):
        if run.config.under("training.lora."):
            raise run.config.error(misplaced[0], "`lora` is also under `training`", "keep one")
        run.config.move("lora.", "training.lora.")
    run.number("lora.rank", "training.lora.r", 64)
    run.number("lora.alpha", "training.lora.alpha", 16)
    run.number("lora.dropout", "training.lora.dropout", 0.05)
    key = "training.lora.target_modules"
    targets = run.config.names(key) if run.config.is_list(key) else run.config.text(key)
    if run.config.flag("training.moe_lora"):
        targets = _WITH_EXPERTS
        run.notes.append(
            "`targetModules` is what Soup adapts if the base is a mixture of experts. "
            "Soup also adds a loss that balances the experts, and soupctl does not."
        )
    elif targets in (None, "auto", ["auto"]):
        targets = None
        run.notes.append(
            "Soup's `target_modules: auto` is `q_proj` and `v_proj` for Llama, Qwen and Mistral. "
            "For another architecture, check `targetModules`."
        )
    run.put("lora.targetModules", targets, key, ["q_proj", "v_proj"])
    run.switch("lora.useDora", "training.lora.use_dora")
    run.switch("lora.useRslora", "training.lora.use_rslora")


def _batch(run: Conversion) -> None:
    key = "training.batch_size"
    rows = None if run.config.text(key) == "auto" else run.config.number(key)
    if rows is None:
        rows = _ASSUMED_BATCH
        run.omit(key, f"`auto` depends on the GPU, so {rows} is assumed")
    run.batch(key, rows, "training.gradient_accumulation_steps", 4)


def _quantization(run: Conversion) -> None:
    key = "training.quantization"
    if (given := run.config.text(key)) in (None, "4bit", "8bit"):
        run.put("quantization", given, key, "4bit")
    elif given != "none":
        run.omit(key, "`quantization` is `4bit` or `8bit`")
