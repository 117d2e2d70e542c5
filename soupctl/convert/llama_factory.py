"""A LLaMA-Factory config, whose datasets are described in its `dataset_info.json`."""

import posixpath
from collections.abc import Mapping

from soupctl.convert import chat_formats
from soupctl.convert.config import Config
from soupctl.convert.conversion import Conversion
from soupctl.convert.datasets import Dataset, instruction_and_input
from soupctl.convert.places import data_sources, find, hub_sources
from soupctl_reconcilers.records.messages import ROLES, TEXT_KEYS

_STAGES = {"sft": "sft", "pt": "pretrain", "dpo": "dpo", "kto": "kto"}
_LOSSES = {"sigmoid": "dpo", "hinge": "dpo", "ipo": "dpo", "orpo": "orpo"}
_AS_TURNS = {"alpaca": False, "sharegpt": True, "openai": True}
_TAGS = {"user": "user", "assistant": "assistant", "system": "system", "observation": "tool"}
_OWN_TEMPLATE = ("qwen3", "qwen3_5", "qwen3_vl")
"""They write a thinking model's turns as its own template does."""


def keep(run: Conversion) -> None:
    _inputs(run, _LOSSES | {"simpo": "dpo", "kto_pair": "dpo"})
    deepspeed = run.config.text("deepspeed") if "deepspeed" in run.config else None
    run.keep_trainer("llama-factory", "val_size", deepspeed)
    if run.is_omitted("template"):
        run.omit("template", "it trains with this, and gates and servers use the model's own")
    run.leave_to_the_trainer(but=("eval_dataset", "mix_strategy", "interleave_probs"))


def _inputs(run: Conversion, losses: Mapping[str, str]) -> str:
    """Declare the base and the datasets, and return the method."""
    config = run.config
    config.choice("finetuning_type", {"lora": "lora"}, "lora")
    if config.flag("do_train") is False:
        raise config.error("do_train", "this config trains nothing", "name a training config")
    run.base("model_name_or_path")
    run.pin("model_revision")
    method = _objective(run, losses)
    _datasets(run, method)
    _chat_template(run, method)
    run.holdout("val_size")
    return method


def convert(run: Conversion) -> None:
    config, method = run.config, _inputs(run, _LOSSES)
    _lora(run)
    run.length("num_train_epochs", 3)
    key = "per_device_train_batch_size"
    rows = config.number(key)
    run.batch(key, 8 if rows is None else rows, "gradient_accumulation_steps", 1)
    run.number("learningRate", "learning_rate", 5e-5)
    run.schedule("lr_scheduler_type", "linear", "warmup_ratio", 0)
    run.optimizer("optim")
    run.number("weightDecay", "weight_decay", 0)
    run.number("maxGradNorm", "max_grad_norm", 1)
    run.number("maxLength", "cutoff_len", 2048)
    run.number("seed", "seed", 42)
    packing = config.flag("neat_packing") or config.flag("packing")
    if method in ("sft", "pretrain") and (method == "pretrain" if packing is None else packing):
        run.count_packs_in_rows("packing")
    config.accept("quantization_method", "bnb", "bitsandbytes")
    config.accept("quantization_type", "nf4")
    for key in ("double_quantization", "freeze_vision_tower", "freeze_multi_modal_projector"):
        config.accept(key, "true")
    for key in ("train_on_prompt", "mask_history", "freeze_language_model"):
        config.accept(key, "false")
    if (bits := config.number("quantization_bit")) in (4, 8):
        run.put("quantization", f"{bits}bit", "quantization_bit")
    elif bits:
        run.omit("quantization_bit", "`quantization` is `4bit` or `8bit`")
    for key in ("image_max_pixels", "image_min_pixels") if run.has_media else ():
        if key in config:
            run.omit(key, "set the size of images in the Model's `processorArgs`")
    run.precision()
    run.execution()
    run.cuts_long_rows()


