"""Rows that nobody would mean to train on block training, until one line deals with them."""

import shutil

import pytest

from tests.records.reading import delimited, jsonl, public_data, read, save
from tests.records.test_traces import CASES, generation
from tests.support.tiny import routing_rows

DATASET, ADAPTER = "dataset/tickets", "adapter/router"
KEY = "sk-" + "live4x" * 6
ROWS = [{"prompt": text, "completion": queue} for text, queue in routing_rows(200)]
LOG = [generation(row["prompt"], row["completion"]) for row in ROWS]


def use(workspace, rows, **spec):
    workspace.write("data/rows.jsonl", jsonl(*rows))
    workspace.declare(DATASET, {"source": "data/rows.jsonl", "holdout": 0.15, **spec})


def with_second(rows, **changes):
    return [rows[0], rows[1] | changes, *rows[2:]]


def refusal(workspace, address=DATASET):
    plan = workspace.plan()
    assert plan.code == 4, plan.text
    assert ADAPTER in plan.addresses("blocked")
    [detail] = (each["detail"] for each in plan.json["blocked"] if each["address"] == address)
    return detail


@pytest.mark.parametrize(
    ("rows", "setting", "value"),
    [
        (with_second(ROWS, completion=f"Use {KEY}"), "redact", "apiKey"),
        (with_second(ROWS, prompt="Charge 4111 1111 1111 1111"), "redact", "cardNumber"),
        (with_second(LOG, input="I am kim@example.com"), "redact", "email"),
        (with_second(LOG, output="Ring +44 20 7946 0958"), "redact", "phone"),
        (with_second(ROWS, completion=" "), "drop", "blank"),
        (with_second(ROWS, finish_reason="length"), "drop", "cutOff"),
        (with_second(LOG, output="a (litellm_truncated skipped 9 chars) b"), "drop", "cutOff"),
        (with_second(ROWS, label="thumbs_down"), "drop", "disliked"),
        (with_second(ROWS, feedback=-1.0), "drop", "disliked"),
        (with_second(LOG, metadata={"feedback": "thumbs_down"}), "drop", "disliked"),
        (with_second(ROWS, completion="café".encode().decode("cp1252")), "drop", "garbled"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_row_blocks_training_until_its_remedy_is_set(declared, rows, setting, value):
    use(declared, rows)
    said = refusal(declared)
    assert f"(row 2): set `{setting}: [{value}]`" in said
    assert KEY not in said

    declared.edit(DATASET, {setting: [value]})
    assert declared.plan().work[ADAPTER] == "train"
    shown = declared.show(DATASET)
    assert (shown["rows"], sum(shown.get("dropped", {}).values())) == (
        (199, 1) if setting == "drop" else (200, 0)
    )


def test_apply_trains_on_no_secret_and_stores_only_its_placeholder(declared):
    use(declared, with_second(ROWS, completion=f"Use {KEY}"))
    declared.apply(expect=4)
    assert ADAPTER not in (declared.entries if (declared / "soupctl.lock").exists() else ())
    stored = [data for name, data in declared.files().items() if name != "data/rows.jsonl"]
    assert not any(KEY.encode() in data for data in stored)

    declared.edit(DATASET, {"redact": "apiKey"})
    declared.apply()
    assert b"Use [API_KEY]" in declared.blob(declared.show(DATASET)["digest"]).read_bytes()


def test_an_address_in_curated_rows_is_meant_and_forbid_has_the_last_word(declared):
    use(declared, with_second(ROWS, completion="Write to help@example.com"))
    assert declared.plan().code == 0
    use(declared, with_second(ROWS, completion=KEY), checks={"forbid": []})
    assert declared.plan().code == 0
    declared.edit(DATASET, {"checks.forbid": ["email"]})
    assert "an API key" in refusal(declared)


@pytest.mark.parametrize("case", ["litellm-truncated", "litellm-cut-off"])
def test_an_answer_that_litellm_has_only_part_of_is_named(workspace, case):
    shutil.copy(CASES / f"{case}.jsonl", workspace / "log.jsonl")
    workspace.declare(DATASET, {"source": "log.jsonl"})
    [notice] = workspace.show(DATASET)["notices"]
    assert "(row 2): set `drop: [cutOff]`" in notice


def test_a_logs_finish_reason_can_be_filtered_on():
    found = read(CASES / "litellm-cut-off.jsonl", where={"finish_reason": "stop"})
    assert (len(found.records), found.flaws) == (1, [])


def test_a_table_in_another_code_page_blocks_until_its_encoding_is_named(declared):
    rows = [["text", "queue"], *([f"Где моя посылка {n}?", "доставка"] for n in range(200))]
    declared.write("data/tickets.csv", delimited(rows).encode("cp1251"))
    assert "name the file's `encoding`" in refusal(declared)
    declared.edit(DATASET, {"encoding": "cp1251"})
    assert declared.plan().code == 0


def test_a_converged_workspace_is_blocked_only_once_something_would_train(declared):
    use(declared, with_second(ROWS, completion=KEY), checks={"forbid": []})
    declared.apply()
    declared.edit(DATASET, {"checks": None})
    declared.apply()
    assert declared.is_settled()
    declared.edit(ADAPTER, {"train.maxSteps": 4})
    declared.edit("release/router", {"version": "1.1.0"})
    assert "redact" in refusal(declared, ADAPTER)


def test_show_counts_labels_and_points_out_their_spellings_and_conflicts(workspace):
    rows = [[f"Ticket {n}", "Card arrival" if n < 2 else "card_arrival"] for n in range(8)]
    rows += [[f"Ticket {n}", "refund"] for n in range(7, 12)]
    workspace.write("rows.csv", delimited([["question", "answer"], *rows]))
    workspace.declare(DATASET, {"source": "rows.csv"})
    shown = workspace.show(DATASET)
    assert shown["labels"] == {"card_arrival": 6, "refund": 5, "Card arrival": 2}
    assert (shown["spellings"], shown["conflicts"]) == ({"Card arrival": "card_arrival"}, [8, 9])
    assert "`drop: [conflicting]`" in workspace.ok("show", DATASET).out

    workspace.edit(DATASET, {"replace": {"answer": shown["spellings"]}, "drop": "conflicting"})
    shown = workspace.show(DATASET)
    assert shown["labels"] == {"card_arrival": 7, "refund": 4}
    assert (shown["dropped"], shown["notices"]) == ({"conflicting": 2}, [])


def test_a_replacement_that_matches_nothing_is_pointed_out(tmp_path):
    path = save(tmp_path / "rows.jsonl", jsonl(*ROWS))
    [notice] = read(path, replace={"completion": {"biling": "billing"}}).notices
    assert "`biling` in `replace.completion` matches no row" in notice


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("banking77/train.csv", {"prompt": "text", "completion": "category"}),
        ("banking77/test.csv", {"prompt": "text", "completion": "category"}),
        ("gsm8k/test.jsonl", None),
    ],
)
def test_public_data_draws_no_false_alarm(workspace, name, columns):
    shutil.copy(path := public_data(name), workspace / path.name)
    workspace.declare(DATASET, {"source": path.name, "columns": columns})
    assert workspace.show(DATASET)["notices"] == []
