"""Where a config's paths and Hub ids lead."""

import posixpath
import re
from pathlib import Path

from soupctl_crds.dataset import HUB
from soupctl_reconcilers.records.formats.dispatch import format_by_name


def folders(config: Path) -> tuple[Path, ...]:
    """The tool ran in the current folder, or in one that holds the config."""
    return (Path(), *config.resolve().parents)


def find(path: str, config: Path) -> Path | None:
    return next((found for folder in folders(config) if (found := folder / path).exists()), None)


def model_source(name: str, config: Path) -> str:
    return f"hf://{name}" if _is_on_hub(name, config) else _tidy(name)


def data_sources(path: str, config: Path, files: list[str] | None = None) -> list[str]:
    """From a path or a Hub id, and perhaps the files within it."""
    if not format_by_name(path) and _is_on_hub(path, config):
        return hub_sources(path, files)
    if files:
        return [_tidy(posixpath.join(path, file)) for file in files]
    found = find(path, config)
    return [_tidy(posixpath.join(path, "*") if found and found.is_dir() else path)]


def hub_sources(repository: str, files: list[str] | None = None) -> list[str]:
    return [f"{HUB}{repository}/{file}".rstrip("/") for file in files or [""]]


def _is_on_hub(name: str, config: Path) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]{0,95}(/[\w.-]{1,96})?", name)) and not find(name, config)


def _tidy(path: str) -> str:
    if "://" in path:
        return path
    return posixpath.normpath(posixpath.expanduser(path.replace("\\", "/")))
