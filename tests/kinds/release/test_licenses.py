"""The licences of a lineage, judged before anything trains."""

import json
import shutil

import pytest

from tests.support.releases import FIRST, RELEASE, details, predicate, verify

COMMERCIAL = {"use": {"commercial": True}}
SHARED = {"use": {"redistributed": True}}
WAIVER = {
    "resource": "dataset/tickets",
    "license": "CC BY-NC 4.0",
    "reason": "We bought a licence.",
}


@pytest.mark.parametrize(
    ("license", "policy", "refusal"),
    [
        ("cc-by-nc-4.0", COMMERCIAL, "CC-BY-NC-4.0 forbids commercial use (https://"),
        ("cc-by-nc-4.0", SHARED, None),
        ("cc-by-sa-4.0", SHARED, "is share-alike"),
        ("cc-by-sa-4.0", COMMERCIAL, None),
        ("cc-by-nd-4.0", SHARED, "forbids redistributing"),
        ("llama3.1", {"use": {"monthlyUsers": 700_000_000}}, None),
        ("llama-3.1", {"use": {"monthlyUsers": 700_000_001}}, "up to 700,000,000 monthly users"),
        ("Llama 3.1 Community License", COMMERCIAL, "`use.monthlyUsers` is not set"),
        (None, {"use": {}}, "its licence is unknown"),
        ("other", {"licenses.allow": ["apache-2.0", "other"]}, "its licence is unknown"),
        ("acme-internal", COMMERCIAL, "are not known"),
        ("acme-internal", COMMERCIAL | {"licenses.allow": ["Apache 2.0", "Acme Internal"]}, None),
        ("llama3.1", {"licenses.deny": "llama-3.1"}, "is in `licenses.deny`"),
        ("mit", {"licenses.allow": "apache-2.0"}, "MIT is not in `licenses.allow`"),
        ("mit AND cc-by-nc-4.0", COMMERCIAL, "forbids commercial use"),
        ("(mit OR cc-by-nc-4.0) AND apache-2.0", COMMERCIAL, None),
        ("mit AND (", COMMERCIAL, "are not known"),
    ],
)
def test_a_licence_is_judged_at_plan_time(applied, license, policy, refusal):
    applied.edit("dataset/tickets", {"license": license})
    applied.edit(RELEASE, policy)
    result = applied.plan()
    assert result.code == (4 if refusal else 0), result.text
    assert (refusal or "") in details(result, "blocked")


@pytest.mark.parametrize(
    ("denied", "meant"),
    [("GPL", "GPL-3.0-only"), ("CC-BY-NC-*", "CC-BY-NC-SA-4.0"), ("MIT, SSPL-1.0", "[MIT]")],
)
def test_a_denial_that_would_match_nothing_is_refused(applied, denied, meant):
    lists = {"deny": ["SSPL-1.0", "llama3", denied]}
    applied.edit(RELEASE, {"licenses": lists})
    policy = applied.write("policy.yaml", json.dumps({"licenses": lists}))
    for result in (applied.run("validate"), verify(applied, applied / FIRST, "--policy", policy)):
        assert (result.code, f"`{denied}` is not" in result.err) == (1, True), result.text
        assert meant in result.err


def test_a_refusal_by_the_models_card_stops_training(declared):
    declared.write(
        "models/tiny/README.md", "---\nlicense: other\nlicense_name: qwen-research\n---\n"
    )
    declared.edit("dataset/tickets", {"license": "mit"})
    declared.edit(RELEASE, COMMERCIAL)
    result = declared.apply(expect=4)
    assert "model/tiny: qwen-research forbids commercial use" in details(result, "blocked")
    assert "adapter/router" not in result.work


def test_without_a_policy_there_are_only_notices(applied):
    applied.edit("model/tiny", {"license": "cc-by-nc-4.0"})
    applied.edit(RELEASE, {"version": "2"})
    result = applied.plan()
    assert result.code == 0
    for words in ("forbids commercial use", "dataset/tickets: its licence is unknown"):
        assert words in details(result, "notices")


