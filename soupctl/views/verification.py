"""What `verify` found."""

from typing import TYPE_CHECKING, Any

from soupctl.views.resources import checks
from soupctl.views.text import paint, plain, table, value

if TYPE_CHECKING:
    from soupctl_reconcilers.releases.verification.verifier import Verification

_INPUTS = {"model": "base model", "dataset": "dataset", "adapter": "made from"}
_CHECKED = {"policy": "the policy", "base": "the base model's files"}


def render(found: "Verification") -> list[str]:
    if not found.verified:
        problems = (f"  {plain(problem)}" for problem in found.problems)
        return [paint(f"Not verified: {found.path}", "red", bold=True), *problems]
    definition, run = found.provenance["buildDefinition"], found.provenance["runDetails"]
    source = definition["externalParameters"]["source"]
    tree = "with uncommitted changes" if source.get("dirty") else "clean"
    rows = [
        ("signer", value(found.signer)),
        *([("channel", f"{found.channel}, sequence {found.sequence}")] if found.channel else []),
        *([("approved by", _approval(found.approval))] if found.approval else []),
        ("adapter", f"{value(found.digest)}, {definition['externalParameters']['method']}"),
        *(_input(each) for each in definition["resolvedDependencies"] if each["name"] in _INPUTS),
        (
            "source",
            f"commit {source['commit'][:12]}, {tree}" if "commit" in source else "not in git",
        ),
        ("built", f"{run['metadata']['finishedOn']} by {run['builder']['id']}"),
        *(("licence", _license(part)) for part in found.licenses),
        *(("also checked", _CHECKED[what]) for what in found.checked),
        *([("kept in", found.dest)] if found.dest else []),
    ]
    scored = [
        check | {"name": f"{gate['name']}/{check['name']}"}
        for gate in found.gates
        for check in gate["checks"]
    ]
    return [
        paint(
            f"Verified: {found.name} {found.version}, {len(found.files)} files", "green", bold=True
        ),
        *table(rows, "  "),
        "",
        *(checks(scored) if scored else ["It was released without gates."]),
    ]


def _approval(approval: dict[str, Any]) -> str:
    return f"{', '.join(approval['approvers'])}, in {approval['pullRequest']}"


def _license(part: dict[str, str]) -> str:
    waiver = f", waived: {part['waiver']}" if "waiver" in part else ""
    return f"{part['resource']}: {part.get('license', 'unknown')}{waiver}"


def _input(dependency: dict[str, Any]) -> tuple[str, str]:
    notes = dependency["annotations"]
    about = [dependency["digest"]["sha256"][:12], notes["name"], notes.get("method")]
    about += [f"commit {notes['commit'][:12]}"] if "commit" in notes else []
    about += [f"{notes['rows']:,} rows"] if "rows" in notes else []
    return _INPUTS[dependency["name"]], ", ".join(filter(None, about))
