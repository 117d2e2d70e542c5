"""Random histories of a release in production, held to a small model of what must be true.

`SOUPCTL_TEST_HISTORIES` says how many, and each is seeded by its number.
"""

import os
import random
import shutil
from contextlib import contextmanager

import pytest

from tests.support.channels import pin, release_anew
from tests.support.doubles.model_servers import Sglang, Vllm
from tests.support.harness import WEIGHTS, Workspace, cli
from tests.support.killing import killed_at
from tests.support.releases import RELEASE, contents

HISTORIES = int(os.environ.get("SOUPCTL_TEST_HISTORIES", "6"))
GOOD, BAD = (20, 22, 24, 26), 1
"""The training steps of the adapters that pass the gate, and of the one that fails it."""


@pytest.fixture(scope="session")
def world(tmp_path_factory, tiny_model):
    """A folder with a workspace, and beside it a store that has every adapter and its scores."""
    team = Workspace(tmp_path_factory.mktemp("world") / "team")
    team.declare_router(tiny_model)
    says = {"name": "says", "metric": "exactMatch", "min": 0.2, "maxNewTokens": 4, "maxRows": 12}
    team.edit("gate/quality", {"checks": [says]})
    team.declare("workspace/main", {"store": "../store"})
    team.edit(RELEASE, {"publish": ["../dist"]})
    weights = {}
    for steps in (BAD, *reversed(GOOD)):
        release_anew(team, "1.0", steps)
        team.apply("--no-release", expect=4 if steps == BAD else 0)
        weights[steps] = team.entries["adapter/router"]["outputs"]["files"][WEIGHTS]
    team.declare("channel/prod", {"versions": {"router": "1.0"}})
    team.apply()
    with Vllm(tiny_model) as vllm, Sglang(tiny_model) as sglang:
        sglang.is_busy = True
        yield team.root.parent, weights, {"vllm": vllm, "sglang": sglang}


