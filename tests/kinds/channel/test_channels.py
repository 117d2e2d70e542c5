"""Through staging to prod, and back."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.channels import POINTER, PROD, held, pin, pull, release_anew
from tests.support.harness import WEIGHTS, Workspace, flip_a_byte
from tests.support.killing import states_at_each_write
from tests.support.releases import RELEASE, details, predicate, problems, succeed, verify


def age_the_journal(workspace, hours):
    for path in (workspace / ".soupctl/store").rglob("channel/*/router/0*"):
        entry = json.loads(path.read_text())
        for key in filter(entry.get, ("at", "since")):
            entry[key] = (datetime.fromisoformat(entry[key]) - timedelta(hours=hours)).isoformat()
        path.unlink()
        path.write_text(json.dumps(entry))


def stays(workspace, address=PROD):
    return [
        stay["version"] for stay in workspace.ok("history", address, "-o", "json").json["journal"]
    ]


def test_a_merge_reaches_staging_only(staged):
    assert (held(staged, "staging"), held(staged)) == ("1.1.0", "1.0.0")
    assert (staged / "dist/router/current").read_text() == "1.1.0\n"
    assert staged.is_settled()
    assert staged.drift().code == 0


def test_promote_edits_one_line_and_keeps_the_comments(staged):
    text = (
        "apiVersion: soupctl.dev/v1\nkind: Channel\nmetadata: {name: prod}\nspec:\n"
        "  versions:\n    router: 1.0.0  # Ask first.\n  after: {channel: staging}\n"
    )
    file = staged.write("manifests/channel-prod.yaml", text)
    staged.ok("promote", "prod")
    assert file.read_text() == text.replace("1.0.0", "1.1.0")
    assert held(staged) == "1.0.0"
    assert staged.apply().work == {PROD: "promote"}
    assert held(staged) == "1.1.0"
    assert staged.ok("promote", "prod", "-o", "json").json["changes"] == []


@pytest.mark.parametrize(
    "spec",
    [
        "  after: {channel: staging}  # Here.\n",
        "  versions: {}  # Here.\n  after:\n    channel: staging\n",
        "  versions:  # Here.\n  after: {channel: staging}",
        "  {after: {channel: staging}, versions: {router: '1.0.0'}}  # Here.\r\n",
    ],
)
def test_promote_writes_into_any_spelling(staged, spec):
    head = "apiVersion: soupctl.dev/v1\nkind: Channel\nmetadata: {name: prod}\nspec:\n"
    file = staged.write("manifests/channel-prod.yaml", head + spec)
    staged.ok("promote", "prod", "router")
    assert "# Here." in file.read_text()
    assert "1.0.0 -> 1.1.0" in staged.ok("plan").out


def test_a_rollback_needs_no_torch_base_or_data_and_passes_a_failing_version(staged):
    staged.ok("promote", "prod")
    staged.apply()
    release_anew(staged, "1.2.0", steps=2)
    staged.edit("gate/quality", {"checks.0.minGainOverBase": 100})
    pin(staged, "1.0.0")
    assert staged.apply(expect=4).work[PROD] == "promote"
    assert (held(staged, "staging"), held(staged)) == ("1.1.0", "1.0.0")

    shutil.rmtree(staged / "models")
    shutil.rmtree(staged / "data")
    pin(staged, "1.1.0")
    done = staged.run_without(["torch"], "apply", "--auto-approve", "--target", "channel/prod")
    assert done.code == 0, done.text
    assert held(staged) == "1.1.0"
    assert stays(staged) == ["1.1.0", "1.0.0", "1.1.0", "1.0.0"]


def test_a_revert_of_manifest_and_lock_rolls_back_with_a_higher_sequence(staged):
    pin(staged, "1.1.0")
    staged.apply()
    staged.git("revert", "--no-edit", staged.commit("Promote"))
    staged.apply()
    assert (held(staged), pull(staged).json["sequence"]) == ("1.0.0", 3)
    assert staged.drift().code == 0


def test_prod_takes_nothing_that_staging_never_had(staged):
    staged.edit("channel/staging", {"follow": None, "versions": {"router": "1.1.0"}})
    staged.edit(RELEASE, {"version": "1.2.0"})
    pin(staged, "1.2.0")
    assert "staging has never held 1.2.0" in details(staged.apply(expect=4), "blocked")
    assert held(staged) == "1.0.0"
    staged.edit("channel/staging", {"versions.router": "1.2.0"})
    staged.apply()
    assert held(staged) == "1.2.0"
    pin(staged, "9")
    assert "has no version 9" in details(staged.apply(expect=4), "blocked")


def test_a_version_waits_for_its_hours_and_a_return_never_does(staged):
    staged.edit("channel/prod", {"after.hours": 24})
    staged.apply()
    pin(staged, "1.1.0")
    plan, tomorrow = staged.plan("--detailed-exitcode"), datetime.now(UTC) + timedelta(hours=22)
    assert (plan.code, plan.work) == (2, {})
    assert details(plan, "waiting").partition("until ")[2] > tomorrow.isoformat()
    assert staged.apply().work == {}
    assert staged.drift().code == 0
    age_the_journal(staged, 25)
    assert staged.apply().work == {PROD: "promote"}
    pin(staged, "1.0.0")
    assert staged.apply().work == {PROD: "promote"}


def test_a_waiting_channel_is_not_lost_from_the_plan_when_its_release_is_blocked(applied):
    after = {"channel": "staging", "hours": 24}
    applied.declare("channel/staging", {"follow": ["router"]})
    applied.declare("channel/prod", {"versions": {"router": "1.0.0"}, "after": after})
    assert applied.plan().addresses("waiting") == {PROD}
    applied.edit("release/router", {"format": "gguf"})
    blocked = {each["address"]: each["code"] for each in applied.plan().json["blocked"]}
    assert blocked[PROD] == "held-back"


def test_a_gate_compares_with_what_a_channel_holds(staged):
    scores = {v: predicate(staged / f"dist/router/{v}", "gates") for v in ("1.0.0", "1.1.0")}
    old, new = (each["gates"][0]["checks"][0]["value"] for each in scores.values())
    staged.edit("gate/quality", {"checks.0.maxDropFromRelease": 0.0, "checks.0.against": "prod"})
    release_anew(staged, "1.2.0", steps=1)
    [check] = staged.apply(expect=4).json["checks"]
    assert check["release"] == old != new


@pytest.mark.parametrize("harm", ["swapped", "deleted", "garbled", "older"])
def test_a_moved_pointer_is_drift_and_apply_puts_it_back(staged, harm, monkeypatch):
    older = (staged / POINTER).read_bytes()
    pin(staged, "1.1.0")
    staged.apply()
    lock, other = staged.lock, (staged / POINTER.replace("prod", "staging")).read_bytes()
    (staged / POINTER).unlink()
    if harm != "deleted":
        staged.write(POINTER, {"swapped": other, "garbled": b"{", "older": older}[harm])
    assert staged.drift().code == 3
    monkeypatch.setenv("SOUPCTL_SIGNING_KEY", "nowhere")
    assert staged.apply().work == {PROD: "promote"}
    assert (held(staged), staged.lock, staged.drift().code) == ("1.1.0", lock, 0)


def test_a_held_version_that_is_deleted_is_drift_and_is_repaired(staged):
    shutil.rmtree(staged / "dist/router/1.0.0")
    assert staged.drift().addresses("resource_drift") == {PROD}
    staged.apply("--repair")
    assert held(staged) == "1.0.0"


def test_a_channel_can_leave_a_damaged_version_and_cannot_enter_one(staged):
    flip_a_byte(staged / "dist/router/1.0.0" / WEIGHTS)
    pin(staged, "1.1.0")
    staged.apply()
    pin(staged, "1.0.0")
    staged.apply(expect=3)
    assert held(staged) == "1.1.0"


def test_a_release_that_leaves_gets_an_empty_pointer(staged):
    staged.remove("channel/prod")
    assert staged.apply().actions == {PROD: "delete"}
    assert "prod holds no version of router" in problems(pull(staged))


def test_the_pointer_works_at_every_destination(staged, remote):
    staged.edit(RELEASE, {"publish": ["dist", remote.destination]})
    staged.apply()
    assert held(staged, at=remote.current) == "1.0.0"
    assert verify(staged, remote.current).json["version"] == "1.1.0"
    pin(staged, "1.1.0")
    staged.apply()
    assert (held(staged, at=remote.current), staged.drift().code) == ("1.1.0", 0)
    assert staged.is_settled()
    staged.remove("channel/prod")
    staged.apply()
    assert "is empty" in problems(pull(staged, at=remote.current))
    assert held(staged, "staging", remote.current) == "1.1.0"


def test_a_registry_gets_the_tag_and_a_moved_tag_is_put_back(staged, front):
    staged.edit(RELEASE, {"publish": front.destination})
    staged.apply()
    assert verify(staged, f"oci://{front.repository}:prod").json["version"] == "1.0.0"
    succeed("crane", "tag", f"{front.repository}:1.1.0", "prod")
    assert "that the pointer names" in problems(verify(staged, f"oci://{front.repository}:prod"))
    assert staged.drift().code == 3
    staged.apply()
    assert verify(staged, f"oci://{front.repository}:prod").json["version"] == "1.0.0"


def test_a_keyless_signer_signs_pointers(keyless):
    keyless.declare("channel/prod", {"follow": "router"})
    keyless.apply()
    signer = keyless.spec(RELEASE)["sign"]["keyless"]
    trust = ("--identity", signer["identity"], "--issuer", signer["issuer"])
    trust += ("--trust-config", keyless / "keys/trust.json")
    keyless.ok("verify", keyless / "dist/router", "--channel", "prod", *trust)


def test_cosign_verifies_the_pointer(staged):
    empty = '{"mediaType":"application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'
    succeed(
        "cosign",
        "verify-blob-attestation",
        *("--trusted-root", staged.write("root.json", empty), "--insecure-ignore-tlog"),
        *("--key", staged / "keys/release.pub", "--bundle", staged / POINTER),
        *("--type", "https://soupctl.dev/attestation/channel/v1"),
        staged / "dist/router/1.0.0/model.sig",
    )


def test_a_kill_at_any_write_leaves_the_old_version_or_the_new(staged, tmp_path):
    pin(staged, "1.1.0")
    with states_at_each_write(staged.root, tmp_path) as states:
        staged.apply()
    seen = set()
    for killed in map(Workspace, states):
        seen.add(held(killed))
        killed.apply()
        assert (held(killed), stays(killed)) == ("1.1.0", ["1.1.0", "1.0.0"])
        assert killed.drift().code == 0
    assert seen == {"1.0.0", "1.1.0"}


def test_of_two_clones_that_race_with_edits_of_their_own_one_is_refused(staged, tmp_path):
    shared = {"store": str(shutil.move(staged / ".soupctl/store", tmp_path / "store"))}
    staged.declare("workspace/default", shared)
    home = shutil.move(staged / "dist", tmp_path / "dist") / "router"
    staged.edit(RELEASE, {"publish": str(home.parent), "version": "1.2.0"})
    staged.apply()
    clones = [staged, Workspace(shutil.copytree(staged.root, tmp_path / "other"))]
    for clone, version in zip(clones, ("1.1.0", "1.2.0"), strict=True):
        pin(clone, version)
    runs = [clone.spawn("apply", "--auto-approve", "--target", PROD) for clone in clones]
    while any(run.poll() is None for run in runs):
        assert held(staged, at=home) in ("1.0.0", "1.1.0", "1.2.0")
    assert [run.returncode for run in runs] in ([0, 1], [1, 0]), [run.communicate() for run in runs]
    won = "1.2.0" if runs[0].returncode else "1.1.0"
    journal = [path.read_text() for path in (tmp_path / "store").rglob("channel/prod/router/0*")]
    assert {json.loads(e)["pointer"]["version"] for e in journal} == {"1.0.0", won}
    assert held(staged, at=home) == stays(staged)[0] == won


def test_gc_keeps_what_a_channel_could_return_to(staged):
    pin(staged, "1.1.0")
    staged.apply()
    staged.commit()
    staged.ok("gc", "--keep-days", "0", "--auto-approve")
    shutil.rmtree(staged / "dist/router/1.0.0")
    pin(staged, "1.0.0")
    staged.apply()
    assert held(staged) == "1.0.0"


def test_every_view_says_what_a_channel_holds_and_since_when(staged, tmp_path):
    since = staged.show(PROD)["since"]
    staged.edit(RELEASE, {"version": "1.2.0"})
    staged.ok("report", "--out", tmp_path / "report.html")
    commands = [("status",), ("graph",), ("history", PROD), ("plan", "-o", "markdown")]
    for text in [*(staged.ok(*c).out for c in commands), (tmp_path / "report.html").read_text()]:
        assert any("1.0.0" in line and since[:10] in line for line in text.splitlines()), text


@pytest.mark.parametrize(
    ("address", "spec", "words"),
    [
        ("channel/beta", {"follow": {"tier": "none"}}, "no Release has these labels"),
        ("channel/beta", {"versions": {"ruoter": "1"}}, "did you mean"),
        ("channel/beta", {"versions": {"router": "beta"}}, "one tag for both"),
        ("channel/current", {"follow": "router"}, "is taken"),
        ("channel/staging", {"follow": "router", "after": {"channel": "prod"}}, "could ever"),
    ],
)
def test_a_channel_that_makes_no_sense_is_refused(staged, address, spec, words):
    staged.declare(address, spec)
    refused = staged.run("plan")
    assert (refused.code, words in refused.text) == (1, True), refused.text
