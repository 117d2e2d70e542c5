"""A whole model in a GGUF file, which a llama.cpp server of its own runs for a gate."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.clients.http import PostError, post_json
from soupctl_reconcilers.commands.process import reaped
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.llm.data.encoder import encode_rows, encoder_for
from soupctl_reconcilers.llm.data.sequence import Tokens
from soupctl_reconcilers.records.record import Record, Row
from soupctl_reconcilers.responders import served
from soupctl_reconcilers.responders.endpoint import Endpoint, EndpointError
from soupctl_reconcilers.responders.local import Local

PROGRAM = "llama-server"
_SLOTS, _SPARE_TOKENS, _SECONDS = 4, 256, 1800


def require_program() -> None:
    if not shutil.which(PROGRAM):
        message = f"a GGUF file is scored by `{PROGRAM}`, which is not on PATH"
        raise SoupError(message, "install llama.cpp where the gates run")


@dataclass
class GgufModel(Local):
    """Its answers come through the file's own template and tokenizer, as they will in use."""

    file: Path = field(kw_only=True)

    def _generate(self, rows: Sequence[Row], max_tokens: int, to_think: int) -> list[Answer]:
        base, encoder = self.base, encoder_for(self.base)
        to_think = to_think if encoder.chat.markers.native else 0
        longest = max(len(prompt.ids) for _, prompt in encode_rows(rows, encoder.prompt))
        stops = {"stop": list(base.stop_tokens)} if base.stop_tokens else {}
        serving = {"templateArgs": base.template_args, "decoding": stops, "output": self.constraint}
        with self._running(longest + max_tokens + to_think) as (url, name):
            options, shown = (
                served.fields("llamacpp", serving),
                base.tools.shown if base.tools else "full",
            )
            endpoint = Endpoint(f"{url}/v1", name, None, 0, _SECONDS, options=options)
            return served.Served(endpoint, shown, self.progress).answers(rows, max_tokens, to_think)

    def _losses(self, rows: Sequence[Row]) -> list[tuple[float, int]]:
        examples = [each for _, each in encode_rows(rows, encoder_for(self.base).sequences)]
        found, longest = list[tuple[float, int]](), max(len(s) for each in examples for s in each)
        with self._running(longest) as (url, _):
            for example in examples:
                losses = [loss for each in example for loss in self._token_losses(url, each)]
                found.append((sum(losses), len(losses)))
                self.progress.advance("score", len(found), len(rows))
                if self.progress.stop_requested():
                    raise Cancelled
        return found

    def first_tokens(self, prompts: Sequence[Record], most: int) -> list[list[tuple[int, str]]]:
        """They are for the probe, and no Server takes a whole model."""
        return []

    def _token_losses(self, url: str, sequence: Tokens) -> Iterator[float]:
        """llama.cpp scores no prompt, but tells how likely a token was that it must choose."""
        ids = sequence.ids.tolist()
        for at in sequence.trained.nonzero()[0].tolist():
            asked = {"prompt": ids[:at], "n_predict": 1, "temperature": 0}
            forced = []
            with suppress(PostError):
                forced = _completion(url, asked | {"n_probs": 1, "logit_bias": [[ids[at], 1e4]]})
            if not any(each["id"] == ids[at] for each in forced):  # It gives no half character.
                every = {
                    "n_probs": len(encoder_for(self.base).tokenizer),
                    "grammar": 'root ::= "a"',
                }
                forced = _completion(url, asked | every)[0]["top_logprobs"]
            yield -next(float(each["logprob"]) for each in forced if each["id"] == ids[at])

    @contextmanager
    def _running(self, tokens: int) -> Iterator[tuple[str, str]]:
        """Give its address on this machine, and a name that no other server answers to."""
        require_program()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port, name = free.getsockname()[1], secrets.token_hex(8)
        settings = {
            "--model": self.file,
            "--alias": name,
            "--host": "127.0.0.1",
            "--port": port,
            "--parallel": _SLOTS,
            "--ctx-size": _SLOTS * (tokens + _SPARE_TOKENS),
            "--cache-ram": 0,
            "--threads": os.environ.get("OMP_NUM_THREADS", -1),
        }
        options = [str(each) for pair in settings.items() for each in pair]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("LLAMA_")}
        command = [PROGRAM, *options, "--offline", "--no-webui", "--no-slots"]
        with (
            TemporaryFile() as log,
            subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            ) as process,
            reaped(process),
        ):
            while not _is_ready(url := f"http://127.0.0.1:{port}", name):
                if process.poll() is not None:
                    log.seek(0)
                    said = " ".join(log.read().decode(errors="replace").splitlines()[-6:])[-500:]
                    raise SoupError(f"`{PROGRAM}` did not start: {said}", "try a newer llama.cpp")
                if self.progress.stop_requested():
                    raise Cancelled
                time.sleep(0.1)
            try:
                yield url, name
            except (EndpointError, PostError) as error:
                raise SoupError(
                    f"`{PROGRAM}` {error}", "choose a finer `quantization`, or a newer llama.cpp"
                ) from None


def _is_ready(url: str, name: str) -> bool:
    with suppress(PostError):
        post_json(f"{url}/health", None, retries=0, timeout=5, method="GET")
        return name.encode() in post_json(
            f"{url}/v1/models", None, retries=0, timeout=5, method="GET"
        )
    return False


def _completion(url: str, body: dict[str, Any]) -> list[dict[str, Any]]:
    reply = post_json(f"{url}/completion", body, retries=0, timeout=_SECONDS)
    return list(json.loads(reply.decode(errors="replace")).get("completion_probabilities", ()))
