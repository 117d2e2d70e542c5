"""Which tool a config is for. Each names its base model by a key of its own."""

from pathlib import Path

from soupctl.convert import axolotl, llama_factory, soup
from soupctl.convert.config import Config
from soupctl.convert.conversion import Conversion

TOOLS = {
    "base": ("Soup", soup.convert, None),
    "base_model": ("Axolotl", axolotl.convert, axolotl.keep),
    "model_name_or_path": ("LLaMA-Factory", llama_factory.convert, llama_factory.keep),
}


def convert(path: Path, *, fetch: bool = False, keep_trainer: bool = False) -> Conversion:
    config = Config(path)
    if len(keys := [key for key in TOOLS if key in config]) != 1:
        choices = ", ".join(f"`{key}` ({tool})" for key, (tool, *_) in TOOLS.items())
        message = "it is not clear which tool this config is for"
        raise config.error("", message, f"it must have just one of {choices}")
    tool, fill, keep = TOOLS[keys[0]]
    if keep_trainer and not keep:
        raise config.error(
            "", f"{tool} cannot be kept as the trainer", "leave out `--keep-trainer`"
        )
    conversion = Conversion(tool, config, fetch=fetch)
    (keep if keep and keep_trainer else fill)(conversion)
    return conversion
