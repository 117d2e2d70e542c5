"""The scheduler that runs each worker as a Slurm batch job. It needs no accounting database."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from soupctl.executors.executor import Job
from soupctl.executors.remote.batch import BatchScheduler, Phase, Status
from soupctl.executors.remote.scheduler import PreemptedError, worker_command
from soupctl.executors.remote.worker import STOPPED
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.slurm import Slurm

_SECONDS_TO_CHECKPOINT = 120
_MOST_TURNS = 50
"""So that a job whose turns are too short to save anything does not queue for ever."""
_PHASES = {
    Phase.RUNNING: "RUNNING SUSPENDED STOPPED RESIZING SIGNALING",
    Phase.STOPPING: "COMPLETING STAGE_OUT",
    Phase.SUCCEEDED: "COMPLETED",
    Phase.FAILED: "BOOT_FAIL CANCELLED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT",
}
_HOPELESS = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid|NeverSatisfied|NotAllowed"
    r"|Per(Job|Node)|QOSMin|MaxMemPerLimit|MaxRequeue|launch.failed"
)
_SCRIPT = """\
#!/bin/bash
cd {root} 2>/dev/null
set -e
{setup}
set +e
{worker} &
worker=$!
trap 'kill -TERM $worker' TERM
trap 'kill -TERM $worker; is_out_of_time=1' USR1
while wait $worker; status=$?; kill -0 $worker 2>/dev/null; do :; done
if [[ $is_out_of_time && $status == {stopped} && ${{SLURM_RESTART_COUNT:-0}} -lt {turns} ]]; then
  echo 'it has met its time limit, and is queued again'
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
"""


class SlurmJobs(BatchScheduler[Slurm]):
    key, title, longest_pause = "slurm", "Slurm", 5

    def __init__(self, settings: Slurm) -> None:
        super().__init__(settings)
        self._accepted = set[int]()
        """The numbers of processes for which sbatch has said that it would take a job."""

    def provenance(self, job: Job) -> dict[str, str]:
        where = self.settings.model_dump(include={"partition", "account"}, exclude_none=True)
        return where | {"job": self.name(job)}

    def preflight(self, job: Job) -> None:
        self._log_of(job).parent.mkdir(parents=True, exist_ok=True)
        if job.processes not in self._accepted:
            self.call(["sbatch", "--test-only", *self._options(job)], self._script(job, "none"))
            self._accepted.add(job.processes)

    def launch(self, job: Job, order: str) -> None:
        self._log_of(job).parent.mkdir(parents=True, exist_ok=True)
        self._log_of(job).unlink(missing_ok=True)
        self.call(["sbatch", *self._options(job)], self._script(job, order))

    def listing(self) -> list[Status]:
        shown = self.call(["squeue", "--me", "--all", "--states=all", "-h", "--format=%i|%T|%j|%r"])
        rows = re.findall(r"^(\d+)\|(\w+)\|(soupctl-[\w-]+)\|(.*)$", shown, re.MULTILINE)
        return [
            Status(id, name, _phase(state, reason), state, "" if reason == "None" else reason)
            for id, state, name, reason in sorted(rows, key=lambda row: int(row[0]))
        ]

    def stop(self, status: Status) -> None:
        self.call(["scancel", status.id])

    def log(self, job: Job, status: Status) -> list[str]:
        path = self._log_of(job)
        return path.read_text(errors="replace").split("\n")[:-1] if path.exists() else []

    def failure(self, job: Job, status: Status) -> SoupError:
        message, log = f"{self.label(job)} ended as {status}", self._log_of(job)
        match status.state:
            case "PREEMPTED" | "NODE_FAIL" | "BOOT_FAIL":
                return PreemptedError(message, "apply again to resume")
            case "OUT_OF_MEMORY":
                return SoupError(message, "add `--mem=...` to `executor.slurm.options`")
            case "TIMEOUT":
                return SoupError(message, "raise `executor.slurm.time`, and apply again to resume")
            case "CANCELLED":
                return SoupError(message, "apply again to resume")
        if not log.exists():
            return SoupError(message, "set `executor.slurm.logs` to a folder that the nodes share")
        return SoupError(message, f"see {log}, then apply again")

    def cancel(self, job: Job) -> None:
        super().cancel(job)
        self._log_of(job).unlink(missing_ok=True)

    def environment(self) -> dict[str, str]:
        """Unless `setup` finds another, the worker is this very install of soupctl."""
        given = {k: v for k, v in super().environment().items() if not k.startswith("SQUEUE_")}
        return given | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{given.get('PATH', '')}"}

    def _options(self, job: Job) -> Iterator[str]:
        """They are arguments, and not lines of the script, so that each stays one."""
        settings, log = self.settings, str(self._log_of(job))
        yield from settings.options
        for name in ("partition", "account", "time"):
            yield from [f"--{name}={value}"] if (value := getattr(settings, name)) else ()
        if settings.gpus:
            kind = f"{settings.gpu_type}:" if settings.gpu_type else ""
            yield f"--gres=gpu:{kind}{settings.gpus * job.processes}"
        # Slurm expands `%j` and the like in the log's path, unless that has a backslash.
        special = "\\" if "\\" in log else "%"
        yield from (f"--job-name={self.name(job)}", f"--output={log.replace(special, 2 * special)}")
        yield from ("--nodes=1", "--chdir=/", "--export=ALL", "--requeue", "--open-mode=append")
        yield f"--signal=B:USR1@{_SECONDS_TO_CHECKPOINT}"

    def _script(self, job: Job, order: str) -> str:
        return _SCRIPT.format(
            root=shlex.quote(str(job.context.root)),
            setup="\n".join(self.settings.setup),
            worker=shlex.join(worker_command(job, order)),
            stopped=STOPPED,
            turns=_MOST_TURNS,
        )

    def _log_of(self, job: Job) -> Path:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        return (
            job.context.root / (self.settings.logs or state / "soupctl") / f"{self.name(job)}.log"
        )


def _phase(state: str, reason: str) -> Phase:
    waiting = Phase.HOPELESS if _HOPELESS.search(reason) else Phase.WAITING
    return next((phase for phase, states in _PHASES.items() if state in states.split()), waiting)
