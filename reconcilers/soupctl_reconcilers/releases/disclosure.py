"""What a release says in place of private text: its digest, which its owner can check."""

import re
from typing import Any, TypeVar

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.fields import Schema, declared
from soupctl_crds.gate import Check
from soupctl_crds.identity import digest_bytes
from soupctl_crds.metrics import TRAITS
from soupctl_crds.workspace import Executor
from soupctl_reconcilers.outputs import CheckResult, GateOutputs
from soupctl_reconcilers.outputs.gate import Estimate, Score
from soupctl_reconcilers.records.sensitive import is_personal
from soupctl_reconcilers.store.builds import Build

FEWEST_NAMED_ROWS = 10
GroupT = TypeVar("GroupT", bound=Estimate)
_HOST = "host://"
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_BUILT: dict[str, type[Schema]] = {"Adapter": AdapterSpec, "Dataset": DatasetSpec}


def of_spec(schema: type[Schema], written: Any) -> Any:
    """Return a spec, or a part of one, with a digest for each private field. It is idempotent."""
    if isinstance(written, list):
        return [of_spec(schema, item) for item in written]
    if not isinstance(written, dict):
        return written
    shown = dict(written)
    for key, field in declared(schema).items():
        if key in shown and field.tag.private:
            shown[key] = _hidden(shown[key])
        elif key in shown and field.nested:
            shown[key] = of_spec(field.nested, shown[key])
    return shown


def hides_text(build: Build) -> bool:
    """Return whether its spec has a digest where a manifest had text."""
    return bool(_DIGEST.search(str(build.spec)))


def of_builder(builder: str) -> str:
    """A builder that nobody named goes by its host's name, which is private."""
    return _HOST + _hidden(builder.removeprefix(_HOST)) if builder.startswith(_HOST) else builder


def of_build(build: Build) -> Build:
    """Return the record as a release carries it, with all that it was made from."""
    run = build.provenance
    materials = {
        role: each.model_copy(update={"build": each.build and of_build(each.build)})
        for role, each in run.materials.items()
    }
    details = dict(run.details)
    for key in details.keys() & declared(Executor):  # A job's own name is made of digests.
        details[key] = {k: v if k == "job" else _hidden(v) for k, v in details[key].items()}
    shown = {"builder": of_builder(run.builder), "materials": materials, "details": details}
    spec = of_spec(_BUILT[build.kind], build.spec) if build.kind in _BUILT else build.spec
    return build.model_copy(update={"spec": spec, "provenance": run.model_copy(update=shown)})


def of_gate(gate: GateOutputs) -> GateOutputs:
    return gate.model_copy(update={"checks": list(map(_of_check, gate.checks))})


def _of_check(check: CheckResult) -> CheckResult:
    """Names that come from rows are numbered instead, since a short one's digest is guessed."""
    detail, withheld = check.detail, dict[str, str]()

    def renamed(groups: dict[str, GroupT] | None, column: str = "") -> dict[str, GroupT] | None:
        nonlocal detail
        shown = {}
        for name, found in (groups or {}).items():
            if found.rows < FEWEST_NAMED_ROWS or is_personal(column, name):
                alias = withheld.setdefault(name, f"#{len(withheld) + 1}")
                prefix = column and f"{column}="
                detail, name = detail.replace(f"`{prefix}{name}`", f"`{prefix}{alias}`"), alias
            shown[name] = found
        return shown or None

    scores = {
        field: score.model_copy(update={"parts": renamed(score.parts)})
        for field, score in check
        if isinstance(score, Score) and TRAITS[check.metric].names_fields_of_rows
    }
    classes = {
        name: each.model_copy(
            update={"taken_for": {withheld.get(label, label): n for label, n in each.confusions}}
        )
        for name, each in (renamed(check.classes) or {}).items()
    }
    slices, settings = renamed(check.slices, check.slice_by or ""), of_spec(Check, check.settings)
    shown = {"slices": slices, "classes": classes or None, "settings": settings, "detail": detail}
    check = check.model_copy(update=scores | shown)
    if not (check.rival and check.rival_score):
        return check
    rival, score = check.rival.model_copy(update={"key": None}), check.rival_score
    return check.model_copy(
        update={"rival": rival, "rival_score": score.model_copy(update={"answers": None})}
    )


def _hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hidden(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_hidden, value))
    is_text = isinstance(value, str) and not _DIGEST.fullmatch(value)
    return digest_bytes(value.encode()) if is_text else value
