import json
import subprocess
import sys

import pytest

from tests.support.exam import evidence
from tests.support.fixtures.servers import base_of
from tests.support.tiny import QUEUES, routing_rows

GATE = "gate/quality/router"
TASK = f"""\
task: queues
dataset_path: json
dataset_kwargs: {{data_files: {{test: data/task.jsonl}}}}
test_split: test
output_type: multiple_choice
doc_to_text: !function prompts.ask
doc_to_choice: {list(QUEUES)}
doc_to_target: label
metric_list: [{{metric: acc}}, {{metric: acc_norm}}]
"""
PROMPTS = "open('ran', 'w').close()\n\n\ndef ask(doc):\n    return doc['text']\n"


def write_rows(workspace, n, first=200):
    asked = routing_rows(first + n)[first:]
    rows = ({"text": text, "label": list(QUEUES).index(queue)} for text, queue in asked)
    workspace.write("data/task.jsonl", "\n".join(map(json.dumps, rows)))


def test_the_score_is_the_harnesses_own_and_a_plan_runs_no_code(applied, monkeypatch, tmp_path):
    monkeypatch.chdir(applied.root)
    monkeypatch.setattr("soupctl_reconcilers.llm.machine.precision", lambda _: "fp32")
    applied.write("tasks/queues.yaml", TASK)
    applied.write("tasks/prompts.py", PROMPTS)
    write_rows(applied, 40)
    check = {
        "name": "queues",
        "metric": "lmEval",
        "task": "tasks/queues.yaml",
        "measure": "acc_norm",
    }
    applied.edit("gate/quality", {"checks": [check | {"maxDropFromBase": 1, "confidence": 0.9}]})
    assert applied.plan().work == {GATE: "evaluate"}
    assert not (applied / "ran").exists()
    applied.apply()
    [result] = applied.show(GATE)["checks"]
    assert (result["sample"]["rows"], result["interval"][0] < result["value"]) == (40, True)

    model = f"pretrained={base_of(applied)},peft={applied / 'dist/router/1.0.0'},dtype=float32"
    options = [
        "--model_args",
        model,
        "--tasks",
        "tasks/queues.yaml",
        "--device",
        "cpu",
        "--output_path",
        tmp_path / "out",
    ]
    subprocess.run(
        [sys.executable, "-m", "lm_eval", "run", *options], check=True, capture_output=True
    )
    [theirs] = (tmp_path / "out").rglob("results*.json")
    assert result["value"] == pytest.approx(
        json.loads(theirs.read_text())["results"]["queues"]["acc_norm,none"]
    )

    assert applied.is_settled()
    write_rows(applied, 41)
    assert applied.plan().work == {GATE: "evaluate"}
    write_rows(applied, 40)
    applied.write("tasks/prompts.py", PROMPTS + "# Edited.\n")
    assert applied.plan().work == {GATE: "evaluate"}
    applied.edit("gate/quality", {"checks": [check | {"task": "no_such_task", "min": 0.1}]})
    assert "has no task `no_such_task`" in applied.run("plan").text


def test_a_task_whose_options_are_a_list_is_named(applied):
    applied.write("tasks/listed.yaml", "task: listed\ndataset_path: json\ndataset_kwargs: [a]\n")
    check = {"name": "listed", "metric": "lmEval", "task": "tasks/listed.yaml", "min": 0.1}
    applied.edit("gate/quality", {"checks": [check]})
    assert "`dataset_kwargs` in tasks/listed.yaml is not a mapping" in applied.run("plan").text


def test_a_task_gives_no_credit_for_rows_that_were_trained_on(applied):
    applied.write("tasks/queues.yaml", TASK)
    applied.write("tasks/prompts.py", PROMPTS)
    check = {"name": "queues", "metric": "lmEval", "task": "tasks/queues.yaml", "min": 0.01}
    applied.edit("gate/quality", {"checks": [check]})
    write_rows(applied, 12, first=0)
    assert "the adapter was trained on" in applied.apply(expect=1).err

    write_rows(applied, 12, first=196)
    applied.apply()
    [result] = applied.show(GATE)["checks"]
    ours, theirs = (evidence(applied, result[who])[1] for who in ("adapterScore", "baseScore"))
    seen = [(a["score"], b["score"]) for a, b in zip(ours, theirs, strict=True) if "seen" in a]
    assert len(seen) == sum(number > 196 for number, _ in applied.rows("dataset/tickets", "train"))
    assert all(a == b for a, b in seen)


@pytest.mark.parametrize(
    ("more", "code", "words"),
    [("unsafe_code: true\n", "", "runs the code"), ("", "import absent_extra\n", "absent_extra")],
)
def test_a_task_that_cannot_run_stops_the_apply_before_training(declared, more, code, words):
    write_rows(declared, 20)
    declared.write("tasks/queues.yaml", TASK + more)
    declared.write("tasks/prompts.py", code + PROMPTS)
    check = {"name": "ours", "metric": "lmEval", "task": "tasks/queues.yaml", "min": 0.1}
    declared.edit("gate/quality", {"checks": [check]})
    result = declared.apply(expect=1)
    assert (words in result.err, "adapter/router" in result.work) == (True, False)
