"""Which files make up a model, and their digests."""

import json
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.bases.model_files import files_digest
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.store.cache import Cache

_LOADED = (
    "*.safetensors",
    "*.json",
    "*.jinja",
    "*.model",
    "*.tiktoken",
    "merges.txt",
    "vocab.txt",
    "*.py",
)
_NEVER_LOADED = (".*", "*_results.json", "trainer_state.json", "consolidated*")
_GENERATING = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")
_TEMPLATES = "additional_chat_templates/"
_SOURCE = ("spec", "source")


@dataclass(frozen=True)
class Contents:
    files: dict[str, str]
    digest: str


def select(names: Iterable[str], *, with_code: bool) -> list[str]:
    """The files that loading the model may read."""
    return sorted(
        name
        for name in names
        if "/" not in (base := name.removeprefix(_TEMPLATES))
        and _matches(base, _LOADED)
        and not _matches(base, _NEVER_LOADED)
        and (with_code or not base.endswith(".py"))
    )


def names_in(folder: Path) -> list[str]:
    paths = (*folder.glob("*"), *folder.glob(f"{_TEMPLATES}*"))
    return [path.relative_to(folder).as_posix() for path in paths if path.is_file()]


def read(folder: Path, cache: Cache, *, with_code: bool, reread: bool) -> Contents:
    names = select(names_in(folder), with_code=with_code)
    digests = cache.digests((folder / name for name in names), reread=reread)
    files = {name: digests[folder / name] for name in names}
    return Contents(files, files_digest(folder, digests, cache))


def require_loadable(source: str, names: list[str]) -> None:
    if "config.json" not in names:
        remedy = "name a model as `save_pretrained` writes it"
        raise SoupError(f"{source} has no config.json", remedy, field=_SOURCE)
    if not any(name.endswith(".safetensors") for name in select(names, with_code=False)):
        pickled = any(name.endswith(_PICKLES) for name in names)
        what = "only pickled weights, which can run code" if pickled else "no weights"
        raise SoupError(f"{source} has {what}", "save them as safetensors", field=_SOURCE)


def require_causal(source: str, config: Path, names: Container[str]) -> None:
    """Refuse a model that does not continue text, going by the class that it was saved from."""
    settings = _json(config.parent, config.name)
    classes = [str(name) for name in settings.get("architectures") or ()]
    generates = not classes or any(name.endswith(_GENERATING) for name in classes)
    if "modules.json" in names:  # The mark of sentence-transformers.
        what = "an embedding model"
    elif settings.get("is_encoder_decoder"):
        what = "an encoder-decoder model"
    elif not (generates or "AutoModelForCausalLM" in str(settings.get("auto_map"))):
        what = f"a `{classes[0][:60]}`"
    else:
        return
    raise SoupError(
        f"{source} is {what}, and no causal language model",
        "name one that generates text, such as an instruction-tuned model",
        field=_SOURCE,
    )


def require_self_contained(folder: Path, files: Mapping[str, str], *, with_code: bool) -> None:
    """Refuses a model that would load weights or code from outside its digest."""
    for name in files:
        if name.endswith(".safetensors"):
            bounded.read_header(folder / name)
    _json(folder, "generation_config.json")
    shards = _json(folder, "model.safetensors.index.json").get("weight_map", {}).values()
    if strays := set(shards) - {name for name in files if name.endswith(".safetensors")}:
        message = f"the model's index names {min(strays)}, which is no safetensors file beside it"
        raise SoupError(message, "copy the whole model", field=_SOURCE)
    for name in ("config.json", "tokenizer_config.json"):
        if "--" in json.dumps(_json(folder, name).get("auto_map")) and with_code:
            raise SoupError(
                f"{name} takes code from another repository, which could change unseen",
                "use a copy of the model that holds its own code",
                field=("spec", "trustRemoteCode"),
            )


def _json(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(bounded.read_json(folder / name)) if (folder / name).exists() else {}
    except (ValueError, TypeError):
        remedy = "copy or download the model again"
        raise SoupError(f"the model's {name} is not valid JSON", remedy, field=_SOURCE) from None


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
