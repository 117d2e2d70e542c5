"""What is particular to Slurm. `make test-slurm` runs this against the real one."""

import signal
from pathlib import Path

import pytest

from tests.executors.remote.fleet import until
from tests.executors.remote.sites import IS_REAL_SLURM
from tests.executors.remote.test_promises import ROUTER, hear, signal_all

PIN = ("--target", "environment/default")
with_the_stand_in = pytest.mark.skipif(IS_REAL_SLURM, reason="it needs to play the scheduler")


def test_at_its_time_limit_a_job_saves_and_queues_again_with_no_apply_to_help(on_slurm):
    on_slurm.edit("adapter/router", {"train.maxSteps": 150})
    on_slurm.configure(time="01:00:00")
    hear(run := on_slurm.start(*ROUTER), "adapter/router: step ")
    signal_all(worker := on_slurm.workers()[-1], signal.SIGSTOP)
    run.kill()
    run.communicate()
    number = worker.environ()["SLURM_JOB_ID"]
    if IS_REAL_SLURM:
        on_slurm.slurm("scontrol", "update", f"JobId={number}", "TimeLimit=2")
        until(lambda: _has_a_signal_waiting(worker))
        on_slurm.slurm("scontrol", "update", f"JobId={number}", "TimeLimit=60")
    else:
        on_slurm.slurm("scancel", "--batch", "--signal=USR1", number)
    signal_all(worker, signal.SIGCONT)
    [log] = (on_slurm / ".soupctl/state").rglob("*.log")
    until(lambda: "resuming from step" in log.read_text())
    until(lambda: not on_slurm.jobs())
    assert "is queued again" in log.read_text()
    assert on_slurm.apply(*ROUTER).work["adapter/router"] == "reuse"


def _has_a_signal_waiting(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return "ShdPnd:\t0000000000000000" not in status


def test_setup_runs_first_in_the_workspace_and_an_option_stays_one(on_slurm):
    setup = ['echo "in $(basename "$PWD") with ${SLURM_JOB_ID:+a job}"']
    on_slurm.configure(setup=setup, options=["--comment=a b\n#SBATCH --partition=none"], gpus=1)
    assert f"in {on_slurm.root.name} with a job" in on_slurm.apply(*PIN).err
    assert not list(on_slurm.root.parent.rglob("x"))
    assert not list((on_slurm / ".soupctl/state").rglob("*.log"))


def test_a_setup_that_fails_is_shown_and_its_log_is_kept(on_slurm):
    on_slurm.configure(setup=["no-such-module load cuda", "echo went on"], logs="logs")
    result = on_slurm.apply(*PIN, expect=1)
    assert ("no-such-module: command not found" in result.err, "went on" in result.err) == (
        True,
        False,
    )
    [log] = (on_slurm / "logs").iterdir()
    assert str(log) in result.json["errors"][0]["remedy"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"partition": "absent"}, "nvalid partition"),
        ({"gpus": 5}, "Requested node configuration is not available"),
        ({"options": "--no-such=1"}, "unrecognized option"),
    ],
)
def test_what_sbatch_would_refuse_is_refused_before_anything_is_built(on_slurm, settings, expected):
    on_slurm.configure(**settings)
    assert expected in on_slurm.apply(expect=1).err
    assert not (on_slurm / "soupctl.lock").exists()


@with_the_stand_in
def test_a_controller_that_is_away_and_a_pre_emption_that_cancels_fail_nothing(on_slurm):
    on_slurm.configure(setup="[[ $SLURM_JOB_ID != 1 ]] || sleep 300")
    on_slurm.stand_in.outages = 2
    run = on_slurm.start(*PIN)
    hear(run, "started Slurm job")
    on_slurm.stand_in.end(on_slurm.stand_in.jobs[1], "PREEMPTED")
    _, log = run.communicate()
    assert (run.returncode, len(on_slurm.stand_in.jobs), on_slurm.stand_in.outages) == (0, 2, 0), (
        log
    )


def test_a_job_with_other_settings_is_stopped_before_its_successor_starts(on_slurm):
    on_slurm.configure(setup="sleep 300")
    hear(run := on_slurm.start(*PIN), "started Slurm job")
    run.kill()
    run.communicate()
    on_slurm.configure(setup=None)
    on_slurm.apply(*PIN)
    assert on_slurm.jobs() == []
