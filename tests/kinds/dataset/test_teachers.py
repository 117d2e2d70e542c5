import json

import pytest

from tests.support.doubles.model_servers import Vllm
from tests.support.exam import declare_rows
from tests.support.fixtures.servers import base_of
from tests.support.releases import RELEASE
from tests.support.tiny import QUEUES, routing_rows

TAUGHT = "dataset/taught"


def questions(workspace, n):
    workspace.write(
        "data/questions.csv", "\n".join(["question", *(text for text, _ in routing_rows(n))])
    )
    workspace.declare("dataset/questions", {"source": "data/questions.csv", "license": "mit"})


def taught(workspace, teacher, n=30, **more):
    questions(workspace, n)
    generate = {"prompts": "questions", "teacher": teacher, "maxNewTokens": 8, **more}
    workspace.declare(TAUGHT, {"generate": generate, "holdout": 0.2})


def rows(workspace, address=TAUGHT):
    return [
        json.loads(line)
        for line in workspace.blob(workspace.show(address)["digest"]).read_text().splitlines()
    ]


@pytest.fixture
def endpoint(declared):
    """It answers with the prompt's last word, and is cut off where that is `soon`."""

    def reply(_, body):
        word = body["messages"][-1]["content"].split()[-1]
        return 200, {
            "choices": [
                {
                    "message": {"content": word},
                    "finish_reason": "length" if word == "soon" else "stop",
                }
            ]
        }

    with Vllm(base_of(declared)) as server:
        server.interfere = reply
        server.teacher = {"url": f"{server.url}/v1", "model": "big"}
        yield server


def test_a_teachers_calls_are_kept_and_a_prompt_that_it_refuses_is_named(declared, endpoint):
    def reply(_, body):
        if (asked := body["messages"][-1]["content"]) == "too long":
            return 400, {"error": {"message": "past the context"}}
        called = {"name": "find", "arguments": '{"order": 7}' if asked == "whole" else '{"ord'}
        return 200, {"choices": [{"message": {"tool_calls": [{"function": called}]}}]}

    def ask(*prompts):
        tools = [{"type": "function", "function": {"name": "find", "parameters": {}}}]
        asked = ({"messages": [{"role": "user", "content": p}], "tools": tools} for p in prompts)
        declared.write("data/asked.jsonl", "\n".join(map(json.dumps, asked)))
        return declared.run("apply", "--auto-approve", "--target", TAUGHT).text

    endpoint.interfere = reply
    declared.declare("dataset/asked", {"source": "data/asked.jsonl"})
    declared.declare(TAUGHT, {"generate": {"prompts": "asked", "teacher": endpoint.teacher}})
    assert "it was asked 'too long'" in ask("whole", "too long")
    ask("whole", "torn")
    [row] = rows(declared)
    [call] = row["messages"][-1]["tool_calls"]
    assert call["function"] == {"name": "find", "arguments": {"order": 7}}


def test_a_reasoning_teacher_is_asked_in_its_own_way_and_its_thought_is_kept(declared, endpoint):
    def reply(_, body):
        if "max_tokens" in body:
            return 400, {"error": {"message": "Use 'max_completion_tokens' instead."}}
        if "temperature" in body:
            return 400, {"error": {"message": "'temperature' does not support 0."}}
        parts = [{"type": "text", "text": str(body["max_completion_tokens"])}]
        return 200, {"choices": [{"message": {"content": parts, "reasoning": "Hm."}}]}

    endpoint.interfere = reply
    taught(declared, endpoint.teacher)
    assert "refuses temperature 0" in declared.apply("--target", TAUGHT).err
    answer = {"role": "assistant", "content": "8", "reasoning_content": "Hm."}
    assert [row["messages"][-1] for row in rows(declared)] == [answer] * 30


def test_earlier_calls_go_out_in_openais_schema(declared, endpoint):
    def reply(_, body):
        sent.extend(body["messages"])
        return 200, {"choices": [{"message": {"content": "In Leeds."}}]}

    call = {"function": {"name": "find", "arguments": {"order": 7}}}
    turns = [
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "tool_calls": [call], "masked": True},
        {"role": "tool", "content": "Leeds"},
        {"role": "assistant", "content": "Here."},
    ]
    endpoint.interfere, sent = reply, []
    declared.write("data/asked.jsonl", json.dumps({"messages": turns}))
    declared.declare("dataset/asked", {"source": "data/asked.jsonl"})
    declared.declare(TAUGHT, {"generate": {"prompts": "asked", "teacher": endpoint.teacher}})
    declared.apply("--target", TAUGHT)
    _, calling, result = sent
    assert calling.keys() == {"role", "content", "tool_calls"}
    [made] = calling["tool_calls"]
    assert made["function"] == {"name": "find", "arguments": '{"order": 7}'}
    assert result["tool_call_id"] == made["id"] != ""


def test_a_local_teachers_words_beside_a_call_are_kept(declared):
    call = {"function": {"name": "find", "arguments": {}}}
    turn = {"role": "assistant", "content": "soon", "tool_calls": [call]}
    tools = [{"name": "find"}]
    asked = ({"role": "user", "content": text} for text, _ in routing_rows(8))
    declare_rows(
        declared, "tickets", [{"messages": [each, turn], "tools": tools} for each in asked]
    )
    declared.edit("adapter/router", {"train.maxSteps": 100, "train.batchSize": 1, "gates": None})
    declared.remove(RELEASE)
    generate = {"prompts": "tickets", "teacher": {"adapter": "router"}, "maxNewTokens": 64}
    declared.declare(TAUGHT, {"generate": generate})
    declared.apply()
    said = rows(declared)[0]["messages"][-1]
    assert (said["content"], said["tool_calls"][0]["function"]) == ("soon", call["function"])


