"""Identities: digests of what a resource means, the same on every machine and in every version."""

import hashlib
from collections.abc import Mapping
from typing import Any

import rfc8785

from soupctl_crds.fields import Schema, Tier, declared
from soupctl_crds.manifest import Spec

_DOMAIN = "soupctl.dev/identity/v1"


def digest_bytes(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def canonical(value: Any) -> bytes:
    """RFC 8785 JSON."""
    return rfc8785.dumps(value)


def digest_json(value: Any) -> str:
    return digest_bytes(canonical(value))


def hex_of(digest: str) -> str:
    return digest.removeprefix("sha256:")


def short(digest: str) -> str:
    return hex_of(digest)[:12]


def identity(spec: Spec, inputs: Mapping[str, str]) -> str:
    """`inputs` holds the digests that stand for the spec's references and paths."""
    meant = {"kind": spec.kind, "spec": meaning_of(spec), "inputs": dict(inputs)}
    return digest_bytes(_DOMAIN.encode() + b"\0" + canonical(meant))


def meaning_of(value: Schema) -> dict[str, Any]:
    """The meaning fields. Defaults are left out, so that a new field changes no identity."""
    meant = {}
    for field in declared(type(value)).values():
        if field.tag.tier is not Tier.MEANING or field.tag.by_content:
            continue
        if (held := getattr(value, field.attribute)) == field.default:
            continue
        if (plain := _plain(held, field.tag.unordered)) != _plain(
            field.default, field.tag.unordered
        ):
            meant[field.key] = plain
    return meant


def policy_of(value: Schema) -> dict[str, Any]:
    """The policy fields, however deep. A difference in them is judged again."""
    found: dict[str, Any] = {}
    for field in declared(type(value)).values():
        held = getattr(value, field.attribute)
        if field.tag.tier is Tier.POLICY:
            found[field.key] = frozenset(held) if isinstance(held, tuple) else held
        elif field.tag.tier is Tier.MEANING and field.nested:
            items = held if isinstance(held, tuple) else (held,)
            parts = (policy_of(item) for item in items if isinstance(item, Schema))
            found[field.key] = sorted(filter(None, parts), key=repr)
    return found


def _plain(value: Any, unordered: bool = False) -> Any:
    if isinstance(value, Schema):
        return meaning_of(value)
    if isinstance(value, tuple):
        items = [_plain(item) for item in value]
        return sorted(items, key=canonical) if unordered else items
    return value
