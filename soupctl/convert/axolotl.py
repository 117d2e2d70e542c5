"""An Axolotl config, with its defaults of July 2026."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from soupctl.convert import chat_formats
from soupctl.convert.axolotl_datasets import add_dataset
from soupctl.convert.chat_formats import ChatFormat
from soupctl.convert.conversion import Conversion
from soupctl.convert.places import find

_METHODS = {name: name for name in ("sft", "dpo", "kto", "orpo")} | {"ipo": "dpo"}
_METHODS_WHEN_KEPT = {"sft": "sft", "orpo": "orpo"} | dict.fromkeys(("dpo", "ipo", "simpo"), "dpo")
"""By the rows that they read. Its KTO takes no conversations."""
_OTHER_RUNS = ("reward_model", "process_reward_model")
_OFF_BY_DEFAULT = ("gptq", "bfloat16", "float16", "relora", "dataset_exact_deduplication")
_LINEAR = re.compile(r"(.*\.)?(\w+_proj\w*|query_key_value|dense\w*|w[123])")
_FOR_SPEED = re.compile(
    r"axolotl\.integrations\.(cut_cross_entropy|liger|kernels|expert_parallel|swanlab|lm_eval)\.\w+"
)


def keep(run: Conversion) -> None:
    _inputs(run, _METHODS_WHEN_KEPT)
    deepspeed = run.config.text("deepspeed") if "deepspeed" in run.config else None
    run.keep_trainer("axolotl", "val_set_size", deepspeed)
    run.leave_to_the_trainer(but=("datasets[", "test_datasets", "chat_template"))


def _inputs(run: Conversion, methods: Mapping[str, str]) -> str:
    """Declare the base and the datasets, and return the method."""
    config = run.config
    if config.text("adapter") not in ("lora", "qlora"):
        raise config.error("adapter", "this run trains no LoRA adapter", "set `adapter: lora`")
    for key in filter(config.flag, _OTHER_RUNS):
        message = f"`{key}` makes this another run than one that learns to write text"
        raise config.error(key, message, "if it is such a run after all, remove the setting")
    run.has_media = "processor_type" in config or bool(config.flag("is_multimodal"))
    config.accept("processor_type", "AutoProcessor")
    run.base("base_model")
    run.pin("revision_of_model")
    entries = list(dict.fromkeys(key.partition(".")[0] for key in config.under("datasets[")))
    method = _objective(run, entries, methods)
    formats = [add_dataset(run, entry, method) for entry in entries or ["datasets[0]"]]
    _chat_template(run, formats, method)
    _special_tokens(run, method)
    run.holdout("val_set_size")
    return method


def convert(run: Conversion) -> None:
    config, method = run.config, _inputs(run, _METHODS)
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
    run.optimizer("optimizer")
    run.number("weightDecay", "weight_decay", 0)
    run.number("maxGradNorm", "max_grad_norm", 1)
    run.number("maxLength", "sequence_len", 512)
    run.number("seed", "seed", 42)
    if config.flag("sample_packing") and method in ("sft", "pretrain"):
        run.count_packs_in_rows("sample_packing")
    if method != "pretrain":
        _overflow(run)
    for bits in (8, 4):
        if config.flag(f"load_in_{bits}bit"):
            run.put("quantization", f"{bits}bit", f"load_in_{bits}bit")
    if config.flag("train_on_inputs"):
        run.omit("train_on_inputs", "only answers are trained on")
    for key in _OFF_BY_DEFAULT:
        config.accept(key, "false")
    config.accept("bnb_config_kwargs.bnb_4bit_use_double_quant", "true")
    if (plugins := config.names("plugins")) is not None:
        changes = not all(map(_FOR_SPEED.fullmatch, plugins))
        run.omit("plugins", "soupctl runs none of Axolotl's plugins", changes_result=changes)
    run.precision()
    run.execution()


def _objective(run: Conversion, entries: list[str], methods: Mapping[str, str]) -> str:
    config = run.config
    method = config.choice("rl", methods, "sft")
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


def _chat_template(run: Conversion, formats: list[ChatFormat | None], method: str) -> None:
    config = run.config
    if method == "pretrain" or (len(set(formats)) == 1 and formats[0]):
        if formats[0]:
            run.chat_format(formats[0])
        if formats[0] and formats[0].bos:
            run.notes.append(
                "If the tokenizer does not start a text with `bos_token`, take that out of "
                "`chatTemplate`."
            )
        for key in filter(config.__contains__, ("chat_template", "chat_template_jinja")):
            run.omit(key, "Axolotl does not train these rows with it", changes_result=False)
        return
    for dataset, written in zip(run.datasets, formats, strict=True):
        if written:
            run.notes.append(
                f"A Model has one chat template, so the prompts of {dataset} go inside its user "
                "turn. Axolotl trains them bare."
            )
    _named_template(run)
    for key in config.under("chat_template_kwargs."):
        run.model.put(f"templateArgs.{key.partition('.')[2]}", _typed(config.needed(key)))


def _named_template(run: Conversion) -> None:
    name = run.config.text("chat_template") or "jinja"
    if name == "jinja":
        if jinja := run.config.text("chat_template_jinja"):
            run.model.put("chatTemplate", jinja)
    elif name in chat_formats.AXOLOTL:
        run.chat_format(chat_formats.AXOLOTL[name])
    elif file := _axolotls_own(run, name):
        run.model.put("chatTemplate", file.read_text("utf-8"))
    elif name != "tokenizer_default":
        reason = "the model's own is used; for Axolotl's, convert where Axolotl is installed"
        run.omit("chat_template", reason)


def _axolotls_own(run: Conversion, name: str) -> Path | None:
    """Its file for a template, from a checkout or an installation. Axolotl is not imported."""
    if not re.fullmatch(r"\w{1,60}", name):
        return None
    installed = find_spec("axolotl")
    homes = ["src/axolotl", *((installed and installed.submodule_search_locations) or ())]
    paths = (f"{home}/utils/chat_templates/templates/{name}.jinja" for home in homes)
    return next(filter(None, (find(path, run.config.path) for path in paths)), None)


def _typed(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if re.fullmatch(r"-?\d{1,15}", text) else text


def _special_tokens(run: Conversion, method: str) -> None:
    config = run.config
    for name in ("pad_token", "unk_token"):
        config.text(f"special_tokens.{name}")  # Neither is written into a row.
    if method == "pretrain":
        return
    for name in ("bos_token", "eos_token"):
        if token := config.text(f"special_tokens.{name}"):
            run.model.put(f"templateArgs.{name}", token)
    run.stop_at(*(config.names("eot_tokens") or ()))
    run.stop_at(*filter(None, [config.text("special_tokens.eos_token")]))


def _lora(run: Conversion) -> None:
    config = run.config
    for field, key in (("rank", "lora_r"), ("alpha", "lora_alpha")):
        config.needed(key)
        run.number(f"lora.{field}", key)
    run.number("lora.dropout", "lora_dropout", 0)
    key, parameters = "lora_target_modules", config.names("lora_target_parameters")
    # peft takes a list for names, and a string for a pattern.
    targets = config.names(key) if config.is_list(key) else config.text(key)
    if config.flag("lora_target_linear"):
        run.put("lora.targetModules", "all-linear", key)
        if targets and not (isinstance(targets, list) and all(map(_LINEAR.fullmatch, targets))):
            run.omit(key, "`all-linear` does not combine with names")
    else:
        run.put("lora.targetModules", targets or (parameters and []), key, ["q_proj", "v_proj"])
    run.put("lora.targetParameters", parameters, "lora_target_parameters")
    run.put("lora.modulesToSave", config.names("lora_modules_to_save"), "lora_modules_to_save")
    run.switch("lora.useDora", "peft_use_dora")
    run.switch("lora.useRslora", "peft_use_rslora")


def _overflow(run: Conversion) -> None:
    key = "excess_length_strategy"
    if (given := run.config.text(key)) in (None, "drop"):
        run.put("overflow", given, key, "drop")
    elif given != "raise":
        run.omit(key, "long rows are refused, or dropped with `overflow: drop`")
