"""The four promises, after a kill at every write and after any sequence of mishaps."""

import random
import shutil

import pytest

from tests.support.harness import WEIGHTS, Workspace, cli, flip_a_byte
from tests.support.killing import states_at_each_write
from tests.support.tiny import routing_rows


def published(workspace):
    """The weights of each version, all of which must verify."""
    versions = [p for p in workspace.root.glob("dist/router/[!.]*") if p.is_dir()]
    for version in versions:
        assert cli("verify", version, "--key", workspace / "keys/release.pub").code == 0
    return {version.name: (version / WEIGHTS).read_bytes() for version in versions}


def test_after_a_kill_at_any_write_the_next_apply_finishes_with_the_same_bytes(declared, tmp_path):
    declared.edit("adapter/router", {"execution.checkpointSteps": 2})
    with states_at_each_write(declared.root, tmp_path) as states:
        declared.apply()
    assert any(path for state in states for path in state.glob(".soupctl/cache/checkpoints/*/*/*"))
    expected = published(declared)

    for state in map(Workspace, states):
        signatures = [path.read_bytes() for path in state.root.glob("dist/router/1.0.0/model.sig")]
        was_built = any(state.root.glob(".soupctl/store/lists/builds/*/*"))
        assert published(state) in ({}, expected)
        assert state.drift().code == 0
        assert (state.apply().work.get("adapter/router") == "train") != was_built
        assert published(state) == expected
        assert signatures in ([], [(state / "dist/router/1.0.0/model.sig").read_bytes()])
        assert state.is_settled()
        assert not [*state.root.glob(".staging*"), *state.root.glob("dist/router/.staging*")]


class Team:
    """Does things at random to one workspace, and remembers what it is owed."""

    def __init__(self, workspace, seed, scratch):
        self.workspace, self.random, self.scratch = workspace, random.Random(seed), scratch
        self.released = published(workspace)
        self.meanings = {workspace.entries["adapter/router"]["identity"]}
        self.commits = [workspace.git("rev-parse", "HEAD")]
        workspace.edit("release/router", {"version": None})

    def edit(self):
        choice = self.random.choice
        self.workspace.edit("adapter/router", {"train.seed": choice([0, 1])})
        self.workspace.edit("gate/quality", {"checks.0.max": choice([99, 99, 0.001])})
        self.workspace.edit("release/router", {"version": None})
        self.workspace.write_tickets(routing_rows(choice([200, 210])))

    def apply(self):
        workspace = self.workspace
        passes = workspace.spec("gate/quality")["checks"][0].get("max", 99) > 1
        work = workspace.apply(expect=0 if passes else 4).work
        meaning = workspace.entries["adapter/router"]["identity"]
        assert not (work.get("adapter/router") == "train" and meaning in self.meanings)
        self.meanings.add(meaning)
        if passes:
            current = (workspace / "dist/router/current").read_text().strip()
            assert published(workspace)[current] == workspace.stored_weights().read_bytes()
            assert workspace.is_settled()
            self.commits.append(workspace.commit())
        else:
            assert published(workspace).keys() == self.released.keys()

    def revert(self):
        paths = ["manifests", "data", *self.random.choice([[], ["soupctl.lock"]])]
        self.workspace.git("checkout", self.random.choice(self.commits), "--", *paths)

    def kill(self):
        self.edit()
        root = self.workspace.root
        with states_at_each_write(root, self.scratch) as states:
            self.workspace.run("apply", "--auto-approve")
        if states:
            shutil.rmtree(root)
            self.random.choice(states).rename(root)
        shutil.rmtree(self.scratch, ignore_errors=True)

    def tamper(self):
        version = self.workspace.entries["release/router"]["outputs"]["seal"]
        copies = [
            self.workspace / "dist/router" / version["version"] / WEIGHTS,
            self.workspace.blob(version["files"][WEIGHTS]),
        ]
        flip_a_byte(self.random.choice(copies))
        before = self.workspace.files()
        assert (self.workspace.drift().code, self.workspace.apply(expect=3).work) == (3, {})
        assert self.workspace.files() == before
        self.workspace.run("apply", "--auto-approve", "--repair")

    def gc(self):
        self.workspace.ok("gc", "--keep-days", "0", "--auto-approve")
        builds = self.workspace.root.glob(".soupctl/store/lists/builds/*/*")
        self.meanings &= {f"sha256:{path.parent.name}" for path in builds}

    def check(self):
        now = published(self.workspace)
        assert now.items() >= self.released.items()
        self.released = now
        drift = self.workspace.drift()  # A reverted lock leaves the pointer ahead of it.
        found = [each["detail"].partition(" names ")[0] for each in drift.json["resource_drift"]]
        assert (drift.code, found) in ((0, []), (3, ["dist/router/current"]))


@pytest.mark.parametrize("seed", range(3))
def test_the_promises_hold_after_every_step_of_a_random_history(applied, tmp_path, seed):
    team = Team(applied, seed, tmp_path / "states")
    moves = [team.edit, team.apply] * 4 + [team.revert, team.kill, team.tamper, team.gc] * 2
    for move in (*team.random.sample(moves, len(moves)), team.apply):
        move()
        team.check()
