"""Fills a ManifestSet's templates in. It substitutes values, and has no expressions."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import Diagnostic, FieldPath, SoupError, nearest, some, suggest
from soupctl_crds.identity import digest_bytes, hex_of
from soupctl_crds.manifest import API_VERSION
from soupctl_crds.manifest_set import ManifestSetSpec

MAX_CHARACTERS = 64 << 20
_ID = "id"
_LONGEST_ID = 40
_TOKEN = re.compile(r"\$\$\{|\$\{([^${}]*)(\})?")

Values = Mapping[str, Any]
Fill = Callable[[Values], Any]


@dataclass(frozen=True)
class Combination:
    input: int
    own: Values
    """The values of that input and of the matrix, without the defaults."""

    def __str__(self) -> str:
        shown = (
            f"{key}: {value}"[:60] for key, value in self.own.items() if isinstance(value, str)
        )
        return f"{{{some(shown, 4)}}}" if self.own else f"number {self.input + 1}"

    @property
    def id(self) -> str:
        """`8-0p001`, or with a digest at its end where that would be too long or lose too much."""
        values = [self.own[key] for key in sorted(self.own)]
        text = "-".join(value if isinstance(value, str) else json.dumps(value) for value in values)
        text = re.sub(r"(?<=\d)\.(?=\d)", "p", text)
        label = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
        if label and label == text and len(label) <= _LONGEST_ID:
            return label
        digest = hex_of(digest_bytes(json.dumps(values).encode()))[:6]
        return f"{label[: _LONGEST_ID - 7].rstrip('-')}-{digest}".lstrip("-")


@dataclass(frozen=True)
class Instance:
    """One template filled in with one combination, or why it cannot be."""

    template: FieldPath
    combination: Combination
    manifest: Any
    problems: tuple[Diagnostic, ...] = ()


def instances(spec: ManifestSetSpec) -> Iterator[Instance]:
    """Raises if the set as a whole is wrong, before anything is filled in."""
    compiler, places = _Compiler(), [("spec", "resources", n) for n in range(len(spec.resources))]
    fills = [
        compiler.compile({"apiVersion": API_VERSION} | template, place)
        for template, place in zip(spec.resources, places, strict=True)
    ]
    problems = [*compiler.problems, *_mismatches(spec, compiler.first_use)]
    if any(each.field[:2] != ("spec", "inputs") for each in problems):
        raise SoupError.of(problems)
    _require_a_bearable_size(spec, compiler.uses)
    if problems:  # A misspelt key costs only the inputs that have it.
        yield Instance((), Combination(0, {}), None, tuple(problems))
    for combination in (c for c in _combinations(spec) if c.own.keys() <= compiler.uses.keys()):
        made_up = {_ID: combination.id} if _ID in compiler.uses else {}
        values = made_up | spec.defaults | dict(combination.own)
        for place, fill in zip(places, fills, strict=True):
            try:
                yield Instance(place, combination, fill(values))
            except SoupError as error:
                yield Instance(place, combination, None, error.diagnostics)


def could_yield(spec: ManifestSetSpec, address: Address) -> bool:
    """Return whether one of its templates has this kind, and with some values this name."""
    for template in spec.resources:
        metadata = template.get("metadata")
        name = str(metadata.get("name")) if isinstance(metadata, dict) else ""
        if fnmatchcase(address, f"{template.get('kind')}/{_TOKEN.sub('*', name)}".lower()):
            return True
    return False


def _combinations(spec: ManifestSetSpec) -> Iterator[Combination]:
    for index, given in enumerate(({},) if spec.inputs is None else spec.inputs):
        for chosen in product(*spec.matrix.values()):
            yield Combination(index, given | dict(zip(spec.matrix, chosen, strict=True)))


def _mismatches(spec: ManifestSetSpec, used: Mapping[str, FieldPath]) -> Iterator[Diagnostic]:
    defined: dict[str, FieldPath] = {}
    for place, values in spec.given():
        defined = {key: ("spec", *place, key) for key in values} | defined
    for key in (key for key in used if key not in defined and key != _ID and spec.combinations):
        yield Diagnostic(f"nothing defines `${{{key}}}`", suggest(key, defined), field=used[key])
    for key in (key for key in defined if key not in used):
        otherwise = f"refer to it as `${{{key}}}` under `resources`, or remove it"
        remedy = suggest(key, used) if nearest(key, used) else otherwise
        yield Diagnostic(f"no template uses `{key}`", remedy, field=defined[key])


def _require_a_bearable_size(spec: ManifestSetSpec, uses: Mapping[str, int]) -> None:
    """Few resources can still be huge, if each repeats a long value many times."""
    longest = Counter[str]()
    for place, values in spec.given():
        for key, value in values.items():
            choices = value if place == ("matrix",) else (value,)
            longest[key] = max(longest[key], *(len(json.dumps(choice)) for choice in choices))
    each = len(json.dumps(spec.resources)) + sum(longest[key] * n for key, n in uses.items())
    if each * spec.combinations > MAX_CHARACTERS:
        message = f"this set would yield more than the limit of {MAX_CHARACTERS >> 20} MiB of text"
        raise SoupError(message, "split it, or shorten its values", field=("spec", "resources"))


class _Compiler:
    """Turns a template into a function, so that its text is searched only once."""

    def __init__(self) -> None:
        self.uses = Counter[str]()
        self.first_use: dict[str, FieldPath] = {}
        self.problems: list[Diagnostic] = []

    def compile(self, written: Any, path: FieldPath) -> Fill:
        if "${" not in json.dumps(written):
            return lambda _: written
        if isinstance(written, str):
            return self._text(written, path, may_be_whole=True)
        if isinstance(written, list):
            items = [self.compile(item, (*path, index)) for index, item in enumerate(written)]
            return lambda values: [item(values) for item in items]
        pairs = [
            (self._text(key, (*path, key)), self.compile(value, (*path, key)))
            for key, value in written.items()
        ]

        def mapping(values: Values) -> dict[str, Any]:
            filled = {key(values): value(values) for key, value in pairs}
            if len(filled) < len(pairs):
                raise SoupError("two keys here become the same", "change one", field=path)
            return filled

        return mapping

    def _text(self, text: str, path: FieldPath, *, may_be_whole: bool = False) -> Fill:
        if not (tokens := list(_TOKEN.finditer(text))):
            return lambda _: text
        for token in (token for token in tokens if token[1] is not None):
            if token[2] and re.fullmatch(r"[\w-]+", token[1]):
                self.uses[token[1]] += 1
                self.first_use.setdefault(token[1], path)
            else:
                remedy = "write `${KEY}`, as there are no expressions; `$${` stands for `${`"
                self.problems.append(
                    Diagnostic(f"`{token[0][:60]}` is no reference", remedy, field=path)
                )
        if may_be_whole and tokens[0][0] == text and (key := tokens[0][1]):
            return lambda values: _value(values, key, path)
        return lambda values: _TOKEN.sub(lambda token: _piece(values, token[1], path), text)


def _value(values: Values, key: str, path: FieldPath) -> Any:
    if key not in values:
        remedy = "give it in every input, or under `defaults`"
        raise SoupError(f"`${{{key}}}` has no value", remedy, field=path)
    return values[key]


def _piece(values: Values, key: str | None, path: FieldPath) -> str:
    if isinstance(value := "${" if key is None else _value(values, key, path), str):
        return value
    message = f"`${{{key}}}` is {'empty' if value is None else 'a list or a mapping'}, amid text"
    raise SoupError(message, "make it the whole value, or give it text", field=path)
