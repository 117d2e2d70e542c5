"""Which files of a Hub dataset make a subset's split: by its card's `configs`, or by their names.

https://huggingface.co/docs/hub/datasets-manual-configuration
"""

import posixpath
import re
from typing import Any

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, some, suggest

_SPLIT_WORDS = {
    "train": "train|training",
    "validation": "validation|valid|val|dev",
    "test": "test|testing|eval|evaluation",
}


def split_patterns(
    repository: str, card: dict[str, Any], files: list[str], spec: DatasetSpec
) -> list[str]:
    """`files` are the repository's data files."""
    config = _config(repository, card, spec.subset)
    folder = str(config.get("data_dir") or "").strip("/")
    try:
        splits = {
            name: [posixpath.normpath(posixpath.join(folder, path)) for path in paths]
            for name, paths in _declared(config.get("data_files")).items()
        }
    except (KeyError, TypeError):
        message = f"the `configs` in the card of {repository} cannot be read"
        raise SoupError(message, "name its files in `source`", field=("spec", "source")) from None
    splits = splits or _by_name([f for f in files if not folder or f.startswith(f"{folder}/")])
    if spec.split is None and spec.subset is None and len(splits) > 1:
        remedy = f"set `split` to one of {some(splits)}, or name its files: {some(files)}"
        message = f"{repository} has several splits, and `source` does not say which to read"
        raise SoupError(message, remedy, field=("spec", "source"))
    name = spec.split or (next(iter(splits)) if len(splits) == 1 else "train")
    if name not in splits:
        message = f"{repository} has no split `{name}`"
        raise SoupError(message, suggest(name, splits), field=("spec", "split"))
    return splits[name]


def _config(repository: str, card: dict[str, Any], subset: str | None) -> dict[str, Any]:
    listed = card.get("configs")
    configs: dict[str, dict[str, Any]] = {
        str(config.get("config_name", "default")): config
        for config in (listed if isinstance(listed, list) else [])
        if isinstance(config, dict)
    } or {"default": {}}
    defaults = (name for name, config in configs.items() if config.get("default") is True)
    name = subset or next(defaults, "default" if len(configs) > 1 else next(iter(configs)))
    if name in configs:
        return configs[name]
    if subset:
        message, remedy = f"{repository} has no subset `{name}`", suggest(name, configs)
    else:
        message, remedy = f"{repository} has several subsets", f"set `subset`: {some(configs)}"
    raise SoupError(message, remedy, field=("spec", "subset"))


def _declared(data_files: Any) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for entry in _listed(data_files or []):
        split, paths = (
            ("train", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        )
        splits.setdefault(str(split), []).extend(_listed(paths))
    return splits


def _by_name(files: list[str]) -> dict[str, list[str]]:
    """Split as the Hub does: by shards' names, else by a word in the path, else all as `train`."""
    splits: dict[str, list[str]] = {}
    for file in files:
        if shard := re.fullmatch(r"data/(\w+)-\d{5}-of-\d{5}[^/]*", file):
            splits.setdefault(shard[1], []).append(file)
    if splits:
        return splits
    for split, words in _SPLIT_WORDS.items():
        if found := [f for f in files if re.search(rf"(^|[-._ \d/])({words})[-._ \d/]", f)]:
            splits[split] = found
    return splits or ({"train": files} if files else {})


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
