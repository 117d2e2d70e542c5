"""A Monitor in `drift`, and `--notify`."""

import json
import random
import time

import pytest

from soupctl_reconcilers.records.logs import outputs_in
from tests.benchmarks import gate_simulation as simulation
from tests.support.exam import WITHOUT_TORCH, declare_rows, set_checks, write_rows
from tests.support.tiny import routing_rows

MONITOR = "monitor/live"
USUAL = [queue for _, queue in routing_rows(1_000)[700:]]
SECRET = "planted0secret"


def serve(workspace, outputs, **more):
    write_rows(workspace, "logs/today.jsonl", ({"output": each, **more} for each in outputs))


def alarms(result):
    return {found["detail"].split()[0] for found in result.json["resource_drift"]}


@pytest.fixture
def watched(skilled):
    skilled.declare(MONITOR, {"release": "router", "source": "logs/*.jsonl", "window": 300})
    assert skilled.apply().work == {MONITOR: "record"}
    return skilled


def test_outputs_like_the_gates_raise_no_alarm_whatever_came_before_the_window(watched):
    serve(watched, ["billing"] * 500 + USUAL)
    before = watched.files()
    result = watched.run_without(WITHOUT_TORCH, "drift")
    assert result.code == 0, result.text
    assert "no shift in the latest 300 outputs, against 60 from the gate of 1.0.0" in result.out
    assert watched.files() == before


def test_an_alarm_exits_3_shows_no_output_and_never_stops_apply(watched):
    serve(watched, USUAL[:200] + ["I cannot help with account 4711"] * 100)
    result = watched.drift()
    assert (result.code, alarms(result)) == (3, {"tokens", "length", "refusals"})
    assert "33.3% against 0.0%" in result.out
    assert "4711" not in result.text
    signals = watched.show(MONITOR)["signals"]
    assert [each["name"] for each in signals if not each["alarm"]] == ["validity"]
    assert "alarm" in watched.ok("show", MONITOR).out

    assert watched.is_settled()
    watched.edit("release/router", {"version": "1.0.1"})
    assert watched.apply("--no-release").work == {}
    assert watched.apply("--repair").work == {"release/router": "publish"}


def test_answers_logged_without_their_text_are_not_checked_and_the_cause_is_named(watched):
    choice = {"event_name": "gen_ai.choice", "attributes": {}, "body": {"message": {}}}
    write_rows(watched, "logs/otel.jsonl", [choice] * 60)
    result = watched.drift()
    assert (result.code, "content capture is off" in result.text) == (1, True)
    serve(watched, USUAL)
    assert "60 outputs had no text in the log" in watched.ok("drift").out


def test_what_litellm_redacted_is_no_answer_and_the_cause_is_named(watched):
    choice = {"message": {"role": "assistant", "content": "redacted-by-litellm"}}
    row = {"call_type": "acompletion", "response": {"choices": [choice]}}
    write_rows(watched, "logs/litellm.jsonl", [row] * 60)
    result = watched.drift()
    assert (result.code, "turn_off_message_logging" in result.text) == (1, True)


def test_calls_and_refusals_of_the_responses_api_are_read_as_such():
    def read(item):
        [output] = outputs_in({"object": "response", "output": [item]}, None)
        return output.text, output.refused

    call = {"type": "function_call", "call_id": "c", "name": "track", "arguments": '{"id": 4}'}
    assert read(call) == ('{"name": "track", "arguments": {"id": 4}}', False)
    refusal = {"type": "refusal", "refusal": "Not that."}
    assert read({"type": "message", "role": "assistant", "content": [refusal]}) == (
        "Not that.",
        True,
    )


@pytest.mark.parametrize("valid", [None, {"pattern": "}$"}, {"schemaFile": "reply.json"}])
def test_broken_formats_raise_an_alarm_against_a_dataset_in_a_fresh_clone(watched, valid):
    replies = [json.dumps({"queue": queue}) for queue in USUAL]
    declare_rows(watched, "usual", [{"prompt": "?", "completion": each} for each in replies])
    watched.write("reply.json", '{"required": ["queue"]}')
    watched.edit(MONITOR, {"dataset": "usual", "valid": valid})
    watched.apply()
    watched.commit()
    clone = watched.clone()
    serve(clone, replies)
    assert clone.drift("--target", MONITOR).code == 0
    serve(clone, [each[:-1] + "]" for each in replies[:30]] + replies[30:])
    assert alarms(clone.drift("--target", MONITOR)) == {"validity"}


