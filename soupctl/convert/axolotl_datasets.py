"""An entry of Axolotl's `datasets`: its rows, its columns and its prompt."""

import re
from dataclasses import replace

from soupctl.convert import chat_formats
from soupctl.convert.chat_formats import ALPACA_PREAMBLE, BARE, ChatFormat
from soupctl.convert.conversion import Conversion
from soupctl.convert.datasets import Dataset
from soupctl.convert.places import data_sources
from soupctl_reconcilers.records.messages import MASK_KEYS, REASONING_KEYS, ROLES, TEXT_KEYS

_WITH_INPUT = ALPACA_PREAMBLE.format(", paired with an input that provides further context")
_WITHOUT = ALPACA_PREAMBLE.format("")
_ALPACA = {
    "alpaca": (
        _WITH_INPUT
        + "\n\n### Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n",
        _WITHOUT + "\n\n### Instruction:\n{instruction}\n\n### Response:\n",
    ),
    "alpaca:chat": (
        f"SYSTEM: {_WITH_INPUT}\n" + "USER: {instruction}\n{input}\nASSISTANT:",
        f"SYSTEM: {_WITHOUT}\n" + "USER: {instruction}\nASSISTANT:",
    ),
}
_PAIR_FORMATS = {"chatml": chat_formats.CHATML, "llama3": chat_formats.LLAMA3}
_ANSWERS = {
    "sft": {},
    "kto": {"completion": "completion", "label": "label"},
    **{method: {"chosen": "chosen", "rejected": "rejected"} for method in ("dpo", "orpo")},
}
_KEYS_OF_A_TURN = {
    **dict.fromkeys(("message_property_mappings.role", "message_field_role"), ("role", "from")),
    **dict.fromkeys(("message_property_mappings.content", "message_field_content"), TEXT_KEYS),
    **dict.fromkeys(("field_thinking", "template_thinking_key"), REASONING_KEYS),
    "message_field_training": MASK_KEYS,
}
_SLICE = re.compile(r"(\d{0,12})(%?):(\d{1,12})(%?)\]")


def add_dataset(run: Conversion, entry: str, method: str) -> ChatFormat | None:
    """Returns the format that its rows are written in, unless that is the run's chat template."""
    config = run.config
    path, files = config.needed(f"{entry}.path"), config.names(f"{entry}.data_files")
    if files and path in ("json", "csv", "parquet", "text"):  # The name of a loader.
        path = "."
    called = files[0] if files and path == "." else path
    dataset = run.dataset(called, data_sources(path, config.path, files))
    if "hf://" in str(dataset.draft.spec["source"]) and (at := config.text(f"{entry}.revision")):
        dataset.draft.put("revision", at)
    if dataset.is_bare_hub and (subset := config.text(f"{entry}.name")):
        dataset.draft.put("subset", subset)
    config.accept(f"{entry}.ds_type", "json", "csv", "parquet", "text")
    split, _, rows = (config.text(f"{entry}.split") or "train").partition("[")
    if dataset.is_bare_hub and "+" not in split:
        dataset.draft.put("split", split)
    elif split != "train":
        run.omit(f"{entry}.split", "name the files of that split in `source`")
    written = _lay_out(run, entry, dataset, method)
    if rows:
        _cap(run, f"{entry}.split", dataset, rows)
    return written


def _cap(run: Conversion, key: str, dataset: Dataset, rows: str) -> None:
    match = _SLICE.fullmatch(rows.replace(" ", ""))
    if not match or (match[1] and match[2] != match[4]):
        return run.omit(key, "set `take` to the number of rows in this slice")
    amount = int(match[3]) - int(match[1] or 0)
    if not (match[4] and amount >= 100):
        which = "a slice of the" if int(match[1] or 0) else "the first"
        dataset.cap(f"{amount}%" if match[4] else amount, f"Axolotl takes {which} rows")
    return None


