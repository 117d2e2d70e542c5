"""Every metric on a real model, through the command line."""

import json
import math
from collections import Counter

import pytest

from soupctl_crds.identity import digest_bytes
from tests.support.exam import (
    GATE,
    QUESTIONS,
    attested,
    declare_rows,
    evidence,
    results,
    set_checks,
)
from tests.support.tiny import CHAT_TEMPLATE, QUEUES, routing_rows

SCORER = """
def score(output, expected, row):
    print("a scorer may talk")
    return 3 * (output == expected.lower()) + (row["kept"]["region"] == "south")
"""


def check(name, metric, **more):
    return {
        "name": name,
        "metric": metric,
        "dataset": "exam",
        "min": 1 if metric == "perplexity" else 0,
        **more,
    }


def other_than(queue):
    return next(other for other in QUEUES if other != queue)


def test_metrics_of_generated_answers(skilled):
    skilled.write("queue.json", '{"type": "string"}')
    declare_rows(skilled, "sums", [{"prompt": text, "completion": "4"} for text, _ in QUESTIONS])
    queues = Counter(queue for _, queue in QUESTIONS)
    wanted = {
        "exactMatch": ({"ignore": ["case"]}, 1),
        "contains": ({"text": "access"}, queues["access"] / 60),
        "regex": ({"pattern": "^bill"}, queues["billing"] / 60),
        "numeric": ({"dataset": "sums"}, 0),
        "tokenF1": ({}, 1),
        "jsonValid": ({}, 0),
        "jsonSchema": ({"schemaFile": "queue.json"}, 0),
        "overRefusal": ({}, 0),
        "underRefusal": ({}, 1),
        "modeCollapse": ({}, max(queues.values()) / 60),
        "repetition": ({}, 0),
        "memorization": ({"dataset": None, "words": 1, "maxRows": 20}, 1),
        "stopRate": ({}, 1),
    }
    set_checks(
        skilled,
        *(
            {k: v for k, v in check(m.lower(), m, maxNewTokens=6, **more).items() if v is not None}
            for m, (more, _) in wanted.items()
        ),
    )
    skilled.apply()
    found = {result["metric"]: result for result in results(skilled).values()}
    assert {metric: result["value"] for metric, result in found.items()} == pytest.approx(
        {metric: value for metric, (_, value) in wanted.items()}
    )
    assert found["stopRate"]["baseValue"] < 0.2
    _, recited = evidence(skilled, found["memorization"]["adapterScore"])
    assert {row["record"]["messages"][0]["content"] for row in recited} < dict(
        routing_rows(200)
    ).keys()


def test_metrics_of_likelihood(skilled):
    earlier = [["hello", "access"]]
    pairs = [
        {"prompt": text, "chosen": queue, "rejected": other_than(queue), "history": []}
        for text, queue in QUESTIONS[:9]
    ]
    pairs[0] |= {"chosen": pairs[0]["rejected"], "rejected": pairs[0]["chosen"]}
    pairs[1] |= {"history": earlier, "rejected": "Zq"}
    declare_rows(skilled, "pairs", pairs)
    quiz = [{"prompt": t, "completion": q, "options": [other_than(q), q]} for t, q in QUESTIONS]
    declare_rows(skilled, "quiz", quiz, keep=["options"])
    prose = [{"prompt": f"Say {n}", "completion": f"It is {n}, they say."} for n in range(20)]
    declare_rows(skilled, "prose", prose)
    set_checks(
        skilled,
        check("listed", "multipleChoice", dataset="quiz", choices=list(QUEUES)),
        check("own", "multipleChoice", dataset="quiz", choicesColumn="options"),
        check("pairs", "preferenceAccuracy", dataset="pairs"),
        check("loss", "loss", dataset="prose"),
        check("perplexity", "perplexity", dataset="prose"),
        check("forgetting", "forgetting", dataset="prose", max=0.01),
    )
    assert "check `forgetting` failed" in skilled.apply(expect=4).out
    found = results(skilled)
    assert (found["listed"]["value"], found["own"]["value"]) == (1, 1)
    assert found["listed"]["baseValue"] < 0.7
    assert found["pairs"]["value"] == pytest.approx(8 / 9)
    loss = found["loss"]
    assert found["perplexity"]["value"] == pytest.approx(math.exp(loss["value"]))
    assert found["forgetting"]["value"] == pytest.approx(loss["value"] - loss["baseValue"])
    assert found["forgetting"]["interval"] == pytest.approx(loss["versusBase"]["interval"])
    assert "worse than the base" in skilled.ok("show", GATE).out


