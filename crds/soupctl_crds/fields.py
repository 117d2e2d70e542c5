"""Field declarations. Each one says what a change to the field costs: its tier."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field
from pydantic import Tag as Choice
from pydantic.alias_generators import to_camel

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import FieldPath

T = TypeVar("T")
DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


class Tier(StrEnum):
    MEANING = "meaning"
    """Part of the identity: a change rebuilds the resource."""
    POLICY = "policy"
    """A change is judged again, and trains nothing."""
    PROVENANCE = "provenance"
    """Recorded with the next build, and never the cause of one."""
    COSMETIC = "cosmetic"


@dataclass(frozen=True)
class Tag:
    tier: Tier
    by_content: bool = False
    """The value names something, and the digest of that thing stands for it in an identity."""
    refers_to: str | None = None
    """The kind whose names the field holds."""
    unordered: bool = False
    keys: bool = False
    """The names are the keys of a mapping."""
    private: bool = False
    """A release has the digest of its text, and never the text."""


class Schema(BaseModel):
    """A part of a manifest: camelCase, frozen, and closed to unknown fields."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def _declare(tag: Tag, description: str, default: Any, bounds: dict[str, Any]) -> Any:
    default = {"default_factory" if callable(default) else "default": default}
    field = Field(description=description, **default, **bounds)
    field.metadata.append(tag)
    return field


def meaning(description: str, default: Any = ..., *, unordered: bool = False, **bounds: Any) -> Any:
    return _declare(Tag(Tier.MEANING, unordered=unordered), description, default, bounds)


def private(field: Any) -> Any:
    """Mark a declared field as one whose text no release may give away."""
    field.metadata[-1] = replace(field.metadata[-1], private=True)
    return field


def content(description: str, default: Any = ..., **bounds: Any) -> Any:
    """Says where or how to read something. What is read has meaning; the wording has none."""
    return _declare(Tag(Tier.MEANING, by_content=True), description, default, bounds)


def reference(
    kind: str,
    description: str,
    default: Any = ...,
    *,
    tier: Tier = Tier.MEANING,
    keys: bool = False,
) -> Any:
    return _declare(Tag(tier, by_content=True, refers_to=kind, keys=keys), description, default, {})


def policy(description: str, default: Any = ..., **bounds: Any) -> Any:
    return _declare(Tag(Tier.POLICY), description, default, bounds)


def provenance(description: str, default: Any = ..., **bounds: Any) -> Any:
    return _declare(Tag(Tier.PROVENANCE), description, default, bounds)


def cosmetic(description: str, default: Any = ..., **bounds: Any) -> Any:
    return _declare(Tag(Tier.COSMETIC), description, default, bounds)


class Declared(NamedTuple):
    attribute: str
    key: str
    tag: Tag
    default: Any
    nested: type[Schema] | None
    """The schema of the field's value, or of each item in it."""


@cache
def declared(schema: type[Schema]) -> dict[str, Declared]:
    """The fields of a schema, by their keys. Fails on one that was declared without a tier."""
    fields = {}
    for name, info in schema.model_fields.items():
        [tag] = (item for item in info.metadata if isinstance(item, Tag))
        default = info.get_default(call_default_factory=True)
        key = info.alias or to_camel(name)
        fields[key] = Declared(name, key, tag, default, _schema_within(info.annotation))
    return fields


def _schema_within(annotation: Any) -> type[Schema] | None:
    if isinstance(annotation, type) and issubclass(annotation, Schema):
        return annotation
    return next(filter(None, map(_schema_within, get_args(annotation))), None)


def references(
    schema: type[Schema], written: Any, path: FieldPath = ("spec",)
) -> Iterator[tuple[FieldPath, Address]]:
    """Every address that a spec names, and where. It reads the YAML, which need not be valid."""
    if not isinstance(written, dict):
        return
    for key, field in _referring(schema).items():
        value = written.get(key, field.default)
        items: Iterable[tuple[str | int | None, Any]] = (
            enumerate(value) if isinstance(value, list) else [(None, value)]
        )
        if field.tag.keys:
            items = [(name, name) for name in value] if isinstance(value, dict) else []
        for index, item in items:
            place = (*path, key) if index is None else (*path, key, index)
            if field.tag.refers_to and isinstance(item, str):
                yield place, Address.of(field.tag.refers_to, item)
            elif field.nested:
                yield from references(field.nested, item, place)


@cache
def _referring(schema: type[Schema]) -> dict[str, Declared]:
    """The fields that hold a reference, however deep."""
    return {
        key: field
        for key, field in declared(schema).items()
        if field.tag.refers_to or (field.nested and _referring(field.nested))
    }


class FieldError(ValueError):
    """Raised by a validator to give a remedy, and to point at a field inside the value."""

    def __init__(self, message: str, remedy: str, *inside: str | int) -> None:
        super().__init__(message)
        self.remedy = remedy
        self.inside = inside


def _dns_label(name: str) -> str:
    if re.fullmatch(DNS_LABEL, name):
        return name
    like = re.sub(r"[^a-z0-9]+", "-", name.lower())[:63].strip("-") or "router"
    raise FieldError(
        f"`{name}` is not a valid name",
        f"use up to 63 lower-case letters, digits and hyphens, as in `{like}`",
    )


def _location(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise FieldError("this is not a path", "name a file, a folder or a URL")
    if re.match(r"\w+://[^/]*:[^/]*@", text):
        raise FieldError(
            "a URL in a manifest may not hold a password",
            "give credentials through the environment",
        )
    return text if "://" in text else text.replace("\\", "/")


def _distinct(items: tuple[T, ...]) -> tuple[T, ...]:
    for index, item in enumerate(items):
        if item in items[:index]:
            raise FieldError(f"`{item}` is listed twice", "remove one", index)
    return items


Name = Annotated[str, AfterValidator(_dns_label)]
Place = Annotated[str, AfterValidator(_location)]
"""A URL, or a path from the workspace's root with forward slashes."""
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: (value,) if isinstance(value, str) else value),
    AfterValidator(_distinct),
]
"""A list without repeats, in which a single item needs no brackets."""
Selection = Annotated[
    Annotated[OneOrMore[Name], Field(min_length=1), Choice("<names>")]
    | Annotated[dict[str, str], Field(min_length=1), Choice("<labels>")],
    Discriminator(lambda value: "<labels>" if isinstance(value, dict) else "<names>"),
]
"""Resources by name, or all those that have these labels."""
