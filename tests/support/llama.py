"""llama.cpp's own router, on loopback."""

import os
import signal
import socket
import subprocess
import time

import httpx2


class Router:
    def __init__(self, program, presets, *options):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self._presets = f"http://127.0.0.1:{port}", presets
        self._command = [
            *(program, "--host", "127.0.0.1", "--port", str(port), "--offline", "--no-webui"),
            *(
                "--models-preset",
                str(presets),
                "--models-max",
                "0",
                "-t",
                "1",
                "-c",
                "512",
                *options,
            ),
        ]
        presets.parent.mkdir(parents=True, exist_ok=True)
        presets.touch()

    def __enter__(self):
        self._process = subprocess.Popen(
            self._command,
            env=os.environ | {"LLAMA_CACHE": str(self._presets.parent / ".cache")},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        while self._process.poll() is None:
            try:
                httpx2.get(f"{self.url}/v1/models", trust_env=False)
                return self
            except httpx2.TransportError:
                time.sleep(0.05)
        raise AssertionError("llama-server did not start")

    def __exit__(self, *_):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def model(self, name):
        return name


def names(server):
    cards = httpx2.get(f"{server.url}/v1/models", trust_env=False).json()["data"]
    return sorted(card["id"] for card in cards if card["id"].startswith("router"))


def ask(server, name="router", text="please check my invoice today", tokens=1):
    body = {
        "model": server.model(name),
        "messages": [{"role": "user", "content": text}],
        "temperature": 0,
        "max_tokens": tokens,
        "logprobs": True,
        "grammar": "root ::= [a-z]+",
        "top_logprobs": 5,
        "cache_prompt": False,  # What a slot has cached would change the rounding.
    }
    return httpx2.post(f"{server.url}/v1/chat/completions", json=body, timeout=120, trust_env=False)


def likeliest(reply):
    top = reply.json()["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    return [each["logprob"] for each in top]
