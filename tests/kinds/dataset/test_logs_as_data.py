import json

import pytest

from tests.kinds.dataset.test_teachers import rows

LOGS = "dataset/logs"


def completion(n, answer):
    message = {"role": "assistant", "content": answer, "refusal": None, "annotations": []}
    return {
        "id": f"c{n}",
        "object": "chat.completion",
        "model": "m",
        "choices": [{"message": message}],
    }


def litellm(n, prompt, answer, stars):
    about = {"id": f"c{n}", "call_type": "acompletion", "status": "success", "startTime": 1.7e9}
    return about | {
        "messages": prompt,
        "response": completion(n, answer),
        "metadata": {"stars": stars},
    }


def langfuse(n, prompt, answer, stars):
    about = {
        "id": f"o{n}",
        "traceId": f"t{n}",
        "type": "GENERATION",
        "metadata": json.dumps({"stars": stars}),
    }
    return about | {"input": prompt, "output": {"role": "assistant", "content": answer}}


def openai(n, prompt, answer, stars):
    return completion(n, answer) | {"input_messages": prompt, "metadata": {"stars": str(stars)}}


def opentelemetry(n, prompt, answer, stars):
    def parts(turns):
        return json.dumps(
            [
                {"role": t["role"], "parts": [{"type": "text", "content": t["content"]}]}
                for t in turns
            ]
        )

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.output.messages": parts([{"role": "assistant", "content": answer}]),
        "metadata.stars": str(stars),
    } | ({"gen_ai.input.messages": parts(prompt)} if prompt else {})
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"spanId": f"{n:016x}", "endTimeUnixNano": "1700000000000000000", "attributes": pairs}
    return {
        "resourceSpans": [{"scopeSpans": [{"spans": [span, {"spanId": "db", "attributes": []}]}]}]
    }


def user(text):
    return [{"role": "user", "content": text}]


def declare(workspace, lines, **more):
    workspace.write("logs/a.jsonl", "\n".join(map(json.dumps, lines)))
    workspace.declare(LOGS, {"source": "logs/*.jsonl", **more})


@pytest.mark.parametrize("export", [litellm, langfuse, openai, opentelemetry])
def test_feedback_turns_a_log_into_training_rows(workspace, export):
    lines = [export(n, user(f"ticket {n}"), "billing", n) for n in (3, 4, 5, 5)]
    declare(workspace, lines, where={"metadata.stars": {"min": 4}})
    workspace.apply()
    answer = {"role": "assistant", "content": "billing"}
    assert rows(workspace, LOGS) == [{"messages": [*user(f"ticket {n}"), answer]} for n in (4, 5)]

    declare(
        workspace, [export(1, user("mail ann@example.com"), "bug", 5)], checks={"forbid": ["email"]}
    )
    assert workspace.plan().code == 4
    declare(workspace, [export(1, None, "bug", 5)])
    assert "an answer and no prompt" in workspace.run("plan").text


def test_a_dotted_path_reaches_into_any_row(workspace):
    lines = [{"prompt": f"p{n}", "completion": "c", "review": {"ok": n == 1}} for n in range(3)]
    declare(workspace, lines, where={"review.ok": True})
    workspace.apply()
    assert [row["messages"][0]["content"] for row in rows(workspace, LOGS)] == ["p1"]
