"""Why a resource changes: the fields and the inputs that differ from the lock's."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import takewhile
from typing import Any

from soupctl.engine.results import Reason
from soupctl_crds.diagnostics import FieldPath, dotted
from soupctl_crds.fields import Schema, Tier, declared
from soupctl_reconcilers.contract import AnyResource


def explain(resource: AnyResource, inputs: Mapping[str, str | None]) -> tuple[Reason, ...]:
    if (prior := resource.prior) is None:
        return ()
    before, after = dict(leaves(prior.spec)), dict(leaves(resource.spec))
    for spec, own, other in ((prior.spec, before, after), (resource.spec, after, before)):
        written = dict(leaves(spec, defaults=False))
        for path in own.keys() - other.keys() - written.keys():
            if "[" in path:  # A list's new or removed item is shown without its defaults.
                del own[path]
    reasons = differences(before, after)
    for role, digest in inputs.items():
        if role not in prior.inputs and reasons:  # The edit that names it says enough.
            continue
        if role in resource.node.inputs and digest != prior.inputs.get(role):
            reason = Reason(resource.node.inputs[role], prior.inputs.get(role), digest)
            if reason not in reasons:  # One input may have two roles, as a base and a rival.
                reasons.append(reason)
        elif digest and digest != prior.inputs.get(role) and not reasons:
            reasons.append(Reason(f"inputs.{role}", prior.inputs.get(role), digest))
    if resource.replace:
        reasons.append(Reason("--replace", False, True))
    return tuple(reasons)


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[Reason]:
    """A list differs as a whole, and a key that is absent is one that holds None."""
    if before == after:
        return []
    from deepdiff import DeepDiff  # Slower to import than a whole plan with nothing to do.

    found = DeepDiff(
        before, after, view="tree", threshold_to_diff_deeper=0, zip_ordered_iterables=True
    )
    steps = (level.path(output_format="list") for levels in found.values() for level in levels)
    paths = {tuple(takewhile(lambda step: isinstance(step, str), each)) for each in steps}
    order = {key: index for index, key in enumerate({**after, **before})}
    reasons = (
        Reason(".".join(path), reduce(_get, path, before), reduce(_get, path, after))
        for path in sorted(paths, key=lambda path: (order[path[0]], path))
    )
    return [reason for reason in reasons if reason.before != reason.after]


def _get(holder: Any, key: str) -> Any:
    return holder.get(key)


def leaves(
    value: Schema, path: FieldPath = ("spec",), *, defaults: bool = True
) -> Iterator[tuple[str, Any]]:
    for key, field in declared(type(value)).items():
        held = getattr(value, field.attribute)
        if field.tag.tier is Tier.PROVENANCE:
            continue
        if not defaults and held == type(value).model_fields[field.attribute].default:
            continue
        if isinstance(held, Schema):
            yield from leaves(held, (*path, key), defaults=defaults)
        elif isinstance(held, tuple) and field.nested:
            for index, item in enumerate(held):
                yield from leaves(item, (*path, key, index), defaults=defaults)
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
