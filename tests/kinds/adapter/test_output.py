"""`output` holds every answer to a schema or to choices, and `train.tools` shortens prompts."""

import json

import pytest

from soupctl_reconcilers.llm.inference import scoring
from soupctl_reconcilers.llm.inference.guide import Guide
from soupctl_reconcilers.llm.inference.slots import Slots
from soupctl_reconcilers.responders.served import constraint
from tests.support.exam import set_checks
from tests.support.releases import FIRST
from tests.support.tasks import ROUTER
from tests.support.tiny import QUEUES, routing_rows

SCHEMA = {
    "type": "object",
    "properties": {"urgent": {"type": "boolean"}, "queue": {"enum": list(QUEUES)}},
    "required": ["urgent", "queue"],
    "additionalProperties": False,
    "x-guidance": {"whitespace_flexible": False},
}


def answers(workspace, who="adapterScore"):
    [check] = workspace.entries["gate/quality/router"]["outputs"]["checks"]
    _, *rows = map(json.loads, workspace.blob(check[who]["evidence"]).read_text().splitlines())
    return [row["output"] for row in rows]


@pytest.mark.parametrize("is_padded", [False, True])
def test_choices_bind_the_gates_and_try_and_retrain_nothing(applied, monkeypatch, is_padded):
    if is_padded:
        monkeypatch.setattr(scoring, "why_padded", lambda *_: "a test says so")
    choices = [*QUEUES, "billing again"]
    set_checks(applied, {"name": "says", "metric": "exactMatch", "min": 0.01, "severity": "warn"})
    applied.apply("--no-release")
    assert not {*answers(applied, "baseScore")} <= {*choices}
    applied.edit(ROUTER, {"output": {"choices": choices}})
    assert applied.apply("--no-release").work["gate/quality/router"] == "evaluate"
    assert {*answers(applied), *answers(applied, "baseScore")} <= {*choices}
    assert applied.ok("try", "router", "Anything").out.strip() in choices
    assert "sealed with another `output`" in applied.plan().text


@pytest.mark.parametrize(("limit", "saves"), [(60, True), (4, False)])
def test_an_ending_that_the_choices_force_takes_no_pass_and_changes_no_answer(
    declared, monkeypatch, limit, saves
):
    choices = [f"{queue}{tail}" for queue in QUEUES for tail in (" für später", " für sofort")]
    declared.edit(ROUTER, {"output": {"choices": choices}})
    set_checks(declared, {"name": "says", "metric": "tokenF1", "min": 0.01, "maxNewTokens": limit})
    passes, stock = [], Slots.step
    monkeypatch.setattr(Slots, "step", lambda *given: passes.append(1) or stock(*given))
    declared.apply("--no-release")
    said, taken = (answers(declared), answers(declared, "baseScore")), len(passes)

    monkeypatch.setattr(Guide, "forced_ending", lambda *_: [])
    declared.apply("--no-release", "--replace", "gate/quality/router")
    assert (answers(declared), answers(declared, "baseScore")) == said
    assert (taken < len(passes) - taken) == saves


def test_a_schema_binds_them_too_and_is_in_the_release_in_its_own_order(declared):
    declared.write("answer.json", json.dumps(SCHEMA))
    declared.edit(ROUTER, {"output": {"schemaFile": "answer.json"}})
    fits = {"name": "fits", "metric": "jsonSchema", "schemaFile": "answer.json", "min": 1}
    set_checks(declared, fits | {"maxNewTokens": 60})
    declared.apply()
    serving = json.loads((declared / FIRST / "serving.json").read_text())
    assert json.dumps(serving["output"]) == json.dumps({"schema": SCHEMA})
    assert list(json.loads(declared.ok("try", "router@1.0.0", "Hi").out)) == ["urgent", "queue"]
    declared.write("answer.json", json.dumps(SCHEMA | {"required": []}))
    assert declared.plan().work["gate/quality/router"] == "evaluate"
    declared.edit(ROUTER, {"output": None})
    assert "sealed with another `output`" in declared.plan().text


@pytest.mark.parametrize(
    ("schema", "words"),
    [("{", "answer.json"), ('{"type": "array", "uniqueItems": true}', "no answer can be held")],
)
def test_a_schema_that_cannot_be_used_is_refused_before_training(declared, schema, words):
    declared.write("answer.json", schema)
    declared.edit(ROUTER, {"output": {"schemaFile": "answer.json"}})
    set_checks(declared, {"name": "json", "metric": "jsonValid", "min": 1})
    assert words in declared.run("apply", "--auto-approve").text
    assert not (declared / "soupctl.lock").exists()


def test_choices_stay_text_in_each_servers_request():
    serving = {"output": {"choices": ["a.b", "c|d"]}}
    assert constraint("sglang", serving) == {"regex": r"(a\.b|c\|d)"}
    assert constraint("vllm", serving) == {"structured_outputs": {"choice": ["a.b", "c|d"]}}


def tool(name):
    parameters = {"type": "object", "properties": {}}
    function = {
        "name": name,
        "description": f"Opens a planted {name} case.",
        "parameters": parameters,
    }
    return {"type": "function", "function": function}


def write_calls(workspace, odd_one=False):
    rows = []
    for number, (text, queue) in enumerate(routing_rows(120)):
        call = {"type": "function", "function": {"name": queue, "arguments": {}}}
        turns = [{"role": "user", "content": text}, {"role": "assistant", "tool_calls": [call]}]
        names = [*QUEUES, *["other"] * (odd_one and number == 50)][:: 1 if number % 2 else -1]
        rows.append(json.dumps({"messages": turns, "tools": list(map(tool, names))}))
    workspace.write("data/calls.jsonl", "\n".join(rows))
    workspace.declare("dataset/tickets", {"source": "data/calls.jsonl", "holdout": 0.2})


@pytest.mark.parametrize(("shown", "has_names"), [("names", True), ("none", False)])
def test_an_adapter_learns_a_catalogue_that_its_prompts_leave_out(
    declared, monkeypatch, shown, has_names
):
    write_calls(declared)
    declared.edit(ROUTER, {"train.tools": shown})
    prompts, stock = [], scoring.Scorer.losses

    def losses(scorer, rows, progress):
        prompts.append(scorer._encoder.decode(scorer._encoder.prompt(rows[0][1]).ids.tolist()))
        return stock(scorer, rows, progress)

    monkeypatch.setattr(scoring.Scorer, "losses", losses)
    set_checks(declared, {"name": "fit", "metric": "loss", "max": 20})
    declared.apply()
    of_the_base, of_the_adapter = prompts
    trained = declared.ok("show", ROUTER, "--tokens").out
    assert ["planted" in text for text in (of_the_base, of_the_adapter, trained)] == [
        True,
        False,
        False,
    ]
    assert all(name in of_the_adapter for name in QUEUES) == has_names
    serving = json.loads((declared / FIRST / "serving.json").read_text())
    learnt = declared.entries[ROUTER]["outputs"]["tools"]["catalogue"]
    assert (serving["toolsInPrompts"], serving["tools"]["digest"]) == (shown, learnt)


def test_rows_with_differing_catalogues_are_refused(declared):
    write_calls(declared, odd_one=True)
    declared.edit("dataset/tickets", {"holdout": 0.1})
    declared.edit(ROUTER, {"train.tools": "none"})
    assert "of dataset/tickets have different tools" in declared.apply(expect=1).err