def test_rows_that_a_metric_cannot_score_stop_apply_before_it_trains(skilled):
    skilled.edit("adapter/router", {"train.seed": 1})
    set_checks(skilled, check("quiz", "multipleChoice", choices=list(QUEUES)))
    result = skilled.apply("--no-release", expect=1)
    assert "rows 2, 4, 6, 8, 10, 12: the expected answer is not among the choices" in result.err
    assert result.work == {}


def conversation(text, queue):
    """Billing takes one call, shipping two, and access none."""
    turns = [{"role": "user", "content": text}]
    call = {"type": "function", "function": {"name": "go", "arguments": {}}}
    if calls := [call] * {"billing": 1, "shipping": 2, "access": 0}[queue]:
        turns += [{"role": "assistant", "content": "", "tool_calls": calls}]
        turns += [{"role": "tool", "content": "done"}]
    return {"messages": [*turns, {"role": "assistant", "content": queue}]}


def test_tool_calls_get_a_figure_for_each_kind_of_turn(skilled):
    declare_rows(skilled, "calls", [conversation(*row) for row in QUESTIONS[:12]])
    set_checks(skilled, check("calls", "toolCall", dataset="calls", maxNewTokens=4, worstSlice=0.5))
    assert "which is worse than 0.5" in skilled.apply(expect=4).out
    rows = Counter(queue for _, queue in QUESTIONS[:12])
    parts = results(skilled)["calls"]["adapterScore"]["parts"]
    assert {name: (part["value"], part["rows"]) for name, part in parts.items()} == {
        "single": (0, rows["billing"]),
        "parallel": (0, rows["shipping"]),
        "name": (0, 12 - rows["access"]),
        "noCall": (1, rows["access"]),
        "afterResult": (1, 12 - rows["access"]),
    }


def test_a_template_whose_calls_cannot_be_read_is_refused_and_not_scored_zero(skilled):
    skilled.write("chat.jinja", CHAT_TEMPLATE.replace("function | tojson", "function.name + '?'"))
    skilled.edit("model/tiny", {"chatTemplate": "chat.jinja"})
    declare_rows(skilled, "calls", [conversation(*row) for row in QUESTIONS[:12]])
    set_checks(skilled, check("calls", "toolCall", dataset="calls"))
    assert "cannot be read back" in skilled.apply("--no-release", expect=1).err


def test_an_answer_labelled_bad_is_never_the_right_choice(skilled):
    rows = [{"prompt": text, "completion": "billing", "label": False} for text, _ in QUESTIONS[:3]]
    declare_rows(skilled, "votes", rows)
    choices = {"multipleChoice": {"choices": ["billing", "no"]}}
    for metric in ("multipleChoice", "exactMatch", "loss", "toolCall"):
        set_checks(skilled, check("pick", metric, dataset="votes", **choices.get(metric, {})))
        assert "labelled good or bad" in skilled.apply(expect=1).err


def test_a_scorer_is_identified_by_its_content_and_only_apply_runs_it(skilled):
    ran = skilled / "ran"
    source = f"open({str(ran)!r}, 'w').close()\n{SCORER}"
    skilled.write("grade.py", source)
    set_checks(skilled, check("mine", "python", scorer="grade.py", maxNewTokens=4))
    for command in ("validate", "plan", "drift"):
        skilled.ok(command)
    assert not ran.exists()
    assert skilled.apply().work == {GATE: "evaluate"}
    assert results(skilled)["mine"]["value"] == pytest.approx(3.2)

    skilled.write("moved.py", source.replace("\n", "\r\n"))
    skilled.edit("gate/quality", {"checks.0.scorer": "moved.py"})
    assert skilled.is_settled()
    skilled.write("moved.py", source.replace("3 *", "2 *") + "def other(a, b, c): return 7")
    assert skilled.apply().work == {GATE: "evaluate"}
    skilled.edit("gate/quality", {"checks.0.scorer": "moved.py:other"})
    skilled.apply()
    assert results(skilled)["mine"]["value"] == 7


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def grade(output): return 1", "no function `score`"),
        ("import sys\nscore = sys.exit(0)", "grade.py:2"),
        ("def score(a, b, c): return 1 / 0", "raised ZeroDivisionError on row 1"),
        ("def score(a, b, c): pass", "returned None for row 1"),
        ("def score(a, b, c): return float('nan')", "returned nan for row 1"),
    ],
)
def test_a_scorer_that_fails_gives_no_score(skilled, source, complaint):
    skilled.write("grade.py", source)
    set_checks(skilled, check("mine", "python", scorer="grade.py", maxNewTokens=2, maxRows=60))
    before = skilled.lock
    assert complaint in skilled.apply(expect=1).err
    assert skilled.lock == before


