"""Another tool's config file, which remembers the settings that nobody asked for."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from soupctl.engine.config.sources import MAX_BYTES
from soupctl_crds.diagnostics import FieldPath, Location, SoupError, dotted, suggest
from soupctl_crds.yaml import YamlFile

T = TypeVar("T")

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


class Config:
    """Keys are dotted, as in `datasets[0].path`. A setting that is null counts as absent."""

    def __init__(self, path: Path) -> None:
        self.path = path
        where = Location(str(path))
        if not path.is_file():
            raise SoupError(f"{path} is not a file", "name a YAML or JSON config")
        if path.stat().st_size > MAX_BYTES:
            raise SoupError("this is over the limit of 1 MiB", "name a config", location=where)
        self._yaml = YamlFile(str(path), path.read_bytes())
        if self._yaml.problems:
            raise SoupError.of(self._yaml.problems)
        values = [document.value for document in self._yaml.documents]
        if len(values) != 1 or not isinstance(values[0], dict):
            remedy = "name a file with one mapping of settings"
            raise SoupError("this is not a training config", remedy, location=where)
        self._settings = {dotted(at): (at, value) for at, value in _leaves(values[0], ())}
        self._unread = dict.fromkeys(self._settings)

    def __contains__(self, key: str) -> bool:
        return key in self._settings

    def under(self, prefix: str) -> list[str]:
        return [key for key in self._settings if key.startswith(prefix)]

    def move(self, prefix: str, to: str) -> None:
        """For a block that the tool reads as if it stood elsewhere."""
        for key in self.under(prefix):
            moved = to + key.removeprefix(prefix)
            self._settings[moved], self._unread[moved] = self._settings.pop(key), None
            del self._unread[key]

    def accept(self, key: str, *values: str) -> bool:
        """A setting is carried over as it is, if it asks only for what soupctl does anyway."""
        if key not in self:
            return True
        value = self._settings[key][1]
        asked = {item.lower() for item in ([value] if isinstance(value, str) else value)}
        if is_met := asked <= set(values):
            self.take(key)
        return is_met

    def is_list(self, key: str) -> bool:
        return key in self and isinstance(self._settings[key][1], list)

    def unread(self) -> list[str]:
        return list(self._unread)

    def locate(self, key: str) -> Location:
        """With no excerpt, since configs hold tokens."""
        if key not in self:
            return Location(str(self.path))
        return replace(self._yaml.locate(0, self._settings[key][0]), excerpt=None)

    def error(self, key: str, message: str, remedy: str) -> SoupError:
        return SoupError(message, remedy, location=self.locate(key))

    def text(self, key: str) -> str | None:
        if isinstance(value := self.take(key), list):
            raise self.error(key, f"`{key}` cannot be a list", "give one value")
        return value

    def needed(self, key: str) -> str:
        if not (text := self.text(key)):
            raise self.error(key, f"`{key}` is missing", "add it")
        return text

    def names(self, key: str) -> list[str] | None:
        """A list, or text with commas."""
        value = self.take(key)
        items = value.split(",") if isinstance(value, str) else value or []
        return list(dict.fromkeys(filter(None, map(str.strip, items)))) or None

    def number(self, key: str) -> float | None:
        if (text := self.text(key)) is None:
            return None
        try:
            if math.isfinite(number := float(text)):
                return int(number) if number.is_integer() else number
        except ValueError:
            pass
        raise self.error(key, f"`{key}` cannot be `{text[:60]}`", "write a number, as in `0.5`")

    def flag(self, key: str) -> bool | None:
        if (text := self.text(key)) is not None and text.lower() not in _FLAGS:
            raise self.error(key, f"`{key}` cannot be `{text[:60]}`", "write `true` or `false`")
        return None if text is None else _FLAGS[text.lower()]

    def choice(self, key: str, choices: Mapping[str, T], default: str) -> T:
        """For a setting without which the run would be another run."""
        if (word := self.text(key) or default) not in choices:
            message = f"soupctl has nothing like `{key}: {word[:60]}`"
            raise self.error(key, message, suggest(word, choices))
        return choices[word]

    def take(self, key: str) -> str | list[str] | None:
        self._unread.pop(key, None)
        return self._settings[key][1] if key in self else None


def _leaves(value: Any, at: FieldPath) -> Iterator[tuple[FieldPath, str | list[str]]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*at, key))
    elif isinstance(value, list) and not all(isinstance(item, str) for item in value):
        for index, item in enumerate(value):
            yield from _leaves(item, (*at, index))
    elif value:
        yield at, value
