"""The auditor's page on one version."""

import json
from collections.abc import Iterator

from soupctl.operations.audit import Dossier, Held
from soupctl.views.html import gates
from soupctl.views.html.markup import Markup, badge, document, facts, table, tag
from soupctl_crds.adapter import AdapterSpec
from soupctl_reconcilers.outputs import DatasetOutputs, ModelOutputs
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.channels.journal import now, stamp
from soupctl_reconcilers.releases.verification.statements import Attested
from soupctl_reconcilers.store.builds import Build

_SCOPE = (
    "Every fact above comes from a signed statement that was checked as this page was written. "
    "The page itself is not signed. A channel's times are when its pointers were signed, and no "
    "signature says that a server loaded the version.",
    "Of Annex IV of the EU AI Act, it is evidence for points 1(a) and (c) on versions, 2(a), "
    "2(c) on compute, 2(d) on the origin of data, 2(g) and 6, and for the accuracy in point 3. It "
    "says nothing of the intended purpose, the reasons for the design, labelling, human oversight, "
    "cybersecurity, why the metrics are fit, risk management, standards, the declaration of "
    "conformity or the plan for monitoring.",
    "Of Annex A of ISO/IEC 42001, it is evidence for A.4.3 to A.4.5, A.6.2.4, A.6.2.5, A.6.2.7 and "
    "A.7.5. That standard is about an organisation's management system, which no page on one model "
    "can show. This is not legal advice, and no assessment of conformity.",
)


def render(dossier: Dossier) -> str:
    attested, seal = dossier.attested, dossier.attested.seal
    ancestors = [(m.address.short, m.build) for m in attested.build.lineage() if m.is_adapter]
    builds = [("this version", attested.build), *((n, build) for n, build in ancestors if build)]
    sections = {
        "Left out": [tag("ul", [tag("li", gap) for gap in dossier.gaps])] * bool(dossier.gaps),
        "Release": _release(dossier),
        "Models and data": _sources(attested),
        "Licences": _licenses(attested),
        "Training": [_training(name, build) for name, build in builds],
        "Gates": list(_gates(attested)),
        "Channels and approvals": _channels(dossier.held),
        "What this page covers": [tag("p", text, class_="prose") for text in _SCOPE],
    }
    body = [
        tag("h1", title := f"{seal.name} {seal.version}"),
        tag(
            "p", badge("verified"), badge("withdrawn") if dossier.withdrawal else None, stamp(now())
        ),
        [
            (tag("h2", name), tag("section", content))
            for name, content in sections.items()
            if content
        ],
    ]
    return document(f"{title}: soupctl audit", body)


def _release(dossier: Dossier) -> Markup:
    seal, notice = dossier.attested.seal, dossier.withdrawal
    return facts(
        {
            "Withdrawn": notice and notice.explain(seal.name, seal.version),
            "Signed by": tag("code", seal.signer.label),
            "Vouched for by": dossier.signer != seal.signer and tag("code", dossier.signer.label),
            "Adapter": tag("code", seal.adapter),
            "Format": ", ".join(filter(None, (seal.format or "peft", seal.quantization))),
            "Verified in": [tag("div", label) for label in dossier.copies],
        }
    )


def _sources(attested: Attested) -> Markup:
    found: dict[tuple[str, str], list[object]] = {}
    for material in attested.build.lineage():
        match source := material.parsed:
            case ModelOutputs():
                about = [source.public_name, source.commit and f" at {source.commit[:12]}"]
                found[material.address, source.digest] = [about]
            case DatasetOutputs():
                found[material.address, source.digest] = [source.brief(), *source.files]
    rows = (
        (address, [tag("div", line) for line in lines], tag("code", digest[:19]))
        for (address, digest), lines in found.items()
    )
    return table(("Source", "What it is", "Digest"), rows)


def _licenses(attested: Attested) -> Markup:
    rows = (
        (p["resource"], p.get("license", "unknown"), p.get("waiver")) for p in attested.licenses
    )
    return table(("Source", "Licence", "Waiver"), rows)


def _training(name: str, build: Build) -> object:
    run, spec = build.provenance, AdapterSpec.model_validate(build.spec)
    details, origin = run.details, run.origin
    tree = " with uncommitted changes" if origin.dirty else ""
    packages = details.get("environment", {}).get("packages", {})
    flop = (
        f"about {details['flop']:.1e} FLOP" if "flop" in details else "no count of FLOP is attested"
    )
    used = [flop, *(details.get(key) for key in ("device", "precision"))]
    used += [f"{details['seconds']:,.0f} s"] if "seconds" in details else []
    settings = spec.recipe.settings().items()
    return tag("h4", name), facts(
        {
            "Method": ", ".join(filter(None, (spec.method, build.adapter.brief()))),
            "Compute": ", ".join(filter(None, used)),
            "Built": f"{run.finished} by {run.builder}, with soupctl {run.soupctl}",
            "Source": origin.commit and f"{origin.repository or 'commit'} {origin.commit}{tree}",
            "Settings": tag("code", ", ".join(f"{k}={json.dumps(v)}" for k, v in settings)),
            "Packages": ", ".join(f"{package} {version}" for package, version in packages.items()),
        }
    )


def _gates(attested: Attested) -> Iterator[object]:
    binding = layout.binding_gates(attested.predicates[layout.GATES])
    if not binding:
        yield tag("p", "It was released with no gate that could have failed.")
    for gate in attested.gates:
        is_idle = gate["name"] not in binding
        yield tag("h3", gate["name"], badge("warned", "could not fail") if is_idle else None)
        yield gates.card(gate)


def _channels(held: list[Held]) -> Markup:
    def approval(stay: Held) -> object:
        if (found := stay.approval) is None:
            return "none is attested"
        proposed = f"{found.pull_request}, by {found.author}"
        if stay is not next(e for e in held if (e.channel, e.approval) == (stay.channel, found)):
            proposed = f"its first move here, not this return: {proposed}"
        return [", ".join(found.approvers), tag("div", proposed, class_="faint")]

    rows = [(each.channel, each.since, each.until or "still", approval(each)) for each in held]
    if not rows:
        return tag("p", "No pointer that verifies has named it.")
    return table(("Channel", "From", "Until", "Approved by"), rows)
