"""A rival answers the same rows, once, and the comparison is signed."""

import json
import threading
from itertools import count
from pathlib import Path

import psutil
import pytest
from scipy import stats

from tests.support.exam import (
    ACCURACY,
    EXAM,
    GATE,
    WITHOUT_TORCH,
    attested,
    declare_rows,
    results,
    set_checks,
)
from tests.support.following import eventually
from tests.support.tasks import planned
from tests.support.tiny import QUEUES, routing_rows

RULES = "Use the rules."


def queue_of(text):
    return next(queue for queue, words in QUEUES.items() if any(word in text for word in words))


def completion(text, **choice):
    usage = {"prompt_tokens": 200, "completion_tokens": 10, "total_tokens": 210}
    return {"choices": [{"message": {"content": text}, **choice}], "usage": usage}


def hosted(body):
    """It knows only billing, unless its prompt has the rules. As a reflector it writes them."""
    first, last = body["messages"][0]["content"], body["messages"][-1]["content"]
    if "write a new instruction" in last:
        return completion(f"```\n{RULES}\n```")
    return completion(queue_of(last) if first == RULES else "billing")


@pytest.fixture
def versus(skilled, endpoint, monkeypatch):
    """Gives the router's check a rival, which is the endpoint unless it is told otherwise."""
    endpoint.reply = hosted
    monkeypatch.setenv("LLM_KEY", "planted-key")
    skilled.edit("release/router", {"version": "1.0.1"})

    def declare(thresholds=None, **rival):
        api = {"url": f"{endpoint.url}/v1", "model": "big-2", "apiKeyEnv": "LLM_KEY"}
        rival = rival if {"model", "adapter"} & rival.keys() else api | rival
        set_checks(skilled, ACCURACY | {"min": 0.5, "rival": rival} | (thresholds or {}))
        return skilled

    return declare


def asked(endpoint):
    return [request.body["messages"][-1]["content"] for request in endpoint.requests]


def test_the_comparison_is_planned_attested_and_shown_without_address_key_or_prompt(
    versus, endpoint
):
    prices = {"input": 2.5, "output": 10}
    workspace = versus({"minGainOverRival": 0.1}, system="Planted prompt", prices=prices)
    change = planned(workspace, address=GATE)
    assert f"60 requests to big-2 at {endpoint.url}/v1" in change["summary"]
    assert (change["estimate"]["requests"], endpoint.requests) == (60, [])

    log = workspace.apply().text
    assert sorted(asked(endpoint)) == sorted(row["prompt"] for row in EXAM)
    assert endpoint.requests[0].body["messages"][0]["content"] == "Planted prompt"
    [check] = attested(workspace, "1.0.1")["checks"]
    right = sum(row["completion"] == "billing" for row in EXAM)
    assert check["rivalScore"]["value"] == pytest.approx(right / 60)
    assert check["versusRival"]["pValue"] == pytest.approx(stats.binomtest(0, 54 - right).pvalue)
    assert check["rival"]["cost"] == pytest.approx(1000 * (200 * 2.5 + 10 * 10) / 1e6)

    published = json.dumps(check) + "".join(
        path.read_text(errors="ignore")
        for path in (workspace / "dist").rglob("*.*")
        if path.is_file()
    )
    assert not any(text in published for text in ("Planted", "planted", endpoint.url, "LLM_KEY"))
    assert ("key" in check["rival"], "answers" in check["rivalScore"]) == (False, False)
    assert "planted-key" not in log
    workspace.ok("report", "--out", workspace / "report.html")
    views = (
        workspace.ok("show", GATE).out,
        (workspace / "report.html").read_text(),
        (workspace / "dist/router/1.0.1/README.md").read_text(),
    )
    assert all("is better" in view and "1,000 cost 0.6" in view for view in views)


def test_thresholds_and_prices_are_judged_again_from_the_lock(versus, endpoint):
    workspace = versus(system=RULES)
    workspace.apply()
    workspace.commit()
    endpoint.stop()
    versus({"minGainOverRival": 0}, system=RULES, prices={"input": 1, "output": 0})
    done = workspace.run_without(WITHOUT_TORCH, "apply", "--auto-approve")
    assert done.code == 4
    assert "0.9 against the rival's 0.9 is no gain" in done.text
    assert results(workspace)["accuracy"]["rival"]["cost"] == 0.2
    assert "against rival big-2's 0.9 is a tie" in workspace.run("plan", "-o", "markdown").out


