"""Problems that a user can mend: what is wrong, where, and what to do about it."""

import errno
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Self

from soupctl_crds.address import Address

FieldPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Location:
    file: str
    line: int | None = None
    column: int | None = None
    excerpt: str | None = None
    """The line as written. Never set for a dataset, whose rows are not ours to print."""

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


@dataclass(frozen=True)
class Diagnostic:
    message: str
    remedy: str | None = None
    location: Location | None = None
    address: Address | None = None
    field: FieldPath = ()
    """The manifest field at fault, from which the engine finds a location if there is none."""
    inputs: tuple[str, ...] = ()
    """Where the location is in a ManifestSet's template: the inputs that it is wrong for."""

    @property
    def applies_to(self) -> str:
        return f"for the input {some(self.inputs, 3)}" if self.inputs else ""


def distinct(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Without repeats. A template's mistake is told once, though each input words it anew."""
    found: dict[object, Diagnostic] = {}
    inputs: dict[object, dict[str, None]] = {}
    for each in diagnostics:
        key: object = each
        if each.inputs:
            names = each.address.short.split("/") if each.address else ()
            key = (
                each.location,
                re.sub("|".join(("`.*?`", *map(re.escape, names))), "", each.message),
            )
        found.setdefault(key, each)
        inputs.setdefault(key, {}).update(dict.fromkeys(each.inputs))
    return tuple(replace(first, inputs=tuple(inputs[key])) for key, first in found.items())


class SoupError(Exception):
    """One or more problems to be shown as they are, without a traceback."""

    def __init__(
        self,
        message: str,
        remedy: str | None = None,
        *,
        location: Location | None = None,
        field: FieldPath = (),
    ) -> None:
        super().__init__(message)
        self.diagnostics: tuple[Diagnostic, ...] = (
            Diagnostic(message, remedy, location, field=field),
        )

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> Self:
        found = distinct(diagnostics)
        error = cls("; ".join(diagnostic.message for diagnostic in found))
        error.diagnostics = found
        return error

    def at(self, field: FieldPath) -> Self:
        """The same problems, blamed on a manifest's field."""
        return self.of(replace(diagnostic, field=field) for diagnostic in self.diagnostics)

    @classmethod
    def from_any(cls, error: "SoupError | OSError") -> "SoupError":
        if isinstance(error, SoupError):
            return error
        where = f": {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = (
                "free some space (`soupctl gc` may help) and run it again; finished work is kept"
            )
            return cls(f"the disk is full{where}", remedy)
        return cls(f"{error.strerror or error}{where}", "mend that, then run it again")


class LimitError(SoupError):
    """An input is past a stated limit."""


class AbsentKeyError(SoupError):
    """This run was not given the private key that it takes."""


class DriftError(SoupError):
    """Drift that shows only in the work at hand, or only on the machine that is to do it."""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that the word is most likely a misspelling of."""
    by_spelling = {_letters(choice): choice for choice in sorted(choices)}
    found = get_close_matches(_letters(word), by_spelling, n=1, cutoff=0.7)
    return by_spelling[found[0]] if found else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a remedy for a word that is not among the choices: the nearest, or else the list."""
    if meant := nearest(word, choices := sorted(set(choices))):
        return f"did you mean `{meant}`?"
    if not choices:
        return "there is none to choose from"
    return "use one of " + some(f"`{choice}`" for choice in choices)


def some(items: Iterable[object], limit: int = 12) -> str:
    """A list short enough for one line: `1, 2, 3 and 40 more`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dotted(path: FieldPath) -> str:
    """`spec.checks[0].min`"""
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")


def _letters(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")