def _lay_out(run: Conversion, entry: str, dataset: Dataset, method: str) -> ChatFormat | None:
    config = run.config
    if method == "pretrain":
        dataset.draft.put("columns.text", config.text(f"{entry}.field") or "text")
        return None
    if config.under(f"{entry}.type."):
        return _user_defined(run, f"{entry}.type", dataset, method)
    kind = config.text(f"{entry}.type") or "chat_template"
    family = kind.partition(".")[0]
    if kind in _ALPACA and method == "sft":
        dataset.lay_out({"prompt": "instruction", "completion": "output"}, {}, _ALPACA[kind])
        return BARE
    if family in _PAIR_FORMATS and method != "sft":
        return _PAIR_FORMATS[family]
    if family != "chat_template":
        run.omit(f"{entry}.type", "rows are put in the model's chat template, not in this prompt")
    elif f"{entry}.type" in config or f"{entry}.field_messages" in config:
        _chat(run, entry, dataset, method, has_turns="argilla" not in kind)
    return None


def _chat(run: Conversion, entry: str, dataset: Dataset, method: str, *, has_turns: bool) -> None:
    config = run.config
    if has_turns:
        needed = _fields(run, entry, {"messages": "messages"} | _ANSWERS[method])
        dataset.lay_out(needed, _fields(run, entry, {"system": "system", "tools": "tools"}))
    for key, understood in _KEYS_OF_A_TURN.items():
        config.accept(f"{entry}.{key}", *understood)
    for role in set(ROLES.values()):
        config.accept(f"{entry}.roles.{role}", *(name for name in ROLES if ROLES[name] == role))
    answering = (name for name in ROLES if ROLES[name] == "assistant")
    config.accept(f"{entry}.roles_to_train", *answering)
    config.accept(f"{entry}.train_on_eos", "turn")
    config.accept(f"{entry}.train_on_eot", "turn")


def _user_defined(run: Conversion, at: str, dataset: Dataset, method: str) -> ChatFormat:
    config = run.config
    system = _fields(run, at, {"system": "system"})
    if method != "sft":
        needed = _fields(run, at, {"prompt": "prompt"} | _ANSWERS[method])
        prompt = _renamed(config.text(f"{at}.prompt_format") or "{prompt}", needed | system)
        for part in _ANSWERS[method]:
            config.accept(f"{at}.{part}_format", f"{{{part}}}")
        dataset.lay_out(needed, {}, [prompt])
        return BARE

    names = _fields(run, at, {name: name for name in ("instruction", "input", "output")})
    needed = {"prompt": names["instruction"], "completion": names["output"]}
    with_input = config.text(f"{at}.format") or "{instruction} {input} "
    without = config.text(f"{at}.no_input_format") or "{instruction} "
    if (with_input, without.rstrip(" ")) == ("{instruction}\n\n{input}", "{instruction}"):
        dataset.lay_out(needed, {"input": names["input"]} | system)
        if without.endswith(" "):
            run.notes.append(f"In {dataset}, Axolotl ends a prompt that has no input with a space.")
    else:
        prompts = dict.fromkeys(_renamed(each, names) for each in (with_input, without))
        dataset.lay_out(needed, system, list(prompts))
    fallback = config.text(f"{at}.system_prompt")
    if fallback and system["system"] not in (dataset.column_names() or ()):
        dataset.draft.put("system", fallback)
    around = config.text(f"{at}.system_format") or "{system}"
    return replace(BARE, system=around.replace("{system}", "{content}"))


def _fields(run: Conversion, at: str, defaults: dict[str, str]) -> dict[str, str]:
    return {part: run.config.text(f"{at}.field_{part}") or name for part, name in defaults.items()}


def _renamed(template: str, columns: dict[str, str]) -> str:
    def column(found: re.Match[str]) -> str:
        return f"{{{columns[found[1]]}}}" if found[1] in columns else found[0]

    return re.sub(r"\{\{|\}\}|\{(\w+)\}", column, template)
