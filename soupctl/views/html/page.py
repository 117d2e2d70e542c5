"""The report's sections."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from soupctl.operations.report import ResourceReport
from soupctl.views.html import charts, fleet, gates
from soupctl.views.html.markup import TONES, Markup, badge, document, facts, table, tag
from soupctl.views.text import value
from soupctl_crds.address import Address
from soupctl_reconcilers.contract import State
from soupctl_reconcilers.outputs import (
    AdapterOutputs,
    GateOutputs,
    ReleaseOutputs,
    Seal,
    type_at,
)

Resources = Mapping[Address, ResourceReport]
_GRAPHED = 40


def render(name: str, resources: Resources) -> str:
    states = {a: (p.status.state, TONES.get(p.status.state, "")) for a, p in resources.items()}
    tally = Counter(state for state, _ in states.values())
    body = [
        tag("h1", name),
        tag("p", [badge(state, f"{n:,} {state}") for state, n in tally.items()]),
    ]
    body += fleet.attention(resources) + fleet.releases(resources)
    if resources:
        graph = charts.graph({a: p.status.inputs for a, p in resources.items()}, states)
        is_large = len(resources) > _GRAPHED
        body.append(tag("details", tag("summary", "Graph"), graph) if is_large else graph)
    cards: dict[type, tuple[str, Callable[[ResourceReport, Resources], object]]] = {
        ReleaseOutputs: ("Releases", _release),
        GateOutputs: ("Gates", lambda gate, _: gates.card(gate.shown)),
        AdapterOutputs: ("Adapters", _adapter),
    }
    by_type = defaultdict[type | None, list[ResourceReport]](list)
    for address, resource in resources.items():
        is_merged = type_at(address) is AdapterOutputs and address.key
        has_card = type_at(address) in cards and not is_merged
        by_type[type_at(address) if has_card else None].append(resource)
    for outputs, (title, card) in cards.items():
        if by_type[outputs]:
            body.append(tag("h2", title))
            body += [_card(each, card(each, resources)) for each in by_type[outputs]]
    rows = [
        (
            tag("span", p.status.address, id=p.status.address),
            badge(p.status.state),
            p.status.detail,
        )
        for p in by_type[None]
    ]
    body += tag("h2", "Everything else"), table(("Resource", "State", ""), rows)
    return document(f"{name}: soupctl report", body)


def _card(resource: ResourceReport, content: object) -> Markup:
    status = resource.status
    heading = tag("h3", status.address.short, badge(status.state))
    return tag(
        "section", heading, tag("p", status.detail, class_="faint"), content, id=status.address
    )


def _release(resource: ResourceReport, resources: Resources) -> object:
    if "seal" not in resource.shown:
        return None
    seal = Seal.model_validate(resource.shown["seal"])
    doubts = [doubt for doubt in resource.doubts or () if doubt.state is not State.NOTICE]
    state = "not checked" if doubts or resource.doubts is None else "verified"
    state = "drifted" if any(doubt.state is State.DRIFTED for doubt in doubts) else state
    known: dict[str, object] = {
        "Signature": [badge(state), [tag("div", doubt.detail) for doubt in doubts]],
        "Signer": tag("code", value(seal.signer.label)),
        "Adapter": tag("code", value(seal.adapter)),
    }
    built = (
        p
        for a, p in resources.items()
        if type_at(a) is AdapterOutputs and p.shown.get("digest") == seal.adapter
    )
    if adapter := next(built, None):
        known["Lineage"] = _lineage(adapter, resources)
    return tag("div", facts(known), _history(resource), class_="columns")


def _lineage(resource: ResourceReport, resources: Resources) -> Markup:
    address, shown = resource.status.address, resource.shown
    about = ", ".join(filter(None, (value(shown.get("digest", "")), shown.get("license"))))
    sources = [_lineage(resources[source], resources) for source in resource.status.inputs]
    return tag(
        "div",
        tag("a", address, href=f"#{address}"),
        " ",
        tag("code", about),
        sources,
        class_="lineage",
    )


def _history(release: ResourceReport) -> Markup | None:
    scored = {past.identity: past for past in reversed(release.past) if past.checks}
    series = defaultdict(list)
    for index, version in enumerate(scored.values()):
        for check in version.checks:
            series[check["name"]].append((index, check["value"]))
    names = [version.summary.split()[0] for version in scored.values()]
    ticks: dict[float, str] = dict(list(enumerate(names))[:: -(1 + len(names) // 6)])
    return charts.lines(series, ticks, "Scores by version") if series else None


def _adapter(resource: ResourceReport, resources: Resources) -> object:
    if not (run := resource.shown.get("provenance")):
        return None
    details, origin = run["details"], run["origin"]
    commit = origin.get("commit", "")[:12] + (
        " with uncommitted changes" if origin.get("dirty") else ""
    )
    known = {
        "Digest": tag("code", value(resource.shown["digest"])),
        "Built": f"{run['finished']} by {run['builder']}",
        "Commit": commit,
        "Device": ", ".join(str(details[key]) for key in ("device", "precision") if key in details),
        "Best step": f"{best:,}" if (best := resource.shown.get("bestStep")) else None,
        "Advice": [tag("div", line) for line in resource.shown.get("advice", ())],
        "Dead layers": ", ".join(resource.shown.get("deadLayers", ())),
    }
    curves = {
        name: details[key]
        for name, key in (
            ("training", "curve"),
            ("held out", "validationCurve"),
            ("set aside", "stoppingCurve"),
        )
        if details.get(key)
    }
    ends = {step: f"{step:,}" for step in (1, resource.shown.get("steps", 1))}
    return tag(
        "div",
        facts(known),
        charts.lines(curves, ends, "Loss by step") if curves else None,
        class_="columns",
    )
