"""What `verify` found."""

from typing import TYPE_CHECKING

from soupctl.views.resources import checks
from soupctl.views.text import paint, plain, table, value

if TYPE_CHECKING:
    from soupctl_reconcilers.release.verification import Verification


def render(found: "Verification") -> list[str]:
    if not found.verified:
        problems = (f"  {plain(problem)}" for problem in found.problems)
        return [paint(f"Not verified: {found.path}", "red", bold=True), *problems]
    definition, run = found.provenance["buildDefinition"], found.provenance["runDetails"]
    inputs = {each["name"]: each for each in definition["resolvedDependencies"]}
    model, data = (inputs[name]["annotations"] for name in ("model", "dataset"))
    digests = {name: each["digest"].get("sha256", "")[:12] for name, each in inputs.items()}
    at = f" at {model['commit'][:12]}" if "commit" in model else ""
    source = definition["externalParameters"]["source"]
    tree = "with uncommitted changes" if source.get("dirty") else "clean"
    rows = [
        ("signer", value(found.signer)),
        ("adapter", value(found.digest)),
        ("base model", f"{digests['model']}, {model['name']}{at}"),
        ("dataset", f"{digests['dataset']}, {data['name']}, {data['trainedRows']:,} rows trained"),
        (
            "source",
            f"commit {source['commit'][:12]}, {tree}" if "commit" in source else "not in git",
        ),
        ("built", f"{run['metadata']['finishedOn']} by {run['builder']['id']}"),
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
