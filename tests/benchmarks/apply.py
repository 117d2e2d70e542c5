"""The engine's own cost: `python -m tests.benchmarks.apply [FOLDER]`.

Every adapter's build is in the store and nothing is in the lock, so `apply` plans, adopts each
build and records each dataset. Beside it, `tofu apply` creates as many resources that do nothing.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.plan import adapters, tofu_resources
from tests.benchmarks.timing import SOUPCTL, compile_as_pip_would, peer

SIZES = (100, 300, 1000)
ROUNDS = 3


def seconds(command, root, forget):
    """The median, each time without the files in `forget`."""
    times = []
    for _ in range(ROUNDS):
        for path in (root / name for name in forget):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        began = time.perf_counter()
        subprocess.run(command, cwd=root, check=True, capture_output=True)
        times.append(time.perf_counter() - began)
    return sorted(times)[ROUNDS // 2]


def main(folder):
    compile_as_pip_would()
    for count in SIZES:
        _, root = adapters(folder / str(count), count)
        command = [SOUPCTL, "apply", "--auto-approve"]
        took = seconds(command, root, forget=("soupctl.lock", ".soupctl/cache"))
        print(f"soupctl apply, {count:5,} adapters {took:7.2f} s {took / count * 1e3:6.1f} ms each")
    if tofu := peer("tofu"):
        _, root = tofu_resources(tofu, folder / "tofu-apply", 2 * count)
        theirs = seconds([tofu, "apply", "-auto-approve"], root, forget=("terraform.tfstate",))
        print(f"tofu apply, {2 * count:,} resources   {theirs:7.2f} s {theirs / took:6.2f} x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
