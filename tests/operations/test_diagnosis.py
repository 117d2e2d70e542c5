import csv
import io
import json
import shutil

import pytest

from tests.support.releases import RELEASE
from tests.support.tiny import routing_rows

ADAPTER, GATE = "adapter/router", "gate/quality/router"
SAYS = {"name": "says", "metric": "exactMatch", "min": 0.9, "maxNewTokens": 4}


@pytest.fixture
def router(declared):
    declared.edit("gate/quality", {"checks": [SAYS]})
    declared.edit(ADAPTER, {"train.maxSteps": 40})
    declared.edit("dataset/tickets", {"system": "hello team"})
    return declared


def answers(workspace):
    evidence = workspace.show(GATE)["checks"][0]["adapterScore"]["evidence"]
    rows = map(json.loads, workspace.blob(evidence).read_text().splitlines()[1:])
    return {row["record"]["messages"][1]["content"]: row["output"].strip() for row in rows}


def test_try_answers_as_the_gate_saw_it_do(router, monkeypatch):
    router.apply()
    (prompt, answer), (second, _), *_ = answers(router).items()
    assert router.ok("try", "router", prompt).out == f"{answer}\n"
    router.edit(ADAPTER, {"train.maxSteps": 1})
    router.edit(RELEASE, {"version": "1.1.0"})
    router.apply(expect=4)
    assert router.ok("try", "router@1.0.0", prompt).out == f"{answer}\n"
    assert router.ok("try", "router", prompt, "--max-new-tokens", 4).out != f"{answer}\n"
    both = router.ok("try", "router@1.0.0", prompt, "--base", "--max-new-tokens", 4).out
    assert both.startswith(f"adapter: {answer}\nbase: ")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{prompt}\n\n{second}\n"))
    assert len(router.ok("try", "router@1.0.0").out.splitlines()) == 2
    assert "it has router@1.0.0" in router.run("try", "router@2.0.0", "hi").text


def test_the_least_sure_rows_are_a_dataset_whose_cells_stay_text(router):
    router.apply()
    known, strange = [text for text, _ in routing_rows(20)], ["=SUM(A1) zq", "xx yy zz"]
    router.write("inbox.csv", "\n".join(["question", *known, *strange]))

    def picked(name, *options):
        router.ok("try", "router", "--file", router / "inbox.csv", "--out", router / name, *options)
        with (router / name).open(encoding="utf-8-sig") as file:
            return [(float(row["confidence"]), row["prompt"]) for row in csv.DictReader(file)]

    every = picked("all.csv")
    assert {prompt for _, prompt in every} == {*known, "'=SUM(A1) zq", "xx yy zz"}
    assert picked("data/label.csv", "--least-sure", 2) == every[:2]
    assert every[0][0] == min(every)[0] < max(every)[0]
    router.declare("dataset/label", {"source": "data/label.csv"})
    router.apply()
    assert router.show("dataset/label")["rows"] == 2
    router.edit("dataset/label", {"source": "all.csv"})
    router.apply()
    assert '"=SUM(A1) zq"' in router.blob(router.show("dataset/label")["digest"]).read_text()


def test_blame_names_the_mislabelled_rows_by_file_and_line(router):
    def is_flipped(text):
        return "invoice" in text and len(text) % 4

    rows = routing_rows(300)
    router.write_tickets(
        [(text, "shipping" if is_flipped(text) else queue) for text, queue in rows[:200]]
    )
    router.write_tickets(rows[200:], "data/test.csv")
    router.duplicate("dataset/tickets", "dataset/test", {"source": "data/test.csv"})
    says = SAYS | {"dataset": "test", "min": 1}
    router.edit("gate/quality", {"checks": [says, says | {"name": "again"}]})
    router.edit(ADAPTER, {"train.maxSteps": 100})
    router.apply(expect=4)
    blamed = router.ok("blame", GATE, "--top", 4, "-o", "json").json["rows"]
    lines = (router / "data/tickets.csv").read_text().splitlines()
    assert len(blamed) == 4
    for row in blamed:
        assert is_flipped(row["prompt"])
        assert lines[row["line"] - 1].startswith(row["prompt"])
        assert (row["line"], row["failures"][0]["output"]) == (row["row"] + 1, "shipping")
        assert len({failure["row"] for failure in row["failures"]}) == len(row["failures"])
    assert "data/tickets.csv:" in router.ok("blame", GATE).out


def test_blame_says_what_it_cannot_explain(applied):
    assert "cannot explain a check" in applied.run("blame", GATE).text


def test_bisect_finds_the_commit_that_spoiled_the_data(router):
    router.remove(RELEASE)
    router.edit("gate/quality", {"checks": [{"name": "fit", "metric": "loss", "max": 99}]})
    rows = routing_rows(200)
    for number in range(7):
        router.edit(ADAPTER, {"train.maxSteps": 40 + number})
        if number == 4:
            router.write_tickets([(text, "billing") for text, _ in rows])
        router.apply()
        router.commit(f"Build {number}")
        if number == 1:
            gone = router.stored_weights()
    gone.unlink()
    router.write_tickets(routing_rows(300)[200:], "data/test.csv")
    router.duplicate("dataset/tickets", "dataset/test", {"source": "data/test.csv"})
    router.edit("gate/quality", {"checks": [SAYS | {"dataset": "test", "min": 0.7}]})
    shutil.rmtree(router / ".soupctl/cache/checkouts")
    before = (router / "soupctl.lock").read_bytes()
    found = router.ok("bisect", "router", "--check", "quality/says", "-o", "json").json
    assert (found["subject"], len(found["scored"]) <= 4) == ("Build 4", True)
    changed = sum(queue != "billing" for _, queue in rows)
    assert found["changes"] == [
        "adapter/router: spec.train.maxSteps 43 -> 44",
        f"dataset/tickets: +{changed} rows, -{changed} rows",
    ]
    assert [each["why"] for each in found["skipped"]] == ["its weights are gone from the store"]
    assert (router / "soupctl.lock").read_bytes() == before
