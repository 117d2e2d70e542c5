import shutil

import pytest

from tests.support.channels import PROD, STAGING, held, pin, pull, release_anew
from tests.support.harness import Workspace
from tests.support.killing import states_at_each_write
from tests.support.releases import RELEASE, problems, verify

WEIGHTS = "adapter_model.safetensors"
REASON = "trained on a customer's rows"


def withdraw(workspace, version, release=RELEASE, **more):
    workspace.edit(release, {"withdrawn": [{"version": version, "reason": REASON, **more}]})


def copies_of(weights, root):
    files = (path for path in root.rglob("*") if path.is_file())
    return [path for path in files if path.read_bytes() == weights]


def test_a_version_that_no_channel_names_is_withdrawn_quietly(staged, monkeypatch):
    monkeypatch.chdir(staged.root)
    pin(staged, "1.1.0")
    withdraw(staged, "1.0.0")
    assert staged.plan().work["release/router/1.0.0"] == "withdraw"
    staged.apply()
    assert REASON in problems(verify(staged, staged / "dist/router/1.0.0"))
    assert verify(staged, staged / "dist/router").json["version"] == held(staged) == "1.1.0"
    assert staged.is_settled()
    assert staged.drift().code == 0
    for command in ("status", "graph", "history", "report"):
        staged.ok(command, *(["release/router"] * (command == "history")))
    assert staged.show("release/router/1.0.0")["withdrawal"]["reason"] == REASON


def test_a_channel_that_names_it_is_emptied_until_it_names_another(staged):
    withdraw(staged, "1.0.0")
    assert staged.plan().code == 4
    assert REASON in staged.apply(expect=4).text
    assert REASON in problems(pull(staged))
    assert held(staged, "staging") == "1.1.0"
    assert staged.apply(expect=4).addresses("blocked") == {PROD}
    pin(staged, "1.1.0")
    staged.apply()
    assert held(staged) == "1.1.0"


def test_a_channel_lets_go_of_it_while_its_next_version_waits(staged):
    staged.edit("channel/prod", {"versions.router": "1.1.0", "after.hours": 24})
    withdraw(staged, "1.0.0")
    staged.apply()
    assert "is empty" in problems(pull(staged))
    assert staged.drift().code == 0


def test_withdrawing_the_version_in_force_removes_current(staged):
    withdraw(staged, "1.1.0")
    assert staged.apply(expect=4).addresses("blocked") == {STAGING}
    assert not (staged / "dist/router/current").exists()
    assert "no version is in force" in problems(verify(staged, staged / "dist/router"))
    misfiled = shutil.copytree(staged / "dist/router/1.0.0", staged / "dist/router/3.0.0")
    assert "signed as router/1.0.0" in problems(verify(staged, misfiled))
    assert held(staged) == "1.0.0"
    release_anew(staged, "1.2.0", steps=5)
    staged.apply()
    assert verify(staged, staged / "dist/router").json["version"] == "1.2.0"


@pytest.mark.parametrize("erase", [False, True])
def test_the_weights_do_not_come_back(applied, erase):
    applied.commit()
    shutil.copytree(applied / "dist/router/1.0.0", applied.root.parent / "kept")
    withdraw(applied, "1.0.0", erase=erase)
    applied.apply()
    assert applied.is_settled()
    applied.apply("--repair")
    assert (applied / "dist/router/1.0.0" / WEIGHTS).exists() != erase

    applied.git("checkout", ".")
    assert REASON in applied.apply(expect=4).text
    applied.edit(RELEASE, {"version": "1.0.1"})
    assert REASON in applied.apply(expect=4).text
    assert not (applied / "dist/router/1.0.1").exists()
    assert not (applied / "dist/router/current").exists()

    applied.remove(RELEASE)
    bare = shutil.ignore_patterns("model.sig")
    shutil.copytree(applied.root.parent / "kept", applied / "vendor", ignore=bare)
    model = applied.spec("adapter/router")["model"]
    applied.declare("adapter/again", {"model": model, "import": {"source": "vendor"}})
    assert REASON in applied.apply(expect=4).text


def test_a_clone_with_another_store_heeds_the_notice(applied, tmp_path):
    applied.edit(RELEASE, {"publish": [str(tmp_path / "shared")]})
    applied.apply()
    other = Workspace(shutil.copytree(applied.root, tmp_path / "other"))
    withdraw(applied, "1.0.0", erase=True)
    applied.apply()
    assert other.run("apply", "--auto-approve", "--repair").code != 0
    other.edit(RELEASE, {"version": "1.0.1"})
    assert other.run("apply", "--auto-approve").code != 0
    assert not list((tmp_path / "shared").rglob(WEIGHTS))
    assert not (tmp_path / "shared/router/current").exists()


def test_erase_deletes_the_weights_and_nothing_else(staged):
    pin(staged, "1.1.0")
    staged.apply()
    weights = (staged / "dist/router/1.0.0" / WEIGHTS).read_bytes()
    before = {path for path in staged.root.rglob("*") if path.is_file()}
    doomed = set(copies_of(weights, staged.root))
    withdraw(staged, "1.0.0", erase=True)
    assert "erase its weights" in staged.ok("plan").text
    staged.apply()
    gone = {path for path in before if not path.exists() and "cache.db" not in path.name}
    assert gone == doomed
    assert copies_of(weights, staged.root) == []
    assert REASON in problems(verify(staged, staged / "dist/router/1.0.0"))
    assert staged.drift().code == 0

    staged.edit("adapter/router", {"train.maxSteps": 3})
    staged.edit(RELEASE, {"version": "1.2.0"})
    refused = staged.apply(expect=4)
    assert "were erased" in refused.text
    assert copies_of(weights, staged.root) == []


