"""Runs a command beside a real Slurm of one node: `python -m ...real_slurm FOLDER COMMAND...`.

FOLDER has Debian's packages, unpacked. It must run as root, in namespaces of its own for the
network and the host's name, as `make test-slurm` arranges.
"""

import os
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
PluginDir={libraries}/slurm-wlm
AuthInfo=socket={state}/munge.socket,cred_expire=5
StateSaveLocation={state}
SlurmdSpoolDir={state}/spool
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000 Gres=gpu:4
PartitionName=main Nodes=localhost Default=YES State=UP
PartitionName=short Nodes=localhost MaxTime=5 State=UP
"""


def main(root, command):
    with TemporaryDirectory() as folder, ExitStack() as daemons:
        state, [libraries] = Path(folder), root.glob("usr/lib/*-linux-gnu")
        state.chmod(0o755)
        (state / "slurm.conf").write_text(_CONFIG.format(state=state, libraries=libraries))
        devices = ("null", "zero", "full", "random")
        (state / "gres.conf").write_text("".join(f"Name=gpu File=/dev/{d}\n" for d in devices))
        (key := state / "munge.key").write_bytes(secrets.token_bytes(64))
        key.chmod(0o600)
        os.environ["SLURM_CONF"] = str(state / "slurm.conf")
        os.environ["LD_LIBRARY_PATH"] = f"{libraries}:{libraries}/slurm-wlm"
        os.environ["PATH"] += f"{os.pathsep}{root}/usr/bin"
        os.environ["SOUPCTL_TEST_SLURM"] = "real"
        for line in ("hostname localhost", "ip link set lo up", "ip addr add 127.0.0.2/8 dev lo"):
            subprocess.run(line.split(), check=True)
        files = [f"--{name}-file={state}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        for name, *options in (
            ("munged", "-F", "-f", f"--socket={state}/munge.socket", *files),
            ("slurmctld", "-D"),
            ("slurmd", "-D", "-N", "localhost", "-d", root / "usr/sbin/slurmstepd"),
        ):
            log = daemons.enter_context((root / f"{name}.log").open("w"))
            daemon = subprocess.Popen([root / "usr/sbin" / name, *options], stdout=log, stderr=log)
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)
            time.sleep(1)
        subprocess.run(
            ["sbatch", "--wait", "--output=/dev/null", "--wrap=true"], check=True, timeout=60
        )
        return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