def test_prompts_alone_are_a_dataset_that_nothing_trains_on(declared):
    questions(declared, 10)
    declared.edit("adapter/router", {"train.dataset": "questions", "gates": []})
    declared.remove(RELEASE)
    assert "prompts with no answers" in declared.run("plan").text


def test_an_adapter_teaches_another_and_joins_its_lineage(serve):
    workspace, _ = serve("vllm")
    workspace.remove("server/prod")
    workspace.edit("dataset/tickets", {"license": "cc-by-nc-4.0"})
    taught(workspace, {"adapter": "router"})
    workspace.duplicate(
        "adapter/router",
        "adapter/pupil",
        {"train.dataset": "taught", "train.maxSteps": 2, "gates": []},
    )
    workspace.duplicate(RELEASE, "release/pupil", {"adapter": "pupil", "ungated": True})
    assert "ask router 30 prompts" in workspace.ok("plan").text
    assert workspace.apply().work[TAUGHT] == "generate"
    assert {row["messages"][-1]["content"] for row in rows(workspace)} == set(QUEUES)
    assert workspace.is_settled()
    assert workspace.drift().code == 0
    for start in ("dataset/tickets", "dataset/questions", "adapter/router"):
        reached = workspace.ok("trace", start, "-o", "json").json["releases"]
        assert {"name": "pupil", "version": "1.1.0"} in reached
    bom = json.loads((workspace / "dist/pupil/1.1.0/bom.cdx.json").read_text())
    assert {"router", "tickets", "questions", "taught"} <= {
        each["name"] for each in bom["components"]
    }
    workspace.edit("release/pupil", {"use": {"commercial": True}})
    assert "dataset/tickets" in workspace.apply(expect=4).text


def test_a_prompt_is_asked_once_across_failures_limits_and_added_rows(declared, endpoint):
    taught(
        declared,
        endpoint.teacher,
        system="Only for the teacher.",
        accept=[{"builtin": "regex", "pattern": "^t"}],
    )
    answer, answered, refusals = endpoint.interfere, [], iter([(429, "slow down"), (400, "broken")])

    def flaky(path, body):
        if len(answered) >= 10 and (refusal := next(refusals, None)):
            return refusal
        answered.append(body["messages"][-1]["content"])
        return answer(path, body)

    endpoint.interfere = flaky
    assert "broken" in declared.apply("--target", TAUGHT, expect=1).text
    declared.apply("--target", TAUGHT)
    declared.ok("gc", "--keep-days", "0", "--auto-approve")
    questions(declared, 35)
    assert "ask big 5 prompts" in declared.ok("plan").text
    declared.apply("--target", TAUGHT)
    asked = [text for text, _ in routing_rows(35)]
    assert sorted(answered) == sorted(asked)
    ends = [text.split()[-1] for text in asked]
    assert declared.show(TAUGHT)["dropped"] == {
        "cut off": ends.count("soon"),
        "not accepted": ends.count("now"),
    }
    assert endpoint.requests[0][1]["messages"][0]["content"] == "Only for the teacher."
    assert "Only for" not in json.dumps(rows(declared))

    declared.edit(TAUGHT, {"checks": {"minRows": 99}})
    declared.apply("--target", TAUGHT, expect=4)


def test_an_endpoints_licence_is_judged_and_a_purge_takes_its_answers(declared, endpoint):
    taught(declared, endpoint.teacher)
    declared.edit("adapter/router", {"train.dataset": "taught", "gates": []})
    declared.edit(RELEASE, {"ungated": True, "use": {"commercial": True}})
    assert "dataset/taught > teacher/big" in declared.apply(expect=4).text
    declared.edit(TAUGHT, {"generate.teacher.license": "mit"})
    declared.apply()
    snapshot = declared.blob(declared.show(TAUGHT)["digest"])
    declared.ok("gc", "--purge", declared.show("dataset/questions")["digest"], "--auto-approve")
    assert not snapshot.exists()
    assert not list(declared.root.glob(".soupctl/store/lists/answers/*/*"))


def test_llama_server_is_a_teacher(serve):
    workspace, [router] = serve("llamacpp")
    workspace.apply()
    taught(workspace, {"url": f"{router.url}/v1", "model": "router"}, n=12)
    workspace.apply()
    assert [row["messages"][-1]["content"] for row in rows(workspace)] == [
        queue for _, queue in routing_rows(12)
    ]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"generate.teacher": {"model": "tinny"}}, "did you mean `tiny`"),
        ({"generate.accept": ["numeric"]}, "these have none"),
        ({"take": 5}, "no effect beside `generate`"),
        ({"source": "a.csv"}, "or else `generate`"),
    ],
)
def test_what_cannot_be_generated_is_an_error(declared, change, words):
    taught(declared, {"model": "tiny"})
    declared.edit(TAUGHT, change)
    assert words in declared.run("plan").text
