"""A stand-in for Slurm, with the cluster of `real_slurm.py`. Both must pass the same tests."""

import re
import signal
from pathlib import Path

from tests.support.batch.stand_in import CommandError, Job, StandIn

_KNOWN = {
    *("account", "chdir", "comment", "export", "gres", "job-name", "mem", "nodes", "open-mode"),
    *("output", "partition", "requeue", "signal", "test-only", "time"),
}
_FAILED = "sbatch: error: Batch job submission failed: "


class Slurm(StandIn):
    commands = ("sbatch", "squeue", "scancel", "scontrol")

    def sbatch(self, arguments, environment, script):
        options = dict((*each.removeprefix("--").split("=", 1), "")[:2] for each in arguments)
        for name in options.keys() - _KNOWN:
            raise CommandError(f"sbatch: unrecognized option '--{name}'")
        if options.get("partition", "main") not in ("main", "short"):
            raise CommandError(f"{_FAILED}Invalid partition name specified")
        if int(options.get("gres", "0").rpartition(":")[2]) > 4:
            raise CommandError(f"{_FAILED}Requested node configuration is not available")
        if "test-only" in options:
            return ""
        number = len(self.jobs) + 1
        expanded = re.sub("%(.)", lambda m: {"j": str(number)}.get(m[1], m[1]), options["output"])
        log = Path(options["chdir"], expanded)
        job = self.jobs[number] = Job(
            number, options["job-name"], script, environment, log, options
        )
        if options.get("partition") == "short" and "time" in options:
            job.reason = "PartitionConfig"
        else:
            self._run(job)
        return f"Submitted batch job {number}\n"

    def squeue(self, arguments, *_):
        if self.outages:
            self.outages -= 1
            raise CommandError("slurm_load_jobs error: Unable to contact slurm controller")
        [shown] = [each.removeprefix("--format=") for each in arguments if "--format" in each]
        active = ("PENDING", "RUNNING", "COMPLETING")
        jobs = [j for j in self.jobs.values() if j.state in active or "--states=all" in arguments]
        fields = ({"i": j.id, "T": j.state, "j": j.name, "r": j.reason or "None"} for j in jobs)
        return "".join(re.sub(r"%(\w)", r"{\1}", f"{shown}\n").format(**each) for each in fields)

    def scancel(self, arguments, *_):
        job = self.jobs[int(arguments[-1])]
        if "--signal=USR1" in arguments:
            job.process.send_signal(signal.SIGUSR1)
        else:
            self.end(job, "CANCELLED")

    def scontrol(self, arguments, *_):
        if arguments[0] == "requeue":
            self.end(self.jobs[int(arguments[1])], "PENDING")

    def end(self, job, then):
        """Every process of a job gets SIGTERM at once."""
        if job.state == "PENDING":
            job.state = then
        elif job.state in ("RUNNING", "COMPLETING"):
            job.state, job.then = "COMPLETING", then
            job.signal_all()

    def ended(self, job, status):
        if job.then == "PENDING":
            job.restarts += 1
            self._run(job)
        else:
            job.reason = "NonZeroExitCode" if status and not job.then else ""
            job.state = job.then or ("FAILED" if status else "COMPLETED")

    def _run(self, job):
        restarts = {"SLURM_RESTART_COUNT": str(job.restarts)} if job.restarts else {}
        self.start(job, job.settings["chdir"], SLURM_JOB_ID=str(job.id), **restarts)
