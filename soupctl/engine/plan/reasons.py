"""Why a resource changes: the fields and the inputs that differ from the lock's."""

from collections.abc import Iterator, Mapping
from typing import Any

from soupctl.engine.results import Reason
from soupctl_crds.diagnostics import FieldPath, dotted
from soupctl_crds.fields import Schema, Tier, declared
from soupctl_reconcilers.contract import AnyResource


def explain(resource: AnyResource, inputs: Mapping[str, str | None]) -> tuple[Reason, ...]:
    if (prior := resource.prior) is None:
        return ()
    reasons = differences(dict(leaves(prior.spec)), dict(leaves(resource.spec)))
    for role, digest in inputs.items():
        if role in resource.node.inputs and digest != prior.inputs.get(role):
            reasons.append(Reason(resource.node.inputs[role], prior.inputs.get(role), digest))
        elif digest and digest != prior.inputs.get(role) and not reasons:
            reasons.append(Reason(f"inputs.{role}", prior.inputs.get(role), digest))
    if resource.replace:
        reasons.append(Reason("--replace", False, True))
    return tuple(reasons)


def differences(before: Mapping[str, Any], after: Mapping[str, Any], at: str = "") -> list[Reason]:
    found = []
    for key in {**after, **before}:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            found += differences(old, new, f"{at}{key}.")
        elif old != new:
            found.append(Reason(at + key, old, new))
    return found


def leaves(value: Schema, path: FieldPath = ("spec",)) -> Iterator[tuple[str, Any]]:
    for key, field in declared(type(value)).items():
        held = getattr(value, field.attribute)
        if field.tag.tier is Tier.PROVENANCE:
            continue
        if isinstance(held, Schema):
            yield from leaves(held, (*path, key))
        elif isinstance(held, tuple) and field.nested:
            for index, item in enumerate(held):
                yield from leaves(item, (*path, key, index))
        elif isinstance(held, tuple):
            yield dotted((*path, key)), sorted(held) if field.tag.unordered else list(held)
        else:
            yield dotted((*path, key)), held


def texts(value: Schema) -> Iterator[str]:
    """Every piece of text in a spec, and so every path."""
    for _, held in leaves(value):
        yield from (
            item for item in (held if isinstance(held, list) else [held]) if isinstance(item, str)
        )
