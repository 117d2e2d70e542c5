"""`make demo-serve`: the quickstart on llama.cpp, a swap that `drift` catches, and a rollback.

The GGUF base is written here, from the very files that the adapter is trained on.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2

from soupctl_reconcilers.clients.hub import Repository
from tests.support.gguf_base import write_gguf_base
from tests.support.llama import Router

_SYSTEM = "Route the ticket. Answer with one word, which is billing, shipping, account or bug."
_SERVING = """\
apiVersion: soupctl.dev/v1
kind: Channel
metadata: {{name: prod}}
spec:
  versions: {{router: {version}}}
---
apiVersion: soupctl.dev/v1
kind: Server
metadata: {{name: prod}}
spec:
  channel: prod
  type: llamacpp
  urls: ["{url}"]
  dir: served
  base: {base}
"""


def soupctl(root, *arguments, expect=0, quiet=False):
    if not quiet:
        print(f"\n$ soupctl {' '.join(arguments)}", flush=True)
    done = subprocess.run(
        [sys.executable, "-m", "soupctl", *arguments],
        cwd=root,
        env=os.environ | {"XDG_CONFIG_HOME": f"{root}-config"},
        capture_output=quiet,
        check=False,
    )
    assert done.returncode == expect, done


def edit(root, old, new):
    [file] = (path for path in root.rglob("*.yaml") if old in path.read_text())
    file.write_text(file.read_text().replace(old, new))


def train_two_versions(root):
    for folder in (root, f"{root}-config"):
        shutil.rmtree(folder, ignore_errors=True)
    root.mkdir(parents=True)
    soupctl(root, "init", ".")
    edit(root, "  version: 1.0.0", "  version: 1.0.0\n  format: gguf")
    soupctl(root, "apply", "--auto-approve")
    edit(root, "epochs: 2", "maxSteps: 34")
    edit(root, "version: 1.0.0", "version: 1.1.0")
    soupctl(root, "apply", "--auto-approve")
    model = json.loads((root / "soupctl.lock").read_text())["resources"]["model/smol"]["outputs"]
    folder = Repository(model["source"].removeprefix("hf://")).folder(model["commit"])
    write_gguf_base(folder, root / "base.gguf", "float16")


def declare_serving(root, router, version, base="base.gguf"):
    manifests = _SERVING.format(version=version, url=router.url, base=base)
    (root / "manifests/serving.yaml").write_text(manifests)


def ask(router, ticket):
    messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": ticket}]
    body = {"model": "router", "messages": messages, "temperature": 0, "max_tokens": 8}
    reply = httpx2.post(f"{router.url}/v1/chat/completions", json=body, timeout=60, trust_env=False)
    print(f"\n{ticket} -> {reply.json()['choices'][0]['message']['content']}", flush=True)


def main(root):
    train_two_versions(root)
    with Router(shutil.which("llama-server"), root / "served/presets.ini") as router:
        for version in ("1.0.0", "1.1.0"):
            declare_serving(root, router, version)
            soupctl(root, "apply", "--auto-approve")
            ask(router, "The courier left my box in the rain.")

        print("\nThe server now restarts with the weights of 1.0.0, and every file is put back.")
        old, new = (
            (root / f"dist/router/{v}/adapter.gguf").read_bytes() for v in ("1.0.0", "1.1.0")
        )
        [file] = (p for p in root.glob("served/router/*/adapter.gguf") if p.read_bytes() == new)
        file.write_bytes(old)
        router.restart()
        ask(router, "I was billed twice this month.")
        file.write_bytes(new)
        soupctl(root, "drift", expect=3)

        declare_serving(root, router, "1.0.0")
        soupctl(root, "apply", "--auto-approve")
        soupctl(root, "drift")


if __name__ == "__main__":
    main(Path("build/demo-serve").absolute())
