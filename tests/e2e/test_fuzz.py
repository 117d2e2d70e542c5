"""Whatever a file holds, a command gives a result or a diagnostic. `make fuzz` tries far more."""

import base64
import json
import os
import random

import pytest

from soupctl_reconcilers.grading.turns import Markers
from tests.kinds.dataset.test_logs_as_data import langfuse, litellm, opentelemetry, user

ROUNDS = int(os.environ.get("SOUPCTL_TEST_ROUNDS", "25"))
ODD = [
    None,
    True,
    -1,
    1e308,
    2**70,
    "",
    " ",
    "\x00",
    "\ud800",
    "../x",
    "${a}",
    "a" * 300,
    [],
    [None],
    [[]],
    {},
    {"a": {}},
]
BYTES = [
    b"",
    b"\x00",
    b"\xff",
    b'"',
    b"\n",
    b"{",
    b"]",
    b"*a",
    b"&a ",
    b": ",
    b"\t",
    b"---\n",
    b",",
    b"\\",
]
SET = {
    "apiVersion": "soupctl.dev/v1",
    "kind": "ManifestSet",
    "metadata": {"name": "all"},
    "spec": {
        "inputs": [{"n": "a"}],
        "resources": [
            {
                "kind": "Dataset",
                "metadata": {"name": "d-${n}"},
                "spec": {"source": "data/tickets.csv", "columns": {"prompt": "text"}},
            }
        ],
    },
}


def mutated(data, lots):
    """One value of a JSON document is replaced, or else a few bytes."""
    if data.startswith(b"{") and lots.random() < 0.7:
        parent = document = json.loads(data)
        while True:
            key = lots.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (isinstance(parent[key], dict | list) and parent[key] and lots.random() < 0.85):
                parent[key] = lots.choice(ODD)
                return json.dumps(document).encode()
            parent = parent[key]
    at = lots.randrange(len(data))
    return data[:at] + lots.choice(BYTES) + data[at + lots.randrange(4) :]


def fuzz(workspace, file, *command, vital=lambda _: None):
    """The command may succeed only while what is `vital` in the file is as it was."""
    original, lots = (workspace / file).read_bytes(), random.Random(file)
    for _ in range(ROUNDS):
        (workspace / file).write_bytes(data := mutated(original, lots))
        try:
            result = workspace.run(*command)
        except Exception as error:
            raise AssertionError(data[:2000]) from error
        assert (result.code in (0, 1, 3, 4), "Traceback" in result.text) == (True, False), data
        assert result.code or vital(data) == vital(original), data


@pytest.mark.parametrize(
    "name",
    [
        "adapter-router",
        "gate-quality",
        "release-router",
        "channel-prod",
        "server-prod",
        "monitor-trial",
        "dataset-taught",
        "set",
    ],
)
def test_manifests(declared, name):
    declared.declare("channel/prod", {"follow": ["router"]})
    declared.declare("channel/next", {"versions": {"router": "1.0.0"}})
    declared.edit("release/router", {"withdrawn": [{"version": "0.9", "reason": "old"}]})
    canary = {
        "canary": {"channel": "next", "percent": 5, "monitor": "trial"},
        "routes": {"type": "litellm", "path": "r.yaml"},
    }
    declared.declare(
        "server/prod",
        {"channel": "prod", "type": "vllm", "urls": ["http://127.0.0.1:1"], "dir": "d", **canary},
    )
    declared.declare(
        "monitor/trial",
        {"source": "l", "compare": {"baseline": "prod", "candidate": "next", "score": "s"}},
    )
    declared.declare(
        "dataset/taught",
        {"generate": {"prompts": "tickets", "teacher": {"model": "tiny"}, "accept": ["numeric"]}},
    )
    declared.write("manifests/set.yaml", json.dumps(SET))
    declared.ok("validate")
    fuzz(declared, f"manifests/{name}.yaml", "validate")


@pytest.mark.parametrize(
    "export",
    [
        litellm,
        langfuse,
        opentelemetry,
        lambda *_: {
            "messages": [
                *user("a"),
                {
                    "role": "assistant",
                    "content": "b",
                    "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}],
                },
            ]
        },
    ],
)
def test_rows(workspace, export):
    workspace.write("a.jsonl", json.dumps(export(1, user("a"), "b", 5)))
    workspace.declare("dataset/a", {"source": "a.jsonl"})
    fuzz(workspace, "a.jsonl", "plan")


def test_tables(workspace):
    workspace.write("a.csv", 'prompt,completion\n"a, b",c\nd,"e\nf"\n')
    workspace.declare("dataset/a", {"source": "a.csv"})
    fuzz(workspace, "a.csv", "plan")


@pytest.mark.parametrize(
    "command", [("plan",), ("trace", "dataset/tickets"), ("history", "adapter/router")]
)
def test_the_lock(applied, command):
    fuzz(applied, "soupctl.lock", *command)


def test_a_lock_with_half_a_character_is_damaged(applied):
    lock = applied / "soupctl.lock"
    lock.write_text(lock.read_text().replace('"model": "tiny"', r'"model": "\ud800"'))
    assert "the lockfile is damaged" in applied.run("plan").err


def signed_part(bundle):
    envelope = json.loads(bundle)["dsseEnvelope"]
    texts = (envelope["payload"], *(each["sig"] for each in envelope["signatures"]))
    return envelope["payloadType"], list(map(base64.b64decode, texts))


@pytest.mark.parametrize("file", ["_channels/prod.sigstore.json", "1.0.0/model.sig"])
def test_pointers_and_signatures(applied, file):
    applied.declare("channel/prod", {"follow": ["router"]})
    applied.apply()
    verify = (
        "verify",
        applied / "dist/router",
        "--channel",
        "prod",
        "--key",
        applied / "keys/release.pub",
    )
    applied.ok(*verify)
    fuzz(applied, f"dist/router/{file}", *verify, vital=signed_part)


def test_answers():
    lots = random.Random(0)
    pieces = [
        "<think>",
        "</think>",
        "<tool_call>",
        "</tool_call>",
        '{"name": "f", "arguments": ',
        "{",
        "}",
        "[",
        '"',
        "a",
        "\n",
    ]
    for _ in range(40 * ROUNDS):
        output = "".join(lots.choices(pieces, k=lots.randrange(12)))
        assert len(Markers().parse(output).text) <= len(output)
