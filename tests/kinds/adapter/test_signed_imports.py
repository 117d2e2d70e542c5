import json
import shutil

import pytest

from tests.kinds.release.test_withdrawal import REASON, WEIGHTS, withdraw
from tests.support.harness import Workspace, flip_a_byte
from tests.support.releases import RELEASE, predicate, verify

TAKEN = "adapter/taken"


def downstream(owner, name, source=None, **more):
    """Another owner, with the same base and key, who takes the release in and signs it anew."""
    ignored = shutil.ignore_patterns(".soupctl", ".git", "dist", "soupctl.lock")
    workspace = Workspace(shutil.copytree(owner.root, owner.root.parent / name, ignore=ignored))
    for manifest in (workspace / "manifests").iterdir():
        if not manifest.name.startswith(("model", "release", "environment")):
            manifest.unlink()
    spec = {"source": source or str(owner / "dist/router/1.0.0"), "verify": trusted(owner), **more}
    workspace.declare(TAKEN, {"model": "tiny", "import": {k: v for k, v in spec.items() if v}})
    workspace.edit(
        RELEASE, {"adapter": "taken", "ungated": True, "publish": ["dist"], "version": "1.0.0"}
    )
    return workspace


def trusted(owner):
    return owner.spec(RELEASE)["sign"]


def licensed(owner, license):
    owner.edit("dataset/tickets", {"license": license})
    owner.edit("model/tiny", {"license": "apache-2.0"})
    owner.edit(RELEASE, {"version": "2.0.0"})
    owner.apply()
    return str(owner / "dist/router/2.0.0")


def test_every_address_that_verify_takes_can_be_imported(applied, remote):
    applied.edit(RELEASE, {"publish": [remote.destination]})
    applied.apply()
    ours = downstream(applied, "ours", remote.at("1.0.0"))
    ours.apply()
    assert ours.stored_weights(TAKEN).read_bytes() == applied.stored_weights().read_bytes()
    assert ours.is_settled()
    assert ours.drift().code == 0
    withdraw(applied, "1.0.0", erase=True)
    applied.apply()
    drift = ours.drift()
    assert (drift.code, REASON in drift.text) == (3, True)


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("fault", ["weights", "base", "withdrawn"])
def test_a_signed_source_is_held_to_its_signature(applied, fault, checked):
    ours = downstream(applied, "ours", **({} if checked else {"verify": None}))
    assert ("signer is unchecked" in ours.ok("plan").text) != checked
    if fault == "weights":
        flip_a_byte(applied / "dist/router/1.0.0" / WEIGHTS)
    elif fault == "base":
        ours.edit("model/tiny", {"stopTokens": ["<|other|>"]})
    else:
        withdraw(applied, "1.0.0")
        applied.apply()
    expected = {"weights": WEIGHTS, "base": "another base", "withdrawn": "withdrawn"}[fault]
    assert expected in ours.apply(expect=3).text
    assert not (ours / "dist").exists()


def test_another_signer_is_refused_by_key_and_by_policy(applied):
    ours = downstream(applied, "ours", verify={"publicKey": "keys/other.pub"})
    ours.ok("keygen", ours / "keys/other.pub")
    ours.apply(expect=3)
    ours.write("policy.yaml", json.dumps({"signers": [{"publicKey": "keys/other.pub"}]}))
    ours.edit(TAKEN, {"import.verify": {"policy": "policy.yaml"}})
    ours.apply(expect=3)
    ours.write("policy.yaml", json.dumps({"signers": [trusted(applied)]}))
    ours.apply()


def test_a_non_commercial_dataset_two_owners_upstream_stops_a_commercial_release(applied):
    middle = downstream(applied, "middle", licensed(applied, "cc-by-nc-4.0"))
    middle.apply()
    ours = downstream(middle, "ours")
    ours.edit(RELEASE, {"use": {"commercial": True}})
    assert f"{TAKEN} > {TAKEN} > dataset/tickets" in ours.apply(expect=4).text
    waiver = {"resource": TAKEN, "license": "cc-by-nc-4.0", "reason": "licensed to us"}
    ours.edit(RELEASE, {"licenses": {"waivers": [waiver]}})
    ours.apply()
    snapshot = applied.show("dataset/tickets")["digest"]
    traced = ours.ok("trace", "--digest", snapshot, "-o", "json").json
    assert traced["releases"] == [{"name": "router", "version": "1.0.0"}]


def test_clean_licences_need_no_waiver_and_the_documents_say_who_says_so(applied):
    told = [{"name": "forum", "license": "mit"}]
    ours = downstream(applied, "ours", licensed(applied, "mit"), datasets=told)
    ours.edit(RELEASE, {"use": {"commercial": True}})
    ours.apply()
    release = ours / "dist/router/1.0.0"
    assert verify(ours, release).code == 0
    evidence = {
        part["name"]: (note["value"], part["licenses"][0]["license"]["id"])
        for part in json.loads((release / "bom.cdx.json").read_text())["components"]
        for note in part.get("properties", ())
        if part["type"] == "data" and note["name"] == "soupctl:evidence"
    }
    assert evidence == {"tickets": ("attested", "MIT"), "forum": ("declared", "MIT")}
    definition = predicate(release, "provenance")["buildDefinition"]
    assert [part["license"] for part in definition["externalParameters"]["declared"]] == ["mit"]
    [dataset] = (each for each in definition["resolvedDependencies"] if each["name"] == "dataset")
    assert dataset["annotations"]["attestedBy"] == verify(ours, release).json["signer"]


def test_an_unverified_import_has_only_the_licence_that_is_declared(applied):
    ours = downstream(applied, "ours", licensed(applied, "mit"), verify=None)
    ours.edit(RELEASE, {"use": {"commercial": True}})
    assert "set its `license`" in ours.apply(expect=4).text
    ours.edit(TAKEN, {"import.license": "apache-2.0"})
    ours.apply()


def test_a_version_that_only_corrects_a_licence_is_imported_anew(applied):
    ours = downstream(applied, "ours", licensed(applied, "mit"))
    ours.edit(RELEASE, {"use": {"commercial": True}})
    ours.apply()
    applied.edit("dataset/tickets", {"license": "cc-by-nc-4.0"})
    applied.edit(RELEASE, {"version": "2.0.1"})
    applied.apply()
    ours.edit(TAKEN, {"import.source": str(applied / "dist/router/2.0.1")})
    ours.edit(RELEASE, {"version": "1.0.1"})
    assert "cc-by-nc-4.0" in ours.apply(expect=4).text.lower()
