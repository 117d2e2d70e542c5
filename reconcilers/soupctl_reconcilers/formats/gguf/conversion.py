"""From a pinned Model to its GGUF file, and whether there can be one."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.release import Quantization
from soupctl_reconcilers.bases import model_files, stops
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.formats.gguf.architecture import UnsupportedError, architecture_of
from soupctl_reconcilers.formats.gguf.vocabulary import Vocabulary
from soupctl_reconcilers.outputs import ModelOutputs

if TYPE_CHECKING:
    from soupctl_reconcilers.formats.peft import SavedAdapter


def objection(model: ModelOutputs | None, context: Context) -> str | None:
    """Return why it cannot be written, as far as that can be told yet."""
    if model is None or (config := model_files.config_if_at_hand(model, context)) is None:
        return None
    try:
        architecture_of(config)
        with suppress(SoupError, OSError):
            vocabulary_of(model, context).scheme()
    except UnsupportedError as error:
        return f"{model.public_name} cannot be written as GGUF, since it {error}"
    return None


def vocabulary_of(model: ModelOutputs, context: Context) -> Vocabulary:
    return Vocabulary(
        model_files.read_json(model, "tokenizer.json", context),
        model_files.read_json(model, "tokenizer_config.json", context),
        model_files.chat_template(model, context),
        stops.stop_tokens(model, context),
    )


def convert(
    model: ModelOutputs,
    target: Path,
    quantization: Quantization,
    context: Context,
    adapter: "SavedAdapter | None" = None,
) -> None:
    """Write the base, with the adapter merged into it if there is one."""
    from soupctl_reconcilers.formats.gguf.model import write
    from soupctl_reconcilers.formats.merged import Merger

    if words := objection(model, context):
        raise SoupError(words, "use another base, or another format")
    folder = model_files.open_base(model, context).folder
    shards = [folder / name for name in model.files if name.endswith(".safetensors")]
    config, vocabulary = (
        model_files.read_json(model, "config.json", context),
        vocabulary_of(model, context),
    )
    merger = Merger(adapter, shards) if adapter else None
    write(shards, config, vocabulary, target, quantization, context.progress, merger)
