"""A release gives away nothing that it was not asked to, not even inside base64."""

import base64
import binascii
import json
import re
import shutil
import socket
from contextlib import suppress
from itertools import chain

import pytest

from soupctl.engine.config.manifests import SCHEMAS
from soupctl_crds.fields import declared as fields_of
from soupctl_crds.identity import digest_bytes
from tests.records.reading import exchange, workbook
from tests.support.doubles.endpoint import Endpoint
from tests.support.exam import attested, write_rows
from tests.support.harness import Workspace
from tests.support.releases import FIRST, contents, verify
from tests.support.tiny import routing_rows

MARK = "planted0"
SCORER = f"def score(output, expected, row):\n    return len(output) % 2  # {MARK}code\n"
ASKED_FOR = {
    "Environment": "packages",
    "Model": "source revision chatTemplate templateArgs processorArgs stopTokens license",
    "Dataset": """generate.prompts generate.teacher.model generate.teacher.adapter license revision
        generate.teacher.license generate.accept.columns generate.accept.function
        source subset split prepare.command prepare.files prepare.env""",
    "Adapter": """model environment gates train.dataset.name train.from train.lora.targetModules
        train.lora.targetParameters train.lora.modulesToSave train.rewards.columns
        train.audit.columns train.audit.function train.rewards.function
        merge.sources.adapter import train.command train.files train.env
        output.schemaFile output.choices trial.race""",
    "Gate": """checks.name checks.dataset checks.judge.model checks.choicesColumn checks.task
        checks.measure checks.against checks.sliceBy checks.rival.model checks.rival.adapter
        checks.rival.optimize.reflector.model checks.rival.optimize.reflector.adapter""",
    "Release": "adapter version sign licenses withdrawn vouchFor",
}
"""What a release is there to state: names, origins, terms, and what it takes to serve it."""
IN_A_BOOK = {
    "pairs": ("prompt", "chosen", "rejected"),
    "votes": ("messages", "label"),
    "prose": ("text",),
}
NO_FREE_TEXT = {"Dataset": "encoding take"}


def text_fields(schema, path=""):
    for name, info in schema.model_fields.items():
        key = info.alias or name
        if nested := fields_of(schema)[key].nested:
            yield from text_fields(nested, f"{path}{key}.")
        elif re.search(r"\bstr\b|Json", str(info.annotation)):
            yield path + key


def planted_in(value, path=""):
    if isinstance(value, dict):
        for key, each in value.items():
            yield from [path[:-1]] * (MARK in key)
            yield from planted_in(each, f"{path}{key}.")
    elif isinstance(value, list):
        for each in value:
            yield from planted_in(each, path)
    elif MARK in str(value).lower():
        yield path[:-1]


def layers(data):
    """Yield the bytes, and whatever is encoded in them."""
    yield data
    for run in re.findall(rb"[\w+/-]{24,}={0,2}", data):
        with suppress(binascii.Error):
            yield from layers(base64.b64decode(run + b"==", altchars=b"-_"))


def manifests(url):
    key = {"apiKeyEnv": MARK.upper()}
    rewards = [
        {"builtin": "regex", "pattern": f"{MARK}reward|."},
        {"function": "reward.py:score"},
    ]
    parts = ("prompt", "input", "completion", "reasoning", "system", "history", "tools")
    parts += ("images", "audio")
    group, side = f"{MARK}group", f"{MARK}side"
    on_exam = {"dataset": "exam", "maxNewTokens": 2, "max": 0.99, "severity": "warn"}
    rival = {"url": f"{url}/{MARK}rival/v1", "model": "big", **key}
    rival |= {"system": f"{MARK}rival", "optimize": {"budget": 30, "reflector": dict(rival)}}
    checks = [
        {"metric": "exactMatch", "rival": rival},
        {"metric": "contains", "text": f"{MARK}text", "sliceBy": "customer"},
        {"metric": "regex", "pattern": f"{MARK}pattern", "sliceBy": "topic"},
        {"metric": "jsonSchema", "schemaFile": f"{MARK}schema.json"},
        {"metric": "python", "scorer": f"{MARK}scorer.py:score"},
        {
            "metric": "judge",
            "judge": {"url": f"{url}/{MARK}judge/v1", "model": "big", "prompt": MARK, **key},
        },
    ]
    choosing = {"metric": "multipleChoice", "choices": [f"{MARK}a", f"{MARK}b"]}
    checks = [*(on_exam | c for c in checks), choosing | on_exam | {"maxNewTokens": None}]
    return {
        "dataset/tickets": {
            "source": "data/rows.jsonl",
            "columns": {part: MARK + part for part in parts},
            "where": {side: [f"{MARK}0", f"{MARK}1"]},
            "replace": {f"{MARK}completion": {"billing": f"{MARK}billing"}},
            "keep": [group],
            "ignore": [f"{MARK}unused"],
            "holdout": {"where": {side: f"{MARK}1"}},
        },
        "dataset/exam": {
            "source": "data/exam.jsonl",
            "promptTemplate": f"{MARK} {{text}}",
            "system": f"{MARK}system",
            "keep": ["customer", "topic"],
        },
        **{
            f"dataset/{name}": {
                "source": "data/book.xlsx",
                "sheet": MARK,
                "columns": {part: MARK + part for part in parts},
                "holdout": {"share": 0.5, "groupBy": group, "stratifyBy": side},
            }
            for name, parts in IN_A_BOOK.items()
        },
        "dataset/taught": {
            "generate": {
                "prompts": "tickets",
                "teacher": {
                    "url": f"{url}/{MARK}teacher/v1",
                    "model": "big",
                    "license": "mit",
                    **key,
                },
                "system": f"{MARK}teacher",
                "accept": rewards,
            },
            "holdout": 0.2,
        },
        "adapter/first": {"model": "tiny", "train": {"dataset": "taught", "maxSteps": 3}},
        "adapter/router": {
            "model": "tiny",
            "gates": ["quality"],
            "train": {
                "method": "grpo",
                "dataset": "tickets",
                "from": "first",
                "rewards": rewards,
                "audit": rewards,
                "maxSteps": 8,
                "maxNewTokens": 2,
            },
        },
        "gate/quality": {
            "checks": [
                {"name": "fit", "metric": "loss", "dataset": "exam", "max": 20},
                *(
                    {"name": n, "metric": "loss", "dataset": n, "max": 20}
                    for n in ("pairs", "prose")
                ),
                {"name": "votes", "metric": "preferenceAccuracy", "dataset": "votes", "min": 0},
                *({"name": check["metric"].lower(), **check} for check in checks),
            ]
        },
        "release/router": {
            "adapter": "router",
            "version": "1.0.0",
            "sign": {"publicKey": "keys/release.pub"},
            "publish": ["dist", f"{MARK}mirror"],
        },
        "monitor/live": {
            "release": "router",
            "source": f"{MARK}/*.jsonl",
            "field": MARK,
            "model": MARK,
            "valid": {"pattern": MARK},
        },
        "workspace/main": {"trackers": [{"tensorboard": {"dir": f"{MARK}runs"}}]},
    }


