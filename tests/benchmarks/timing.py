"""Times whole commands, taking turns so that a busy moment hits all of them alike."""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

SOUPCTL = str(Path(sys.executable).with_name("soupctl"))


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float


def compile_as_pip_would():
    """The peers have bytecode, and a checkout may be kept from writing its own."""
    for package in ("soupctl", "crds", "reconcilers"):
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)


def peer(name):
    """Its path, from the variable of that name or from PATH."""
    found = os.environ.get(name.upper()) or shutil.which(name)
    if not found:
        print(f"skipping {name}: put it on PATH, or its path in {name.upper()}")
    return found


def race(commands, rounds=9):
    """The median of each `name: (arguments, folder)`, after one round to warm the caches."""
    runs = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, (arguments, folder) in commands.items():
            began = time.perf_counter()
            process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, f"{name} failed"
            runs[name].append(Timing(time.perf_counter() - began, usage.ru_maxrss / 1000))
    return {
        name: Timing(
            statistics.median(t.seconds for t in timed[1:]), max(t.megabytes for t in timed)
        )
        for name, timed in runs.items()
    }


def write_ballast(file, size):
    """A safetensors file of one random tensor, made in pieces so that this process stays small."""
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header, piece = json.dumps({file.stem: tensor}).encode(), 1 << 20
    with file.open("wb") as out:
        out.write(len(header).to_bytes(8, "little") + header)
        out.writelines(os.urandom(min(piece, size - done)) for done in range(0, size, piece))