@pytest.mark.parametrize(
    ("outputs", "changes", "reason"),
    [
        (None, {}, "matches no file"),
        (USUAL[:49], {}, "too few outputs in production: 49"),
        (USUAL, {"minRows": 100}, "too few outputs in the gate of 1.0.0: 60"),
        (USUAL, {"maxAgeHours": 1}, "that pass `maxAgeHours`: 0"),
        (USUAL, {"field": "reply"}, "logs/today.jsonl:1: this row has no `reply`"),
    ],
)
def test_too_little_to_go_by_is_not_checked(watched, outputs, changes, reason):
    if outputs:
        serve(watched, outputs, timestamp=time.time() - 7_200)
    watched.edit(MONITOR, changes)
    result = watched.drift()
    assert (result.code, result.addresses("unchecked")) == (1, {MONITOR})
    assert reason in result.out
    assert watched.drift("--skip", "monitor").code == 0


def test_a_monitor_that_was_never_applied_is_no_silent_pass(skilled):
    skilled.declare(MONITOR, {"release": "router", "source": "logs/*.jsonl"})
    serve(skilled, USUAL)
    result = skilled.drift()
    assert (result.code, result.addresses("errors")) == (1, {MONITOR})


def test_a_gate_that_generates_nothing_is_no_reference(watched):
    set_checks(watched, {"name": "fit", "metric": "loss", "max": 9})
    assert "records answers to compare with" in watched.run("validate").err


@pytest.fixture(scope="module")
def banking():
    if not simulation.BANKING.is_file():
        pytest.skip("set SOUPCTL_PUBLIC_DATA to a folder that holds banking77/")
    return simulation.banking()


def test_unshifted_banking_messages_seldom_raise_an_alarm(banking):
    rate = simulation.alarms(banking, "text", sizes=(100, 100), surge=0, rate=0.01, trials=40)
    assert rate <= 0.05


def test_a_shift_in_the_mix_of_banking_intents_raises_an_alarm(watched, banking):
    mixed = random.Random(0).sample(banking, len(banking))
    declare_rows(watched, "usual", [{"prompt": "?", "completion": r["text"]} for r in mixed[:500]])
    watched.edit(MONITOR, {"dataset": "usual"})
    watched.apply()
    serve(watched, [row["text"] for row in mixed[500:800]])
    assert watched.drift().code == 0
    top_ups = [row for row in mixed[800:] if "top_up" in row["category"]]
    serve(watched, [row["text"] for row in mixed[500:700] + top_ups[:100]])
    assert "tokens" in alarms(watched.drift())


@pytest.mark.parametrize(
    ("path", "keys"),
    [
        (f"/services/T01/B02/{SECRET}", {"text"}),
        (f"/api/webhooks/123/{SECRET}", {"content", "allowed_mentions"}),
        (f"/hook?token={SECRET}", {"text", "resource_drift", "unchecked", "errors"}),
    ],
)
def test_findings_are_posted_in_the_form_that_the_webhook_takes(watched, endpoint, path, keys):
    serve(watched, ["billing"] * 300)
    endpoint.statuses = [503]
    result = watched.run("drift", "--notify", endpoint.url + path)
    _, request = endpoint.requests
    assert (result.code, request.path) == (3, path)
    assert request.body.keys() >= keys
    assert ("resource_drift" in request.body) == ("resource_drift" in keys)
    assert "monitor/live: tokens shifted" in request.body.get("text", request.body.get("content"))
    assert SECRET not in result.text


def test_nothing_is_posted_when_all_is_well_and_a_broken_workspace_is(
    watched, endpoint, monkeypatch
):
    monkeypatch.setenv("SOUPCTL_NOTIFY", f"{endpoint.url}/api/webhooks/123/{SECRET}")
    serve(watched, USUAL)
    assert (watched.drift().code, endpoint.requests) == (0, [])
    watched.edit(MONITOR, {f"unknown{n}": 1 for n in range(100)})
    assert watched.drift().code == 1
    [request] = endpoint.requests
    assert "unknown field" in request.body["content"]
    assert 1_500 < len(request.body["content"]) <= 2_000


@pytest.mark.parametrize(
    ("scheme", "statuses", "code", "complaint"),
    [
        ("http", [None, 404], 3, "the webhook answered with status 404"),
        ("http", [307], 3, "the webhook answered with status 307"),
        ("ftp", [], 1, "was not given a webhook's URL"),
    ],
)
def test_a_webhook_that_fails_is_reported_without_its_url(
    watched, endpoint, scheme, statuses, code, complaint
):
    serve(watched, ["billing"] * 300)
    endpoint.statuses = list(statuses)
    url = f"{endpoint.url.replace('http', scheme)}/{SECRET}"
    result = watched.run_without(WITHOUT_TORCH, "drift", "--notify", url)
    assert (result.code, len(endpoint.requests)) == (code, len(statuses))
    assert complaint in result.err
    assert SECRET not in result.text
    assert "127.0.0.1" not in result.text
