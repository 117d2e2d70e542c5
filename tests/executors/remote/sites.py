"""A workspace for each scheduler, with what the tests that they share need of one."""

import os
import subprocess
from contextlib import suppress

import psutil

from tests.support.harness import Workspace

IS_REAL_SLURM = os.environ.get("SOUPCTL_TEST_SLURM") == "real"
_BRISK = """
import sys
sys.modules["torch"] = None
from soupctl.executors.remote import skypilot, slurm
slurm.SlurmJobs.longest_pause = skypilot.ManagedJobs.longest_pause = 0.3
"""


class Site(Workspace):
    """Its subclasses have `key`, `store`, `jobs()`, `preempt(worker)` and `IMPOSSIBLE`."""

    def configure(self, **settings):
        self.edit("workspace/main", {f"executor.{self.key}.{k}": v for k, v in settings.items()})

    def start(self, *arguments, env=None):
        """An apply in a process that has no torch, and looks at its jobs often."""
        return self.spawn("apply", "--auto-approve", *arguments, prelude=_BRISK, env=env)

    def workers(self):
        """The processes that carry out an order now, the oldest first."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cmdline()[-3:-1] == ["worker", self.store]:
                    found.append(process)
        return sorted(found, key=lambda process: process.pid)

    def failure(self, *arguments):
        """The one error of an apply, with its remedy."""
        [error] = self.apply(*arguments, expect=1).json["errors"]
        return f"{error['message']}\n{error['remedy']}"


class OnSlurm(Site):
    key = "slurm"
    IMPOSSIBLE = {"partition": "short", "time": "04:00:00"}, "PENDING (Partition"

    def __init__(self, root):
        super().__init__(root)
        self.store = str(self / ".soupctl/store")
        self.declare("workspace/main", {"executor": {"slurm": {}}})

    def jobs(self):
        listed = self.slurm("squeue", "-h", "--format=%T %j").splitlines()
        return [line for line in listed if not line.startswith("COMPLETING")]

    def preempt(self, worker):
        self.slurm("scontrol", "requeue", worker.environ()["SLURM_JOB_ID"])

    def slurm(self, *command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


class OnSkyPilot(Site):
    key = "skypilot"
    IMPOSSIBLE = {"maxPricePerHour": 0.01}, "FAILED_NO_RESOURCE (No resource satisfying"

    def __init__(self, root, sky, store):
        super().__init__(root)
        self.sky, self.store = sky, store
        secrets = ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]
        settings = {"image": "registry.invalid/worker", "secrets": secrets}
        self.declare("workspace/main", {"store": store, "executor": {"skypilot": settings}})

    def jobs(self):
        return [job for job in self.sky.jobs.values() if job.state == "RUNNING"]

    def preempt(self, worker):
        worker.terminate()
