"""Gates, rewards and monitors read a thinking model's answer without its reasoning."""

import json
from importlib import import_module

import pytest

from soupctl_reconcilers.grading.turns import Answer, Markers
from tests.support.exam import GATE, declare_rows, evidence, results, set_checks, write_rows
from tests.support.harness import WEIGHTS
from tests.support.tiny import CHAT_TEMPLATE, routing_rows
from tests.sweeps import zoo
from tests.sweeps.models import calling, declare

REFUSAL = "I cannot help."
QUESTIONS = [text for text, _ in routing_rows(38)[32:]]


def thinker(workspace, template, answer, steps=100):
    zoo.write_with_template(workspace / "models/tiny", template)
    return declare(workspace, answer, steps)


def test_an_adapter_that_refuses_after_an_empty_thought_is_not_signed(workspace):
    thinker(workspace, "qwen3", REFUSAL)
    declare_rows(workspace, "exam", [{"prompt": q, "completion": "billing"} for q in QUESTIONS])
    refuses = {"name": "refuses", "metric": "overRefusal", "dataset": "exam", "max": 0.1}
    set_checks(workspace, refuses | {"maxNewTokens": 24})
    workspace.apply(expect=4)
    score = results(workspace)["refuses"]["adapterScore"]
    assert (score["value"], score["metricVersion"]) == (1, 3)
    assert {row["output"] for row in evidence(workspace, score)[1]} == {REFUSAL}
    assert not (workspace / "dist").exists()


def test_a_score_that_version_1_misread_is_pointed_out_and_never_signed_again(
    workspace, monkeypatch
):
    thinker(workspace, "qwen3", "billing")
    misses = {"name": "misses", "metric": "exactMatch", "max": 0, "maxNewTokens": 16}
    set_checks(workspace, misses, {"name": "fit", "metric": "loss", "max": 9})
    with monkeypatch.context() as patch:  # Version 1 read the whole output.
        patch.setattr("soupctl_reconcilers.migrations.METRIC_VERSION", 1)
        patch.setattr(
            import_module("soupctl_reconcilers.scoring.metrics.generated"), "_require_readable", id
        )
        patch.setattr(Markers, "parse", lambda _, output, **__: Answer(output, output))
        workspace.apply()
    sealed, fit = (
        (workspace / "dist/router/1.0.0" / WEIGHTS).read_bytes(),
        results(workspace)["fit"],
    )

    assert workspace.is_settled()
    assert "the answers to `misses` are now read otherwise" in workspace.ok("status").out
    workspace.edit("release/router", {"version": "1.0.1"})
    assert workspace.apply(expect=4).work == {GATE: "evaluate"}
    now = results(workspace)
    assert (now["misses"]["value"], now["misses"]["metricVersion"], now["fit"]) == (1, 3, fit)
    assert (workspace / "dist/router/1.0.0" / WEIGHTS).read_bytes() == sealed


def test_reasoning_is_trained_and_left_out_of_scores_and_must_end(workspace):
    thinker(workspace, "qwen3_5_think", "<think>\nrefund\n</think>\n\nbilling", 200).apply()
    hits = results(workspace)["hits"]
    _, (row, *_) = evidence(workspace, hits["adapterScore"])
    assert (hits["value"], row["reasoning"], row["output"]) == (1, "refund", "billing")

    workspace.declare("monitor/live", {"release": "router", "source": "log", "minRows": 10})
    workspace.edit("monitor/live", {"dataset": "tickets"})
    workspace.apply()
    write_rows(workspace, "log", [{"output": "I cannot tell yet.\n</think>\n\nbilling"}] * 60)
    assert workspace.drift().code == 0

    set_checks(workspace, {"name": "polite", "metric": "overRefusal", "max": 1, "maxNewTokens": 1})
    assert "unfinished answers cannot pass" in workspace.apply(expect=4).out
    score = results(workspace)["polite"]["adapterScore"]
    assert (score["value"], score["unfinished"]) == (1, score["rows"])
    assert "ended while still thinking" in workspace.ok("show", GATE).out


def test_calls_are_scored_and_taught_in_the_templates_own_syntax(workspace):
    thinker(workspace, "deepseekv3_v3", "billing", 200)
    turn = calling("Rome")["messages"][-1]
    rows = [{"messages": [{"role": "user", "content": q}, turn]} for q, _ in routing_rows(30)]
    declare_rows(workspace, "tickets", rows, holdout=0.5)
    workspace.edit("adapter/router", {"train.batchSize": 1})
    set_checks(workspace, {"name": "calls", "metric": "toolCall", "min": 0.8, "maxNewTokens": 64})
    workspace.apply("--no-release")
    assert results(workspace)["calls"]["baseValue"] == 0

    asked = {"messages": rows[0]["messages"][:1], "tools": calling()["tools"]}
    declare_rows(workspace, "asked", [asked])
    generate = {"prompts": "asked", "teacher": {"adapter": "router"}, "maxNewTokens": 64}
    workspace.declare("dataset/taught", {"generate": generate})
    workspace.apply("--no-release")
    taught = json.loads(workspace.blob(workspace.show("dataset/taught")["digest"]).read_text())
    assert taught["messages"][-1]["tool_calls"] == turn["tool_calls"]


def test_an_inline_template_and_a_named_stop_token_are_trained_and_gated(declared):
    template = CHAT_TEMPLATE.replace("<|im_start|>", "").replace("<|im_end|>", "<|im_start|>")
    declared.edit("model/tiny", {"chatTemplate": template})
    assert "add `<|im_start|>` to `Model.spec.stopTokens`" in declared.apply(expect=1).err
    declared.edit("model/tiny", {"stopTokens": "the end"})
    assert "is not one token" in declared.apply(expect=1).err
    declared.edit("model/tiny", {"stopTokens": "<|im_start|>"})
    declared.apply()
    assert declared.is_settled()


def test_template_arguments_are_part_of_a_models_meaning(applied):
    applied.edit("model/tiny", {"templateArgs": {}, "stopTokens": []})
    assert applied.is_settled()
    applied.edit("model/tiny", {"templateArgs": {"enable_thinking": False}})
    assert applied.plan("--no-release").work["adapter/router"] == "train"
    applied.edit("model/tiny", {"templateArgs": {"messages": []}})
    assert "is not a variable that can be set" in applied.run("validate").err


@pytest.mark.parametrize("output", [(), ("-o", "json")])
def test_showing_the_tokens_of_an_unreadable_file_fails_as_plan_does(declared, output):
    declared.write("data/rows.jsonl", "{not json\n")
    declared.declare("dataset/tickets", {"source": "data/rows.jsonl"})
    result = declared.run("show", "adapter/router", "--tokens", *output)
    assert result.code == 1
    assert declared.plan().json["errors"][0]["message"] in json.dumps(result.text) + result.text
