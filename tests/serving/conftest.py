import shutil
from contextlib import ExitStack

import pytest

from tests.cluster.conftest import cluster  # noqa: F401
from tests.harness import Workspace, program
from tests.loop.conftest import api  # noqa: F401
from tests.releases.channels import release_anew
from tests.releases.conftest import _crane, front, remote, writable_hub  # noqa: F401
from tests.serving.doubles import Sglang, Vllm
from tests.serving.gguf_base import write_gguf_base
from tests.serving.llama import Router


def base_of(workspace):
    return workspace / workspace.spec("model/tiny")["source"]


@pytest.fixture(scope="session")
def _published_once(_applied_once, tmp_path_factory):
    """For each format, a workspace with `router` 1.0.0 and 1.1.0 and their gated answers."""
    made = {}
    for format in ("peft", "gguf"):
        target = tmp_path_factory.mktemp(format) / "w"
        ignored = shutil.ignore_patterns(".soupctl", "dist", "soupctl.lock")
        workspace = made[format] = Workspace(
            shutil.copytree(_applied_once.root, target, ignore=ignored)
        )
        says = {"name": "says", "metric": "exactMatch", "min": 0.2, "maxNewTokens": 4}
        workspace.edit("gate/quality", {"checks": [says]})
        workspace.edit("release/router", {"format": format})
        workspace.declare("channel/prod", {"versions": {"router": "1.0.0"}})
        for version, steps in (("1.0.0", 20), ("1.1.0", 24)):
            release_anew(workspace, version, steps)
            workspace.apply()
        write_gguf_base(base_of(workspace), workspace / "base.gguf")
    return made


@pytest.fixture
def serve(_published_once, tmp_path):
    """Starts replicas of a type. Returns the workspace that declares them, and them."""
    with ExitStack() as stack:

        def start(type, replicas=1, key=None):
            source = _published_once["gguf" if type == "llamacpp" else "peft"].root
            workspace = Workspace(
                shutil.copytree(
                    source, tmp_path / "serving", ignore=shutil.ignore_patterns("cache")
                )
            )

            def one():
                if type == "llamacpp":
                    return Router(program("llama-server"), workspace / "served/presets.ini")
                return (Vllm if type == "vllm" else Sglang)(base_of(workspace), key)

            servers = [stack.enter_context(one()) for _ in range(replicas)]
            spec = {
                "channel": "prod",
                "type": type,
                "urls": [s.url for s in servers],
                "dir": "served",
            }
            workspace.declare(
                "server/prod", spec | ({"base": "base.gguf"} if type == "llamacpp" else {})
            )
            return workspace, servers

        yield start