def test_an_adapter_that_is_worse_than_its_rival_is_not_signed(versus, endpoint):
    expected = {row["prompt"]: row["completion"] for row in EXAM}
    endpoint.reply = lambda body: completion(expected[body["messages"][-1]["content"]])
    workspace = versus({"maxDropFromRival": 0.05})
    assert "0.9 against the rival's 1 is a drop" in workspace.apply(expect=4).text
    assert not (workspace / "dist/router/1.0.1").exists()


def test_no_row_is_paid_for_twice_across_a_kill_new_rows_or_a_second_check(versus, endpoint):
    workspace, half, killed = versus(), threading.Event(), threading.Event()

    turns, answered = count(1), []

    def stall(body):
        if next(turns) <= 30:
            answered.append(body["messages"][-1]["content"])
        elif not killed.is_set():
            half.set()
            killed.wait(120)
        return hosted(body)

    endpoint.reply = stall
    run = workspace.spawn("apply", "--auto-approve", env={"SOUPCTL_LEASE_SECONDS": "2"})
    assert half.wait(120)
    eventually(lambda: "; 30 requests" in planned(workspace, address=GATE)["summary"])
    for process in (*psutil.Process(run.pid).children(recursive=True), run):
        process.kill()
    run.communicate()
    killed.set()

    more = [{"prompt": p, "completion": q, "region": "east"} for p, q in routing_rows(265)[260:]]
    declare_rows(workspace, "exam", [*EXAM, *more], keep=["region"])
    [check] = workspace.spec("gate/quality")["checks"]
    set_checks(
        workspace, check, check | {"name": "classes", "metric": "classification", "min": 0.1}
    )
    assert planned(workspace, address=GATE)["estimate"]["requests"] == 35
    endpoint.requests.clear()
    workspace.apply()
    assert len(endpoint.requests) == 35
    assert not {*answered} & {*asked(endpoint)}


def test_a_rival_that_is_away_stops_the_run_before_anything_trains(versus, endpoint):
    workspace = versus({"maxDropFromRival": 1})
    workspace.edit("adapter/router", {"train.maxSteps": 49})
    endpoint.statuses = [401]
    lock, done = workspace.lock, workspace.apply(expect=1)
    assert "the rival answered with status 401" in done.err
    assert workspace.lock == lock


def test_a_rival_that_is_cut_off_while_thinking_is_no_measure(versus, endpoint):
    endpoint.reply = lambda _: completion("", finish_reason="length")
    workspace = versus({"minGainOverRival": 0, "maxNewTokens": 4})
    assert "refused or was cut off on 60 of 60 rows" in workspace.apply(expect=1).text
    endpoint.reply = hosted
    versus({"minGainOverRival": 0}).apply()
    assert "max_tokens" not in endpoint.requests[-1].body


def test_examples_are_training_rows_and_show_every_label(versus, endpoint):
    workspace = versus(examples=3)
    assert "which is shown training rows" in planned(workspace, address=GATE)["summary"]
    workspace.apply()
    [shown] = {json.dumps(request.body["messages"][:-1]) for request in endpoint.requests}
    turns = [turn["content"] for turn in json.loads(shown)]
    trained = {r["messages"][0]["content"] for _, r in workspace.rows("dataset/tickets", "train")}
    assert {*turns[::2]} <= trained
    assert sorted(turns[1::2]) == sorted(QUEUES)


def test_a_prompted_base_and_another_adapter_are_rivals_too(versus):
    workspace = versus({"minGainOverRival": 0.5}, model="tiny", system="Route it.", examples=2)
    workspace.apply()
    assert results(workspace)["accuracy"]["rivalScore"]["value"] < 0.1

    workspace.duplicate("adapter/router", "adapter/champion", {"gates": None})
    versus({"maxDropFromRival": 0}, adapter="champion").apply()
    assert results(workspace)["accuracy"]["versusRival"]["value"] == 0
    workspace.edit("adapter/champion", {"train.maxSteps": 3})
    workspace.apply()
    assert results(workspace)["accuracy"]["versusRival"]["value"] > 0.3
    assert workspace.is_settled()


