"""Why a resource changes: the fields and the inputs that differ from the lock's."""

from collections.abc import Iterator, Mapping
from typing import Any

from soupctl.engine.results import Reason
from soupctl_crds.diagnostics import dotted
from soupctl_crds.fields import Schema, Tier, declared
from soupctl_crds.identity import canonical
from soupctl_reconcilers.contract import AnyResource


def explain(resource: AnyResource, inputs: Mapping[str, str | None]) -> tuple[Reason, ...]:
    if (prior := resource.prior) is None:
        return ()
    reasons = list(_field_changes(_comparable(prior.spec), _comparable(resource.spec)))
    for role, digest in inputs.items():
        if role in resource.node.inputs and digest != prior.inputs.get(role):
            reasons.append(Reason(resource.node.inputs[role], prior.inputs.get(role), digest))
        elif digest and digest != prior.inputs.get(role) and not reasons:
            reasons.append(Reason(f"inputs.{role}", prior.inputs.get(role), digest))
    if resource.replace:
        reasons.append(Reason("--replace", False, True))
    return tuple(reasons)


def _field_changes(before: dict[str, Any], after: dict[str, Any]) -> Iterator[Reason]:
    if before == after:
        return
    from deepdiff import DeepDiff

    difference = DeepDiff(before, after, view="tree", threshold_to_diff_deeper=0)
    levels = [level for levels in difference.values() for level in levels]
    for level in sorted(levels, key=lambda level: str(level.path())):
        path = dotted(("spec", *level.path(output_format="list")))
        yield Reason(path, _shown(level.t1), _shown(level.t2))


class _Whole(str):
    """A list of plain values, which reads better compared whole than item by item."""

    items: list[Any]


def _comparable(spec: Schema) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, field in declared(type(spec)).items():
        held = getattr(spec, field.attribute)
        if field.tag.tier is Tier.PROVENANCE:
            continue
        if isinstance(held, Schema):
            values[key] = _comparable(held)
        elif isinstance(held, tuple) and field.nested:
            values[key] = [_comparable(item) for item in held]
        elif isinstance(held, tuple):
            values[key] = _Whole(canonical(sorted(held) if field.tag.unordered else held).decode())
            values[key].items = list(held)
        else:
            values[key] = float(held) if type(held) is int else held
    return values


def _shown(value: Any) -> Any:
    if isinstance(value, _Whole):
        return value.items
    if isinstance(value, dict):
        return {key: _shown(item) for key, item in value.items() if item is not None}
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if isinstance(value, str | bool | list) else None