@pytest.fixture(scope="module")
def planted(tmp_path_factory, tiny_model):
    workspace = Workspace(tmp_path_factory.mktemp(f"{MARK}folder"))
    workspace.declare_router(tiny_model)
    rows, exam = routing_rows(130)[:100], routing_rows(130)[100:]
    cells = (
        {"prompt": text, "input": MARK, "completion": queue, "side": f"{MARK}{int(n < 15)}"}
        | {
            "system": MARK,
            "group": MARK,
            "unused": MARK,
            "reasoning": "",
            "history": [],
            "tools": [],
            "images": [],
            "audio": [],
        }
        for n, (text, queue) in enumerate(rows)
    )
    write_rows(workspace, "data/rows.jsonl", ({MARK + k: v for k, v in c.items()} for c in cells))
    asked = (
        {"text": text, "answer": f"{MARK}a", "customer": f"{MARK}{n % 2}@example.com"}
        | {"topic": "common" if n > 2 else f"{MARK}rare"}
        for n, (text, _) in enumerate(exam)
    )
    write_rows(workspace, "data/exam.jsonl", asked)
    header = [MARK + name for name in (*chain(*IN_A_BOOK.values()), "group", "side")]
    sheet = (
        [text, MARK, "no", json.dumps(exchange(text, MARK)["messages"]), n < 15, text, text, MARK]
        for n, (text, _) in enumerate(exam)
    )
    workbook(**{MARK: [header, *sheet]}).save(workspace / "data/book.xlsx")
    workspace.write(f"{MARK}scorer.py", SCORER)
    workspace.write("reward.py", SCORER)
    workspace.write(f"{MARK}schema.json", f'{{"const": "{MARK}"}}')
    server = Endpoint()
    server.reply = lambda body: {
        "choices": [{"message": {"content": "1"}, "finish_reason": "stop"}]
    }
    for address, spec in manifests(server.url).items():
        workspace.declare(address, spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(MARK.upper(), f"{MARK}secret")
        patch.setattr(socket, "gethostname", lambda: f"{MARK}host")
        workspace.commit(f"{MARK} message")
        workspace.apply()
        yield workspace
    server.stop()


def test_every_field_of_text_is_planted_or_is_one_that_a_release_is_there_to_state():
    planted = {
        (address.partition("/")[0].title(), path)
        for address, spec in manifests("").items()
        for path in planted_in(spec)
    }
    unaccounted = [
        (kind, path)
        for kind, public in ASKED_FOR.items()
        for path in text_fields(SCHEMAS[kind])
        if (kind, path) not in planted
        and not {path, path.partition(".")[0]}
        & {*public.split(), *NO_FREE_TEXT.get(kind, "").split()}
    ]
    assert not unaccounted, unaccounted


def test_no_planted_text_reaches_the_release(planted):
    found = {
        (name, text.decode(errors="replace"))
        for name, data in contents(planted / FIRST).items()
        for layer in layers(data)
        for text in re.findall(rb".{0,30}%b.{0,20}" % MARK.encode(), layer, re.IGNORECASE)
    }
    assert not found, "\n".join(map(str, sorted(found)))
    assert verify(planted, planted / FIRST).code == 0


def test_a_digest_stands_in_for_private_text_and_a_large_slice_keeps_its_name(planted):
    said = str(attested(planted, "1.0.0"))
    assert digest_bytes(f"{MARK}text".encode()) in said
    assert "'common'" in said
    assert f"{MARK}rare" in planted.ok("show", "gate/quality/router", "-o", "json").out


def test_a_build_with_private_settings_is_reproduced_from_its_manifest(planted):
    assert planted.ok("reproduce", "adapter/router", "-o", "json").json["identical"]


def test_the_prompt_is_disclosed_when_that_is_asked_for(planted, tmp_path):
    workspace = Workspace(shutil.copytree(planted.root, tmp_path / "copy"))
    workspace.edit("release/router", {"version": "1.0.1", "disclosePrompt": True})
    workspace.apply()
    assert MARK in (workspace / "dist/router/1.0.1/serving.json").read_text()
