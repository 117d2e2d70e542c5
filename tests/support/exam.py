"""Rows that the router was not trained on, and ways to look at its gate."""

import base64
import json

from tests.support.tiny import routing_rows

GATE = "gate/quality/router"
ACCURACY = {"name": "accuracy", "metric": "exactMatch", "dataset": "exam"}
QUESTIONS = routing_rows(260)[200:]
EXAM = [
    {"prompt": text, "completion": queue, "region": "north"}
    if index >= 12
    else {"prompt": text, "completion": queue.upper() if index % 2 else queue, "region": "south"}
    for index, (text, queue) in enumerate(QUESTIONS)
]
"""Six of the south's twelve answers are in capitals, so a perfect router scores 54 of 60."""
WITHOUT_TORCH = ("torch", "transformers", "peft", "trl", "scipy")


def write_rows(workspace, path, rows):
    return workspace.write(path, "".join(json.dumps(row) + "\n" for row in rows))


def declare_rows(workspace, name, rows, **spec):
    write_rows(workspace, f"data/{name}.jsonl", rows)
    workspace.declare(f"dataset/{name}", {"source": f"data/{name}.jsonl", **spec})


def set_checks(workspace, *checks):
    workspace.declare("gate/quality", {"checks": list(checks)})


def results(workspace):
    return {check["name"]: check for check in workspace.entries[GATE]["outputs"]["checks"]}


def evidence(workspace, score):
    header, *rows = map(json.loads, workspace.blob(score["evidence"]).read_text().splitlines())
    return header, rows


def attested(workspace, version):
    bundle = workspace / f"dist/router/{version}/attestations/gates.sigstore.json"
    payload = json.loads(bundle.read_text())["dsseEnvelope"]["payload"]
    [gate] = json.loads(base64.b64decode(payload))["predicate"]["gates"]
    return gate
