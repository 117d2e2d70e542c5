"""What the stand-ins for Slurm and SkyPilot share: commands that ask a server, and real jobs."""

import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_CLIENT = """\
#!{python} -IS
import json, os, socket, sys
given = sys.stdin.read() if sys.argv[0].endswith("sbatch") else ""
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    server.sendall(json.dumps([sys.argv, dict(os.environ), given]).encode() + b"\\n")
    status, out, err = json.load(server.makefile())
print(out, end="")
print(err, end="", file=sys.stderr)
sys.exit(status)
"""


class CommandError(Exception):
    pass


@dataclass
class Job:
    id: int
    name: str
    script: str
    environment: dict
    log: Path
    settings: dict = field(default_factory=dict)
    state: str = "PENDING"
    reason: str = ""
    restarts: int = 0
    process: subprocess.Popen | None = None
    then: str | None = None
    """What it is to be once its process has ended, if that is not for its exit code to say."""

    def signal_all(self, number=signal.SIGTERM):
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.process.pid)
            for process in (top, *top.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)


class StandIn(socketserver.ThreadingUnixStreamServer):
    """Each name in `commands` is a method, which gets the arguments and returns what to print."""

    commands = ()

    def __init__(self, folder):
        (programs := folder / "bin").mkdir(parents=True)
        super().__init__(address := f"\0soupctl-{os.getpid()}-{id(self)}", _Handler)
        self.folder, self.programs, self.jobs = folder, programs, {}
        self.outages = 0
        """How many listings are still to fail."""
        for name in self.commands:
            (programs / name).write_text(_CLIENT.format(python=sys.executable, address=address))
            (programs / name).chmod(0o755)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        for job in self.jobs.values():
            if job.process and job.process.poll() is None:
                job.then = "CANCELLED"
                job.signal_all(signal.SIGKILL)
        self.shutdown()
        self.server_close()

    def start(self, job, folder, **more):
        (script := self.folder / f"{job.id}.sh").write_text(job.script)
        with job.log.open("a") as log:
            job.process = subprocess.Popen(
                ["/bin/bash", script],
                cwd=folder,
                env=job.environment | more,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        job.state, job.reason, job.then = "RUNNING", "", None
        threading.Thread(target=lambda: self.ended(job, job.process.wait()), daemon=True).start()

    def ended(self, job, status):
        raise NotImplementedError


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        (program, *arguments), environment, given = json.loads(self.rfile.readline())
        try:
            out = getattr(self.server, Path(program).name)(arguments, environment, given)
            answer = (*out, "") if isinstance(out, tuple) else (0, out or "", "")
        except CommandError as error:
            answer = 1, "", f"{error}\n"
        self.wfile.write(json.dumps(answer).encode())
