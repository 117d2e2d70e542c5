"""A stand-in for `sky jobs`, by the source of SkyPilot 0.14. Its machines are this one.

The commands are in `sky/client/cli/command.py`, and a task's schema in `sky/utils/schemas.py`.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import jsonschema
from ruamel.yaml import YAML

from tests.support.batch.stand_in import CommandError, Job, StandIn


def _only(**properties):
    return {"type": "object", "additionalProperties": False, "properties": properties}


_TEXT = {"type": "string"}
_TASK = _only(
    run=_TEXT,
    setup=_TEXT,
    resources=_only(
        infra=_TEXT,
        accelerators=_TEXT,
        image_id=_TEXT,
        use_spot={"type": "boolean"},
        max_hourly_cost={"type": "number", "exclusiveMinimum": 0},
        job_recovery=_only(recover_on_exit_codes={"type": "array", "items": {"type": "integer"}}),
    ),
)
_EXIT_CODES = {"SUCCEEDED": 0, "FAILED": 100, "CANCELLED": 103}


def _parser():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    commands = parser.add_subparsers(dest="command")
    for name, flags, options, positional in (
        ("launch", ("--yes", "--detach-run"), ("--name", "--secret"), "task"),
        ("queue", ("--verbose",), ("--limit", "--output"), None),
        ("cancel", ("--yes",), (), "id"),
        ("logs", ("--no-follow",), (), "id"),
    ):
        command = commands.add_parser(name)
        for flag in flags:
            command.add_argument(flag, action="store_true", required=flag != "--verbose")
        for option in options:
            command.add_argument(option, action="append", default=[])
        if positional:
            command.add_argument(positional)
    return parser


class Sky(StandIn):
    commands = ("sky",)

    def sky(self, arguments, environment, _):
        assert arguments[0] == "jobs"
        asked = _parser().parse_args(arguments[1:])
        return getattr(self, f"_{asked.command}")(asked, environment)

    def _launch(self, asked, environment):
        jsonschema.validate(task := YAML(typ="safe").load(Path(asked.task)), _TASK)
        for name in {*asked.secret} - environment.keys():
            raise CommandError(f"Error: {name} is not set in local environment.")
        given = {name: environment[name] for name in asked.secret} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}",
            "HOME": str(self.folder),
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        number, resources = len(self.jobs) + 1, task["resources"]
        log = self.folder / f"{number}.log"
        job = self.jobs[number] = Job(number, asked.name[0], task["run"], given, log, resources)
        if resources.get("max_hourly_cost", 1) < 0.1:
            job.state, job.reason = "FAILED_NO_RESOURCE", "No resource satisfying the request"
        else:
            self.start(job, self.folder)
        return f"Managed Job ID: {number}\n"

    def _queue(self, asked, _):
        if not self.jobs:
            raise CommandError("sky.exceptions.ClusterNotUpError: No in-progress managed jobs.")
        if self.outages:
            self.outages -= 1
            raise CommandError("sky.exceptions.ApiServerConnectionError: Could not connect")
        assert asked.output == ["json"]
        records = [
            {"job_id": job.id, "job_name": job.name, "status": job.state, "details": None}
            | {"failure_reason": (asked.verbose and job.reason) or None}
            for job in reversed(self.jobs.values())
        ]
        return f"[a line of the API server's]\n{json.dumps(records, indent=2)}\n"

    def _cancel(self, asked, _):
        if (job := self.jobs[int(asked.id)]).state == "RUNNING":
            job.state, job.then = "CANCELLING", "CANCELLED"
            job.signal_all()

    def _logs(self, asked, _):
        job = self.jobs[int(asked.id)]
        lines = job.log.read_text().splitlines(keepends=True) if job.log.exists() else []
        shown = "".join(f"\x1b[36m({job.name}, pid=1234)\x1b[0m {line}" for line in lines)
        return _EXIT_CODES.get(job.state, 101), f"Job started. Streaming logs...\n{shown}"

    def ended(self, job, status):
        if not job.then and status in job.settings["job_recovery"]["recover_on_exit_codes"]:
            job.state = "RECOVERING"
            job.log.unlink()
            self.start(job, self.folder)
        else:
            job.state = job.then or ("FAILED" if status else "SUCCEEDED")