def test_a_plan_names_a_base_that_is_also_the_rival_once_and_no_default_of_a_new_check(versus):
    workspace = versus({}, model="tiny", system="Route it.")
    workspace.apply()
    workspace.edit("model/tiny", {"stopTokens": ["billing"]})
    workspace.edit("release/router", {"version": "2.0.0"})
    checks = [*workspace.spec("gate/quality")["checks"], {"name": "z", "metric": "loss", "max": 9}]

    def reasons():
        changes = workspace.plan().json["resource_changes"]
        [gate] = (change for change in changes if change["address"].startswith("gate/"))
        return [reason["path"] for reason in gate["reasons"]]

    assert reasons().count("model/tiny") == 1
    workspace.edit("gate/quality", {"checks": checks})
    added = {path.rpartition(".")[2] for path in reasons() if path.startswith("spec.checks")}
    assert added == {"name", "metric", "max"}


def test_a_rival_gets_no_credit_for_rows_that_it_was_trained_on(versus):
    workspace = versus({"maxDropFromRival": 0}, adapter="cheat")
    workspace.duplicate("adapter/router", "adapter/cheat", {"gates": None, "train.dataset": "exam"})
    workspace.edit("adapter/cheat", {"train.maxSteps": 2})
    assert "the rival was trained on 60 of these 60 rows" in workspace.apply(expect=1).err


def test_a_search_sees_only_training_rows_keeps_to_its_budget_and_is_stored(versus, endpoint):
    workspace = versus({"minGainOverRival": 0}, system="Guess.", optimize={"budget": 60})
    assert "up to 120 requests" in planned(workspace, address=GATE)["summary"]
    assert "against the rival's 0.9 is no gain" in workspace.apply(expect=4).text
    exam = [row["prompt"] for row in EXAM]
    search, scoring = endpoint.requests[:-60], asked(endpoint)[-60:]
    assert sorted(scoring) == sorted(exam)
    assert 10 < len(search) <= 60
    assert not any(prompt in json.dumps(request.body) for request in search for prompt in exam)
    assert workspace.show(GATE)["optimizedPrompts"] == {"accuracy": RULES}
    assert RULES in workspace.run("show", GATE).out
    assert RULES.encode() not in workspace.lock

    endpoint.requests.clear()
    declare_rows(workspace, "exam", EXAM[:50], keep=["region"])
    assert "; 0 requests" in planned(workspace, address=GATE)["summary"]
    workspace.apply(expect=4)
    assert endpoint.requests == []


def test_a_reflector_that_is_away_fails_the_search(versus, endpoint):
    endpoint.reply = lambda body: {"error": "no"} if body["model"] == "wise" else hosted(body)
    reflector = {"url": f"{endpoint.url}/v1", "model": "wise"}
    workspace = versus(optimize={"budget": 60, "reflector": reflector})
    assert "the reflector answered with status 400" in workspace.apply(expect=1).err


def test_gc_keeps_a_rivals_answers_and_a_purge_erases_them(versus, endpoint):
    endpoint.reply = lambda _: completion("Dear planted customer")
    workspace = versus()
    workspace.apply()

    def holders():
        blobs = (workspace / ".soupctl/store/blobs").rglob("*")
        return sum(path.is_file() and b"planted customer" in path.read_bytes() for path in blobs)

    before = holders()
    workspace.ok("gc", "--keep-days", "0", "--auto-approve")
    assert holders() == before == 61
    workspace.ok("gc", "--purge", workspace.show("dataset/exam")["digest"], "--auto-approve")
    assert holders() == 0


def test_an_endpoints_tool_calls_are_scored(versus, endpoint):
    function = {"name": "route", "arguments": {"queue": "billing"}}
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": function}]}
    tools = [{"type": "function", "function": {"name": "route", "parameters": {}}}]
    rows = [
        {"messages": [{"role": "user", "content": row["prompt"]}, call], "tools": tools}
        for row in EXAM[:4]
    ]
    said = {
        "id": "1",
        "type": "function",
        "function": function | {"arguments": '{"queue": "billing"}'},
    }
    endpoint.reply = lambda _: {"choices": [{"message": {"content": None, "tool_calls": [said]}}]}
    workspace = versus(
        {"metric": "toolCall", "dataset": "calls", "maxNewTokens": 4},
        prices={"input": 1, "output": 1},
    )
    declare_rows(workspace, "calls", rows)
    workspace.apply(expect=4)
    assert results(workspace)["accuracy"]["rivalScore"]["value"] == 1
    [failure, *_] = workspace.run("show", GATE, "--failures", "-o", "json").json["failures"]
    assert json.loads(failure["expected"]) == function
    assert "its cost is not known" in workspace.run("show", GATE).out