@pytest.mark.parametrize(
    ("spelling", "entry"),
    [("Apache 2.0", {"id": "Apache-2.0"}), ("llama-3.1", {"name": "llama3.1"})],
)
def test_the_bom_has_an_spdx_id_where_there_is_one_and_else_a_name(applied, spelling, entry):
    applied.edit("model/tiny", {"license": spelling})
    applied.edit(RELEASE, {"version": "2"})
    applied.apply()
    parts = {
        part["bom-ref"]: part for part in predicate(applied / "dist/router/2", "bom")["components"]
    }
    assert parts["base"]["licenses"] == [{"license": entry}]
    assert "licenses" not in parts["training/tickets"]


def test_a_waiver_is_attested_and_lapses_with_its_licence(applied):
    applied.edit("dataset/tickets", {"license": "cc-by-nc-4.0"})
    applied.edit(RELEASE, COMMERCIAL | {"licenses.waivers": [WAIVER]})
    assert "1.0.0 was sealed without the waiver" in details(applied.plan(), "notices")
    applied.edit(RELEASE, {"version": "2"})
    applied.apply()
    release = applied / "dist/router/2"
    part = {"resource": "dataset/tickets", "license": "cc-by-nc-4.0", "waiver": WAIVER["reason"]}
    assert part in verify(applied, release).json["licenses"]
    assert predicate(release, "gates")["licenses"]["use"]["commercial"]
    assert WAIVER["reason"] in (release / "README.md").read_text()
    assert (applied.drift().code, applied.plan().json["notices"]) == (0, [])

    applied.edit("dataset/tickets", {"license": "cc-by-nc-sa-4.0"})
    result = applied.plan()
    assert (result.code, "has no effect" in details(result, "notices")) == (4, True)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (COMMERCIAL | {"licenses.waivers": [WAIVER | {"reason": " "}]}, "is empty"),
        (COMMERCIAL | {"licenses.waivers": [WAIVER | {"resource": "dataset/ticket"}]}, "did you"),
        ({"licenses.waivers": [WAIVER]}, "no policy to waive"),
    ],
)
def test_a_waiver_needs_a_reason_a_source_and_a_policy(applied, changes, words):
    applied.edit(RELEASE, changes)
    result = applied.run("validate")
    assert (result.code, words in result.err) == (1, True)


def test_a_merge_inherits_the_licences_of_its_sources_and_an_import_has_none(applied):
    shutil.copytree(applied / FIRST, applied / "found")
    applied.edit("dataset/tickets", {"license": "cc-by-nc-4.0"})
    applied.declare("adapter/found", {"model": "tiny", "import": {"source": "found"}})
    sources = [{"adapter": "router"}, {"adapter": "found"}]
    applied.declare("adapter/soup", {"model": "tiny", "merge": {"sources": sources}})
    for name in ("soup", "found"):
        applied.duplicate(RELEASE, f"release/{name}", {"adapter": name, "ungated": True})
    applied.edit("release/soup", COMMERCIAL)
    refusals = details(applied.plan(), "blocked")
    assert "dataset/tickets: CC-BY-NC-4.0 forbids" in refusals
    assert "adapter/found: its licence is unknown" in refusals

    unknown = {"resource": "adapter/found", "license": "unknown", "reason": "It is our own."}
    applied.edit("release/soup", {"licenses.waivers": [WAIVER, unknown]})
    applied.apply()
    assert sum("waiver" in p for p in verify(applied, applied / "dist/soup").json["licenses"]) == 2
    imported = applied / "dist/found/1.0.0"
    assert (
        predicate(imported, "provenance")["buildDefinition"]["externalParameters"]["method"]
        == "import"
    )
    assert "train" not in json.dumps(predicate(imported, "bom")["metadata"]).lower()


@pytest.mark.parametrize(
    ("declared", "denied", "noticed"),
    [("AGPL-3.0", "APGL-3.0", True), ("mit", "acme-internal", False), ("MIT-X", "MIT-X", False)],
)
def test_a_name_close_to_a_known_licence_draws_a_suggestion(applied, declared, denied, noticed):
    applied.edit("dataset/tickets", {"license": declared})
    applied.edit(RELEASE, {"licenses.deny": [denied]})
    notices = details(applied.plan(), "notices")
    assert ("did you mean" in notices, "mean `AGPL-3.0`" in notices) == (noticed, noticed)