def test_a_kill_at_any_write_is_finished_by_the_next_run(applied, tmp_path):
    weights = applied.stored_weights().read_bytes()
    withdraw(applied, "1.0.0", erase=True)
    with states_at_each_write(applied.root, tmp_path) as states:
        applied.apply()
    assert len(states) > 3
    for killed in map(Workspace, states):
        killed.apply()
        assert copies_of(weights, killed.root) == []
        assert REASON in problems(verify(killed, killed / "dist/router/1.0.0"))
        assert killed.is_settled()


def test_a_notice_that_was_removed_is_put_back(applied):
    withdraw(applied, "1.0.0")
    applied.apply()
    shutil.rmtree(applied / "dist/router/_withdrawn")
    (applied / "dist/router/current").write_text("1.0.0\n")
    assert applied.drift().code == 3
    applied.apply()
    assert REASON in problems(verify(applied, applied / "dist/router/1.0.0"))
    assert not (applied / "dist/router/current").exists()


def test_the_plan_names_siblings_and_descendants_which_stay(applied):
    applied.duplicate(RELEASE, "release/twin")
    merge = {"strategy": "svd", "rank": 2, "sources": [{"adapter": "router"}]}
    model = applied.spec("adapter/router")["model"]
    applied.declare("adapter/half", {"model": model, "merge": merge})
    applied.duplicate(RELEASE, "release/half", {"adapter": "half", "ungated": True})
    applied.apply()
    withdraw(applied, "1.0.0", erase=True)
    plan = applied.ok("plan").text
    assert "twin 1.0.0 has the same weights" in plan
    assert "half 1.0.0 was built on it" in plan
    applied.apply()
    [survivor] = applied.show("release/router/1.0.0")["survivors"]
    assert "twin 1.0.0" in survivor
    assert verify(applied, applied / "dist/half").code == 0
    assert (applied / "dist/twin/1.0.0" / WEIGHTS).exists()


def test_prevent_destroy_forbids_erase_but_not_withdrawal(applied):
    applied.edit(RELEASE, {"lifecycle": {"preventDestroy": True}})
    withdraw(applied, "1.0.0", erase=True)
    assert "forbids `erase`" in applied.apply(expect=4).text
    assert applied.stored_weights().exists()
    withdraw(applied, "1.0.0")
    applied.apply()


def test_a_version_that_was_never_published_is_a_mistake(applied):
    withdraw(applied, "1.0.7")
    refused = applied.apply(expect=1)
    assert "has no version 1.0.7" in refused.text
    assert "it has 1.0.0" in refused.text


@pytest.mark.parametrize("erase", [False, True])
def test_it_reaches_every_kind_of_destination(applied, remote, erase):
    applied.edit(RELEASE, {"publish": [remote.destination]})
    applied.declare("channel/prod", {"follow": ["router"]})
    applied.apply()
    withdraw(applied, "1.0.0", erase=erase)
    applied.apply(expect=4)
    assert REASON in problems(verify(applied, remote.at("1.0.0")))
    assert REASON in problems(pull(applied, at=remote.current))
    assert verify(applied, remote.current).code in (1, 3)
    assert applied.apply(expect=4).work in ({}, {PROD: "none"})
    if erase and remote.destination.startswith("hf://"):
        earlier, history = applied.show("release/router/1.0.0")["survivors"]
        assert "dist, which has left `publish`" in earlier
        assert "history" in history
    release_anew(applied, "1.1.0")
    applied.apply()
    assert held(applied, at=remote.current) == "1.1.0"
    assert applied.drift().code == 0


def test_the_plan_shows_at_once_that_a_twin_release_leaves_its_channel(applied):
    applied.duplicate("adapter/router", "adapter/twin")
    applied.duplicate(RELEASE, "release/twin", {"adapter": "twin"})
    applied.declare("channel/prod", {"versions": {"twin": "1.0.0"}})
    applied.apply()
    applied.edit(RELEASE, {"withdrawn": [{"version": "1.0.0", "reason": "No"}]})
    assert applied.plan().work["channel/prod/twin"] == "promote"
    applied.apply(expect=4)
    assert not applied.plan().work


@pytest.mark.parametrize("recipe", ["merge", "from"])
def test_nothing_that_is_made_from_withdrawn_weights_is_released(applied, recipe):
    applied.edit(RELEASE, {"withdrawn": [{"version": "1.0.0", "reason": "It recites"}]})
    applied.duplicate("adapter/router", "adapter/other", {"train.seed": 1})
    merge = {"train": None, "merge.sources": [{"adapter": "router"}, {"adapter": "other"}]}
    changes = merge if recipe == "merge" else {"train.from": "router"}
    applied.duplicate("adapter/router", "adapter/child", changes)
    applied.duplicate(RELEASE, "release/child", {"adapter": "child", "withdrawn": None})
    blocked = {each["address"]: each for each in applied.apply(expect=4).json["blocked"]}
    assert blocked["release/child"]["code"] == "withdrawn"
    assert not (applied / "dist/child").exists()
