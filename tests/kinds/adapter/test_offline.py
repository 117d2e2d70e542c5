"""A build runs no code from the Hub, and local files need no network."""

import os
import sys

from tests.support.tasks import add_adapter

NO_NETWORK = """
import os, socket, sys

def refuse(event, arguments):
    looks_up = event in ("socket.getaddrinfo", "socket.gethostbyname")
    if looks_up or (event == "socket.connect" and arguments[0].family != socket.AF_UNIX):
        with open(os.environ["ATTEMPTS"], "a") as log:
            print(event, arguments, file=log)
        raise OSError("there is no network")

sys.addaudithook(refuse)
open(os.environ["ATTEMPTS"], "a").close()
"""

ASKS_AS_BITSANDBYTES_DOES_ON_SOME_CPUS = """
try:
    from kernels import get_kernel
    get_kernel("kernels-community/quantization-bitsandbytes", version=1)
except Exception:
    pass

def score(output, expected, row):
    return len(output)
"""


def test_a_build_of_local_files_fetches_no_kernel_and_looks_up_no_host(studio, tmp_path):
    studio.write("site/sitecustomize.py", NO_NETWORK)
    studio.write("reward.py", ASKS_AS_BITSANDBYTES_DOES_ON_SOME_CPUS)
    add_adapter(studio, method="grpo", rewards="reward.py:score", maxNewTokens=2, batchSize=2)
    path = os.pathsep.join([str(studio / "site"), *sys.path])
    attempts = tmp_path / "attempts"
    settings = {"PYTHONPATH": path, "ATTEMPTS": str(attempts), "HF_HOME": str(tmp_path / "hub")}
    process = studio.spawn("apply", "--auto-approve", env=settings)
    _, err = process.communicate(timeout=300)
    assert (process.returncode, attempts.read_text()) == (0, ""), err