@pytest.mark.parametrize(
    ("check", "complaint"),
    [
        ({"maxDropFromRival": 0.1}, "there is no rival to compare with"),
        ({"rival": {"url": "http://127.0.0.1/v1"}}, "a rival is a `model`, an `adapter`"),
        ({"rival": {"model": "tinny"}}, "did you mean `tiny`"),
        ({"rival": {"adapter": "router"}}, "its own rival"),
        ({"rival": {"model": "tiny", "prices": {"input": 1, "output": 1}}}, "with a `url`"),
        ({"rival": {"model": "tiny"}, "metric": "loss"}, "`rival` has no effect on `loss`"),
    ],
)
def test_a_rival_that_makes_no_sense_is_refused(skilled, check, complaint):
    set_checks(skilled, ACCURACY | {"min": 0.5} | check)
    assert complaint in skilled.run("validate").text


@pytest.mark.parametrize(
    "failure",
    [
        completion(None) | {"choices": [{"message": {"content": None, "refusal": "No."}}]},
        completion("bil", finish_reason="error"),
    ],
    ids=["refusal", "error"],
)
def test_a_rival_that_fails_under_status_200_is_no_pass_and_is_asked_again(
    versus, endpoint, failure
):
    endpoint.reply = lambda _: failure
    workspace = versus({"minGainOverRival": 0.1})
    workspace.apply(expect=1)
    endpoint.reply = hosted
    workspace.apply()
    assert results(workspace)["accuracy"]["rivalScore"]["value"] > 0.2


def test_a_few_refusals_hide_no_drop(versus, endpoint):
    expected = {row["prompt"]: row["completion"] for row in EXAM[:-3]}
    endpoint.reply = lambda body: completion(expected.get(body["messages"][-1]["content"], ""))
    assert "on the 57 rows that are fair" in versus({"maxDropFromRival": 0.06}).apply(expect=4).text


def test_a_search_does_not_replace_each_rows_own_context(versus):
    workspace = versus(optimize={"budget": 40})
    declare_rows(
        workspace, "exam", [row | {"system": row["region"]} for row in EXAM], ignore="region"
    )
    assert "system prompts of their own" in workspace.apply(expect=1).err


def test_the_base_as_its_own_rival_scores_the_same_under_every_limit(skilled):
    same = {"dataset": "exam", "maxRows": 4, "rival": {"model": "tiny"}, "max": 1, "min": 0}
    checks = [{"name": f"at-{n}", "metric": "repetition", "maxNewTokens": n} for n in (6, 40)]
    set_checks(skilled, *(same | check for check in checks), ACCURACY | {"min": 0.5})
    skilled.apply()
    found = results(skilled)
    assert found["at-40"]["rivalScore"]["value"] == found["at-40"]["baseValue"] > 0


def test_a_prompt_that_is_too_long_for_a_local_rival_is_found_before_training(versus):
    workspace = versus(model="tiny", system="x " * 2000)
    workspace.edit("adapter/router", {"train.maxSteps": 49})
    done = workspace.apply(expect=1)
    assert ("shorten `system`" in done.err, done.work) == (True, {})


def test_an_imported_rival_gets_no_credit_for_the_rows_that_it_declares(versus):
    workspace = versus({"maxDropFromRival": 0}, adapter="theirs")
    source = {"source": workspace.show("adapter/router")["path"], "datasets": [{"name": "exam"}]}
    workspace.declare("adapter/theirs", {"model": "tiny", "import": source})
    assert "the rival was trained on 60 of these 60 rows" in workspace.apply(expect=1).err


def test_the_answers_of_a_failed_run_are_signed_and_can_be_purged(versus, endpoint, monkeypatch):
    workspace = versus()
    private = workspace.ok("keygen", "keys/builder.pub", "-o", "json").json["private_key"]
    monkeypatch.setenv("SOUPCTL_BUILDER_KEY", Path(private).read_text())
    workspace.declare("workspace/main", {"builders": [{"publicKey": "keys/builder.pub"}]})
    workspace.ok("store", "endorse")
    endpoint.statuses = [200] * 40 + [401] * 20
    workspace.apply(expect=1)
    assert planned(workspace, address=GATE)["estimate"]["requests"] == 20
    workspace.ok("gc", "--purge", workspace.show("dataset/exam")["digest"], "--auto-approve")
    declare_rows(workspace, "exam", EXAM[:50], keep=["region"])
    assert planned(workspace, address=GATE)["estimate"]["requests"] == 50
