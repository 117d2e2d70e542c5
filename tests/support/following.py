"""A workspace with a remote, and a controller that follows it."""

import json
import re
import signal
import socket
import time
from contextlib import contextmanager, suppress

import httpx2

from tests.support.llama import ask, likeliest


def publish(workspace, folder):
    """All that outlasts a clone is moved out of the workspace."""
    for name, target in ((".soupctl/store", "store"), ("dist", "dist")):
        (workspace / name).rename(folder / target)
    workspace.declare("workspace/main", {"store": str(folder / "store")})
    workspace.edit("release/router", {"publish": [str(folder / "dist")]})
    workspace.edit("server/prod", {"dir": str(folder / "served")})
    workspace.remote = folder / "remote.git"
    workspace.git("init", "--bare", "--initial-branch=main", workspace.remote)
    workspace.commit()
    workspace.git("remote", "add", "origin", workspace.remote)
    workspace.git("push", "origin", "HEAD:main")


def push(workspace):
    workspace.commit()
    for _ in range(5):
        workspace.git("pull", "--rebase", "origin", "main")
        with suppress(Exception):
            return workspace.git("push", "origin", "HEAD:main")
    raise AssertionError("the push was refused")


def pushed(workspace, file="soupctl.lock"):
    found = workspace.git("--git-dir", workspace.remote, "show", f"main:{file}", check=False)
    return getattr(found, "stdout", found)


def locked(workspace, address):
    return json.loads(pushed(workspace))["resources"].get(address, {}).get("outputs", {})


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def serves(replica, version):
    replies = [ask(replica, name) for name in ("router", f"router@{version}")]
    return all(reply.is_success for reply in replies) and likeliest(replies[0]) == likeliest(
        replies[1]
    )


@contextmanager
def controller(workspace, *options, name="controller", env=None, interval=0.3):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    folder = workspace.root.parent / name
    arguments = ("--work-dir", folder, "--interval", interval, "--listen", address, *options)
    prelude = f"import sys; sys.stderr = open({f'{folder}.log'!r}, 'a', 1)"
    process = workspace.spawn("controller", workspace.remote, *arguments, env=env, prelude=prelude)

    def get(path):
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://{address}{path}", trust_env=False)
        assert process.poll() is None, process.log()
        return httpx2.Response(503)

    def metric(name):
        found = re.search(rf"^soupctl_{re.escape(name)} (.+)", get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0

    process.get, process.metric, process.log = get, metric, folder.with_suffix(".log").read_text
    try:
        eventually(lambda: get("/readyz").is_success)
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
        print(process.log())