def _objective(run: Conversion, losses: Mapping[str, str]) -> str:
    method = run.config.choice("stage", _STAGES, "sft")
    if method == "dpo":
        method = run.config.choice("pref_loss", losses, "sigmoid")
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
    if not (found := find(listing, config.path)):
        message = f"there is no {listing}, which says where the datasets are"
        raise config.error("dataset", message, "run this in the folder that LLaMA-Factory runs in")
    info = Config(found)
    for name in config.names("dataset") or [config.needed("dataset")]:
        if repository := info.text(f"{name}.hf_hub_url"):
            within = info.text(f"{name}.folder")
            sources = hub_sources(repository, [f"{within}/**"] if within else None)
            for mirror in ("ms_hub_url", "om_hub_url"):
                info.text(f"{name}.{mirror}")
        elif file := info.text(f"{name}.file_name"):
            sources = data_sources(posixpath.join(".", folder, file), config.path)
        else:
            message = f"{listing} gives `{name}` no `file_name` or `hf_hub_url`"
            raise config.error("dataset", message, "add one there, or mend the name")
        if f"{name}.columns.videos" in info:
            message = f"`{name}` has `videos`, which cannot be trained on"
            raise config.error("dataset", message, "leave that dataset out")
        run.has_media |= any(f"{name}.columns.{each}" in info for each in ("images", "audios"))
        dataset = run.dataset(name, sources)
        if dataset.is_bare_hub:
            if subset := info.text(f"{name}.subset"):
                dataset.draft.put("subset", subset)
            dataset.draft.put("split", info.text(f"{name}.split") or "train")
        _lay_out(dataset, info, name, method)
        _cap(run, dataset, info.number(f"{name}.num_samples"))
        _accept_tags(info, name)
        for key in info.unread():
            if key.startswith(f"{name}."):
                run.omit(f"dataset_info.json: {key}", "a Dataset has no such setting")
        if f"{name}.columns.tools" in info and "template" in config:
            run.omit("template", "the model's own is used, since it knows how to write tools")


def _lay_out(dataset: Dataset, info: Config, name: str, method: str) -> None:
    def column(key: str, default: str = "") -> str:
        return info.text(f"{name}.columns.{key}") or default

    as_turns = info.choice(f"{name}.formatting", _AS_TURNS, "alpaca")
    if method == "pretrain":
        return dataset.draft.put("columns.text", column("prompt", "instruction"))
    needed, prompts = {"messages": column("messages", "conversations")}, []
    if not as_turns:
        needed = {"prompt": column("prompt", "instruction"), "history": column("history")}
        prompts = instruction_and_input(needed["prompt"], column("query", "input"))
    if info.flag(f"{name}.ranking"):
        needed |= {side: column(side, side) for side in ("chosen", "rejected")}
    elif not as_turns:
        needed["completion"] = column("response", "output")
    needed |= {"system": column("system"), "tools": column("tools"), "label": column("kto_tag")}
    needed |= {"images": column("images"), "audio": column("audios")}
    return dataset.lay_out({part: named for part, named in needed.items() if named}, {}, prompts)


def _cap(run: Conversion, dataset: Dataset, sampled: float | None) -> None:
    first = run.config.number("max_samples")
    if sampled:
        which = "draws rows at random, and repeats them if there are too few"
        dataset.cap(int(min(sampled, first or sampled)), f"LLaMA-Factory {which}", always=True)
    elif first:
        dataset.cap(int(first), "LLaMA-Factory takes the first rows")


def _accept_tags(info: Config, name: str) -> None:
    info.accept(f"{name}.tags.role_tag", "role", "from")
    info.accept(f"{name}.tags.content_tag", *TEXT_KEYS)
    info.accept(f"{name}.tags.function_tag", "function_call", "tool_call")
    for tag, role in _TAGS.items():
        info.accept(f"{name}.tags.{tag}_tag", *(each for each in ROLES if ROLES[each] == role))


def _chat_template(run: Conversion, method: str) -> None:
    name = run.config.text("template")
    if method == "pretrain" or name is None or run.is_omitted("template"):
        return
    if system := run.config.text("default_system"):
        for dataset in run.datasets:
            dataset.draft.put("system", system)
    if name in chat_formats.LLAMA_FACTORY:
        run.chat_format(chat_formats.LLAMA_FACTORY[name])
    elif name in _OWN_TEMPLATE:
        run.model.put(
            "templateArgs.enable_thinking", run.config.flag("enable_thinking") is not False
        )
    else:
        run.omit("template", "the model's own is used, or the Model's `chatTemplate`")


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
