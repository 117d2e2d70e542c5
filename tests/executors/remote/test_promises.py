"""What holds alike on Kubernetes, Slurm and SkyPilot."""

import signal
from pathlib import Path

import pytest

from tests.executors.remote.fleet import until
from tests.support import tiny
from tests.support.harness import WEIGHTS
from tests.support.releases import FIRST, predicate

ROUTER = ("--target", "adapter/router")
PLANTED = {"SOUPCTL_SIGNING_X": "planted", "COSIGN_PASSWORD": "planted"}


def weights(workspace):
    adapters = {a: e for a, e in workspace.entries.items() if a.startswith("adapter/")}
    return {address: entry["outputs"]["files"] for address, entry in adapters.items()}


def hear(run, words):
    heard = []
    for line in run.stderr:
        if words in line:
            return line
        heard.append(line)
    raise AssertionError("".join(heard))


def signal_all(worker, number):
    for process in (worker, *worker.children(recursive=True)):
        process.send_signal(number)


def kill_and_attach_and_preempt(site, killed, *arguments):
    """Return the log of the apply that sees it through."""
    signal_all(worker := site.workers()[-1], signal.SIGSTOP)
    assert "planted" not in [worker.environ().get(name) for name in PLANTED]
    killed.kill()
    killed.communicate()
    again = site.start(*arguments)
    hear(again, ": attached to ")
    signal_all(worker, signal.SIGCONT)
    site.preempt(worker)
    _, log = again.communicate()
    assert again.returncode == 0, log
    assert site.jobs() == []
    return log


def test_a_training_outlives_a_kill_of_apply_and_a_pre_emption_to_the_same_bytes(site, declared):
    for workspace in (site, declared):
        workspace.edit("adapter/router", {"train.maxSteps": 150})
    site.apply("--target", "model/tiny")
    config = (site / "models/tiny/config.json").read_bytes()
    site.write("models/tiny/config.json", config.replace(b"\n", b"\r\n"))  # As git on Windows.

    hear(killed := site.start(*ROUTER, env=PLANTED), "adapter/router: step ")
    log = kill_and_attach_and_preempt(site, killed, *ROUTER)

    assert ("resuming from step" in log, "started " in log) == (True, False)
    declared.apply(*ROUTER)
    assert weights(site) == weights(declared)
    assert site.ok("gc", "--dry-run", "--keep-days", "0", "-o", "json").json["checkpoints"] == []


@pytest.mark.slow
def test_a_fleet_of_eight_does_too_and_is_gated_and_released(site, declared):
    for workspace in (site, declared):
        for seed in range(1, 8):
            changes = {"train.seed": seed, "gates": []}
            workspace.duplicate("adapter/router", f"adapter/a{seed}", changes)
        workspace.write("answer.json", '{"enum": ["billing", "shipping"]}')
        workspace.edit("adapter/router", {"output": {"schemaFile": "answer.json"}})
        workspace.write("marks.py", "def score(output, expected, row):\n    return 1\n")
        scorer = {"name": "own", "metric": "python", "scorer": "marks.py", "min": 1, "maxRows": 4}
        workspace.edit(
            "gate/quality", {"checks": [*workspace.spec("gate/quality")["checks"], scorer]}
        )

    killed = site.start("--parallelism", "3", env=PLANTED)
    hear(killed, "adapter/a4: started")
    until(lambda: site.workers() and not site.workers()[-1].children(), killed)
    kill_and_attach_and_preempt(site, killed, "--parallelism", "3")

    declared.apply()
    assert weights(site) == weights(declared)
    assert len({files[WEIGHTS] for files in weights(site).values()}) == 8
    there, here = (each.show("gate/quality/router")["checks"] for each in (site, declared))
    assert [check["value"] for check in there] == [check["value"] for check in here]
    site.ok("verify", site / FIRST, "--key", site / "keys/release.pub")
    run = predicate(site / FIRST, "provenance")["buildDefinition"]["internalParameters"]
    identity = site.entries["adapter/router"]["identity"].removeprefix("sha256:")
    assert run[site.key]["job"].startswith(f"soupctl-adapter-{identity[:20]}")
    assert site.drift().code == 0
    site.edit("workspace/main", {"executor": None})
    assert site.is_settled()


def test_ctrl_c_stops_an_outside_trainer_which_then_resumes_from_what_it_saved(site):
    slow = """
import pathlib, sys, time
if not (saved := pathlib.Path(sys.argv.pop(), "saved")).exists():
    saved.touch()
    print("at work")
    time.sleep(60)
    sys.exit("it was not resumed")
"""
    site.write("train.py", slow + Path(tiny.__file__).with_name("trainer.py").read_text())
    command = ["python", "train.py", "{base}", "{data}", "{out}", "{checkpoints}"]
    train = {"dataset": "tickets", "command": command, "files": "train.py"}
    site.declare("adapter/router", {"model": "tiny", "gates": ["quality"], "train": train})
    hear(run := site.start(*ROUTER), "at work")
    run.send_signal(signal.SIGINT)
    assert "interrupted" in "".join(run.communicate())
    assert site.jobs() == []
    until(lambda: not site.workers())
    assert site.apply(*ROUTER).work["adapter/router"] == "train"


def test_a_job_that_cannot_run_gives_the_schedulers_reason_and_is_taken_back(site):
    settings, reason = site.IMPOSSIBLE
    site.configure(**settings)
    assert reason in site.failure("--target", "environment/default")
    assert site.jobs() == []


@pytest.mark.slow
def test_a_race_has_the_same_winner_and_bytes_as_a_local_one(site, declared):
    for workspace in (site, declared):
        for name, rate in (("slow", 1e-5), ("fast", 1e-2)):
            changes = {"trial": {"race": "rates"}, "train.learningRate": rate, "train.maxSteps": 8}
            workspace.duplicate("adapter/router", f"adapter/{name}", changes)
        workspace.apply("--target", "adapter/slow", "--target", "adapter/fast")
    assert weights(site) == weights(declared)
    assert [site.entries[f"adapter/{name}"]["outputs"]["steps"] for name in ("slow", "fast")] == [
        2,
        8,
    ]