class History:
    """Each step is one of `EDITS`, applied in one of the `WAYS`."""

    def __init__(self, world, folder, lots):
        source, self.digests, replicas = world
        self.top, self.lots = shutil.copytree(source, folder), lots
        type = lots.choice(sorted(replicas))
        self.team, self.replica = Workspace(self.top / "team"), replicas[type]
        self.replica.restart()
        self.replica.interfere = lambda *_: None
        server = {"channel": "prod", "type": type, "urls": [self.replica.url], "dir": "../served"}
        self.team.declare("server/prod", server)
        self.keys, self.bytes, self.stale = ["keys/release.pub"], {}, None
        self.weights = {"1.0": self.digests[GOOD[0]]}
        """Of each version that a manifest has asked for."""
        self.pinned, self.held, self.has_held, self.may_serve = "1.0", "1.0", {"1.0"}, set()
        self.withdrawn, self.erased, self.recalled = {}, set(), set()
        self.apply()

    # What people do to the manifests.

    def release(self):
        steps, version = self.lots.choice((*GOOD, BAD)), f"1.{len(self.weights)}"
        self.weights[version] = self.digests[steps]
        release_anew(self.team, version, steps)
        if self.lots.random() < 0.5:
            self._pin(version)

    def promote(self):
        self._pin(max(self.bytes, key=lambda version: int(version[2:])))

    def roll_back(self):
        self._pin(self.lots.choice(sorted(self.has_held)))

    def withdraw(self):
        version = self.lots.choice(sorted(self.bytes))
        self.withdrawn[version] = self.withdrawn.get(version) or self.lots.random() < 0.3
        self.erased |= {self.weights[version]} if self.withdrawn[version] else set()
        entries = [{"version": v, "reason": "No", "erase": e} for v, e in self.withdrawn.items()]
        self.team.edit(RELEASE, {"withdrawn": entries})

    def rotate(self):
        self.keys.append(f"keys/{len(self.keys)}.pub")
        self.team.ok("keygen", self.keys[-1])
        self.team.edit(RELEASE, {"sign.publicKey": self.keys[-1]})

    def restart(self):
        self.replica.restart()

    def gc(self):
        self.team.ok("gc", "--keep-days", "0", "--auto-approve")

    # How it is applied.

    def apply(self):
        result = self._apply()
        assert result.code in (0, 4), result.text
        self._expect(everything=True)
        assert not self.team.plan().json["resource_changes"]

    def apply_killed(self):
        self.team.commit()
        if killed_at(self.lots.randint(1, 14), lambda: self.team.run("apply", "--auto-approve")):
            self.may_serve |= {self.pinned}
            self._check_invariants()
        self.apply()

    def apply_without_the_replica(self):
        self.replica.interfere = lambda *_: (503, {})
        self._apply()
        self.replica.interfere = lambda *_: None
        self._expect(everything=True, is_served=False)

    def apply_amid_trouble(self):
        with self._broken(self.lots.choice(["manifests/other.yaml", "data/tickets.csv"])):
            assert self._apply().code == 1
        self._expect(everything=False, is_served=False)
        self.recalled = self._bad()

    def apply_from_a_stale_clone(self):
        """A promotion that was taken back before it was made has left no move to descend from."""
        self.apply()
        if self.stale.spec("channel/prod")["versions"]["router"] in {*self.has_held, self.pinned}:
            current, before = self._current(), self.replica.answering().get("router")
            self.stale.run("apply", "--auto-approve")
            assert (self._current(), self.replica.answering().get("router")) == (current, before)

    def step(self):
        edit = self.lots.choice(EDITS)
        how = self.lots.choices(WAYS, (4, 2, 1, 2, 2))[0]
        print(edit.__name__, how.__name__, self.pinned, self.withdrawn)
        if self.lots.random() < 0.3 or not self.stale:
            shutil.rmtree(self.top / "stale", ignore_errors=True)
            self.stale = self.team.clone("stale")
        edit(self)
        how(self)
        self._check_invariants()

    def _pin(self, version):
        pin(self.team, version)
        self.pinned = version

    def _apply(self):
        self.team.commit("Edit")
        result = self.team.run("apply", "--auto-approve")
        self.team.commit("Lock")
        print(result.text)
        return result

    @contextmanager
    def _broken(self, name):
        path = self.team / name
        was = path.read_bytes() if path.exists() else None
        path.write_text("kind: [")
        yield
        path.write_bytes(was) if was else path.unlink()
        self.team.commit("Mend")

    def _bad(self):
        return {self.weights[version] for version in self.withdrawn}

    def _current(self):
        return contents(self.top / "dist/router").get("current")

    def _expect(self, *, everything, is_served=True):
        """Under trouble only a return or an emptying goes through."""
        for folder in self.top.glob("dist/router/1.*"):
            self.bytes.setdefault(folder.name, contents(folder))
        is_sealed = self.pinned in self.bytes
        if is_sealed and self.weights[self.pinned] in self._bad():
            self.held = None
        elif self.pinned in self.has_held or (everything and is_sealed):
            self.held = self.pinned
            self.has_held.add(self.held)
        self.may_serve |= {self.held}
        if is_served:
            self.may_serve, self.recalled = {self.held}, self._bad()
            wanted = self.weights.get(self.held)
            serving = self.replica.answering().get("router")
            assert serving == (None if wanted in self.recalled else wanted)
        keys = (part for key in self.keys for part in ("--key", self.team / key))
        found = cli("verify", self.top / "dist/router", "--channel", "prod", *keys, "-o", "json")
        is_good = self.held and self.weights[self.held] not in self._bad()
        assert found.json["version"] == (self.held if is_good else None), found.text

    def _check_invariants(self):
        answering = self.replica.answering()
        assert not {*answering.values()} & {self.digests[BAD], *self.recalled}
        assert answering.get("router") in {None, *map(self.weights.get, self.may_serve)}
        for version, files in self.bytes.items():
            assert self.weights[version] != self.digests[BAD]
            found = contents(self.top / "dist/router" / version)
            is_erased = self.weights[version] in self.erased
            assert found == files or (is_erased and found == _without_weights(files))


def _without_weights(files):
    return {name: data for name, data in files.items() if name != WEIGHTS}


EDITS = (
    *(History.release, History.promote, History.roll_back) * 2,
    *(History.withdraw, History.rotate, History.restart, History.gc),
)
WAYS = (
    History.apply,
    History.apply_killed,
    History.apply_without_the_replica,
    History.apply_amid_trouble,
    History.apply_from_a_stale_clone,
)


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_production_holds_after_every_step_of_a_random_history(world, tmp_path, seed):
    history = History(world, tmp_path / "world", random.Random(seed))
    for _ in range(history.lots.randint(3, 6)):
        history.step()
    history.apply()
    shutil.rmtree(history.top)