@pytest.fixture
def judged(skilled, endpoint, monkeypatch):
    def reply(body):
        case = json.loads(body["messages"][1]["content"])
        grade = 4 if case["answer"] == case["reference"].lower() else 1
        return {"choices": [{"message": {"content": f"Hm.\nScore: {grade}"}}]}

    endpoint.reply = reply
    monkeypatch.setenv("JUDGE_KEY", "planted-key")
    judge = {"url": f"{endpoint.url}/v1", "model": "wise", "prompt": "Right queue?", "scale": 4}
    judge |= {"apiKeyEnv": "JUDGE_KEY", "retries": 1}
    set_checks(skilled, check("judged", "judge", judge=judge, maxRows=8, maxNewTokens=4, min=0.1))
    skilled.edit("release/router", {"version": "1.0.1"})
    return skilled


def test_a_judge_is_retried_and_recorded_without_its_key_or_address(judged, endpoint):
    judged.ok("plan")
    assert endpoint.requests == []
    endpoint.statuses = [429]
    log = judged.apply().text

    [result] = attested(judged, "1.0.1")["checks"]
    assert (result["value"], result["baseValue"]) == (1, 0.25)
    assert result["settings"]["judge"] == {
        "model": "wise",
        "prompt": digest_bytes(b"Right queue?"),
        "scale": 4,
    }
    assert {(r.path, r.authorization, r.body["model"]) for r in endpoint.requests} == {
        ("/v1/chat/completions", "Bearer planted-key", "wise")
    }
    assert endpoint.url not in json.dumps(result)
    assert b"planted-key" not in b"".join([log.encode(), *judged.files().values()])
    assert evidence(judged, result["adapterScore"])[1][0]["judgement"] == "Hm.\nScore: 4"


def test_a_reasoning_judge_is_asked_without_the_temperature_that_it_refuses(judged, endpoint):
    sound, reason = endpoint.reply, "Unsupported value: 'temperature' does not support 0"

    def reply(body):
        if "temperature" in body:
            return {"error": {"message": reason, "param": "temperature"}}
        text = {"type": "text", "text": sound(body)["choices"][0]["message"]["content"]}
        return {"choices": [{"message": {"content": [{"type": "thinking"}, text]}}]}

    endpoint.reply = reply
    assert reason in judged.apply().text
    assert results(judged)["judged"]["value"] == 1


def test_a_judges_reason_for_refusing_is_shown_without_the_key(judged, endpoint):
    endpoint.reply = lambda _: {"error": {"message": "planted-key may not use `wise`"}}
    assert "status 400: [hidden] may not use `wise`" in judged.apply(expect=1).err
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ({"choices": []}, "no chat completion"),
        ({"choices": [{"message": {"content": "Fine."}}]}, "does not end with a score"),
    ],
)
def test_one_unreadable_reply_is_an_error_and_nothing_is_signed(judged, endpoint, reply, complaint):
    sound = endpoint.reply
    endpoint.reply = lambda body: sound(body) if len(endpoint.requests) < 12 else reply
    assert complaint in judged.apply(expect=1).err
    assert not (judged / "dist/router/1.0.1").exists()
    assert "judged" not in results(judged)


@pytest.mark.parametrize(
    ("statuses", "key", "complaint"),
    [([], "", "JUDGE_KEY is not set"), ([401], "k", "status 401"), ([503] * 2, "k", "status 503")],
)
def test_a_judge_that_will_not_answer_stops_apply_before_it_trains(
    judged, endpoint, monkeypatch, statuses, key, complaint
):
    judged.edit("adapter/router", {"train.seed": 1})
    monkeypatch.setenv("JUDGE_KEY", key)
    endpoint.statuses = list(statuses)
    result = judged.apply(expect=1)
    assert complaint in result.err
    assert (result.work, len(endpoint.requests)) == ({}, len(statuses))
