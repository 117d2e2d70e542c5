"""The scheduler that runs each worker as a managed job of SkyPilot, through its command line."""

import json
import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from soupctl.executors.executor import Job
from soupctl.executors.remote.batch import BatchScheduler, Phase, RefusedError, Status
from soupctl.executors.remote.scheduler import worker_command
from soupctl.executors.remote.worker import STOPPED
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.skypilot import SkyPilot

_PHASES = {
    "RUNNING": Phase.RUNNING,
    "WINDING_DOWN": Phase.RUNNING,
    "CANCELLING": Phase.STOPPING,
    "CANCELLED": Phase.FAILED,
    "SUCCEEDED": Phase.SUCCEEDED,
}
_NO_CONTROLLER = "No in-progress managed jobs"
"""What `sky jobs queue` fails with before the first job, and once its controller has stopped."""
_BY_STATE = (0, 100, 101, 103)
"""`sky jobs logs` exits with one of these for the state of the job."""
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_OF_THE_TASK = re.compile(r"^\([^()\n]*pid=\d+[^()\n]*\) (.*)\n", re.MULTILINE)


class ManagedJobs(BatchScheduler[SkyPilot]):
    key, title, longest_pause = "skypilot", "SkyPilot", 15

    def provenance(self, job: Job) -> dict[str, str]:
        where = self.settings.model_dump(include={"infra", "image"}, exclude_none=True)
        return where | {"job": self.name(job)}

    def preflight(self, job: Job) -> None:
        if not shutil.which("sky"):
            raise SoupError("there is no program `sky`", "install SkyPilot, and run `sky check`")
        if unset := [name for name in self.settings.secrets if name not in os.environ]:
            remedy = "set it, or take it out of `executor.skypilot.secrets`"
            raise SoupError(f"{some(unset)} is not set", remedy)

    def launch(self, job: Job, order: str) -> None:
        """`sky` takes each secret from its own environment, so that no file or argument has it."""
        secrets = [f"--secret={name}" for name in self.settings.secrets]
        with TemporaryDirectory(prefix="soupctl-") as folder:
            (task := Path(folder, "task.yaml")).write_text(json.dumps(self._task(job, order)))
            options = ["--yes", "--detach-run", f"--name={self.name(job)}", *secrets]
            self.call(["sky", "jobs", "launch", *options, str(task)])

    def listing(self) -> list[Status]:
        try:
            shown = self.call(
                ["sky", "jobs", "queue", "--verbose", "--limit=1000", "--output=json"]
            )
        except RefusedError as error:
            if _NO_CONTROLLER in str(error):
                return []
            raise
        if not (records := re.search(r"^\[(\]|$).*", shown, re.MULTILINE | re.DOTALL)):
            raise SoupError("`sky jobs queue` gave no JSON", "install SkyPilot 0.14 or newer")
        return list(map(_status, sorted(json.loads(records[0]), key=lambda each: each["job_id"])))

    def stop(self, status: Status) -> None:
        self.call(["sky", "jobs", "cancel", "--yes", status.id])

    def log(self, job: Job, status: Status) -> list[str]:
        with suppress(RefusedError):  # Nothing rests on it.
            shown = self.call(["sky", "jobs", "logs", "--no-follow", status.id], ok=_BY_STATE)
            return _OF_THE_TASK.findall(_COLOURS.sub("", shown))
        return []

    def failure(self, job: Job, status: Status) -> SoupError:
        remedy = {
            "CANCELLED": "apply again to resume",
            "FAILED": f"see `sky jobs logs {status.id}`, then apply again",
            "FAILED_CONTROLLER": f"see `sky jobs logs --controller {status.id}`, then apply again",
        }.get(status.state, self.remedy)
        return SoupError(f"{self.label(job)} ended as {status}", remedy)

    def _task(self, job: Job, order: str) -> dict[str, Any]:
        settings = self.settings
        kind, _, each = (settings.accelerators or "").partition(":")
        resources = {
            "infra": settings.infra,
            "accelerators": kind and f"{kind}:{int(each or 1) * job.processes}",
            "use_spot": settings.spot,
            "max_hourly_cost": settings.max_price_per_hour,
            "image_id": settings.image and f"docker:{settings.image}",
            "job_recovery": {"recover_on_exit_codes": [STOPPED]},
        }
        # SkyPilot's own `setup` has a shell of its own, whose virtual environment `run` would lack.
        lines = ["set -e", *settings.setup, f"exec {shlex.join(worker_command(job, order))}"]
        return {"resources": {k: v for k, v in resources.items() if v}, "run": "\n".join(lines)}


def _status(record: dict[str, Any]) -> Status:
    state, reason = record["status"], record.get("failure_reason") or record.get("details") or ""
    phase = Phase.FAILED if state.startswith("FAILED") else _PHASES.get(state, Phase.WAITING)
    return Status(str(record["job_id"]), record["job_name"] or "", phase, state, reason.strip())
