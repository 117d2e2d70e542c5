"""`make gateway`: a real LiteLLM proxy in front of llama.cpp. It is too large for `make test`."""

import os
import secrets
import socket
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import httpx2

from tests.support.channels import pin
from tests.support.following import eventually


@contextmanager
def proxy(routes):
    """Yields a function that asks it once, and gives the status and the deployment's model."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        os.environ["LITELLM"],
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--config",
        routes,
    ]
    offline = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "NO_PROXY": "127.0.0.1",
        "LITELLM_MASTER_KEY": (key := f"sk-{secrets.token_hex(32)}"),
    }
    client = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": f"Bearer {key}"},
        timeout=60,
        trust_env=False,
    )

    def models():
        assert process.poll() is None
        with suppress(httpx2.TransportError):
            listed = client.get("/model/info").json()["data"]
            return {each["model_info"]["id"]: each["litellm_params"]["model"] for each in listed}

    def ask():
        body = {
            "model": "router",
            "messages": [{"role": "user", "content": "please check my invoice"}],
            "max_tokens": 1,
            "temperature": 0,
        }
        reply = client.post("/v1/chat/completions", json=body)
        return reply.status_code, known.get(reply.headers.get("x-litellm-model-id"))

    with subprocess.Popen(command, env=os.environ | offline, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(models, seconds=240)
            known = models()
            yield ask
        finally:
            process.kill()


def test_the_split_is_as_declared_and_a_promotion_drops_nothing(serve):
    workspace, _ = serve("llamacpp")
    workspace.declare("channel/staging", {"follow": ["router"]})
    routes = {"type": "litellm", "path": "routes.yaml"}
    workspace.edit(
        "server/prod", {"canary": {"channel": "staging", "percent": 20}, "routes": routes}
    )
    workspace.apply()
    with (workspace / "routes.yaml").open("a") as file:
        file.write("router_settings: {num_retries: 0}\n")
    with proxy(workspace / "routes.yaml") as ask:
        split = Counter(ask() for _ in range(1000))
        during, done = Counter(), threading.Event()

        def load():
            while not done.is_set():
                during[ask()[0]] += 1

        (client := threading.Thread(target=load)).start()
        pin(workspace, "1.1.0")
        workspace.apply()
        with proxy(workspace / "routes.yaml") as ask_anew:
            after = Counter(ask_anew() for _ in range(50))
        done.set()
        client.join()
    print(split, during, after)
    assert split.keys() == {(200, "openai/router@1.0.0"), (200, "openai/router@1.1.0")}
    assert 150 <= split[200, "openai/router@1.1.0"] <= 250
    assert (during.keys(), after.keys()) == ({200}, {(200, "openai/router@1.1.0")})
