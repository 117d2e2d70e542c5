"""Holdouts by group, by stratum and by rule, and splits that land far from their share."""

import random
from collections import Counter

import pytest

from tests.support.exam import declare_rows, results
from tests.support.tiny import routing_rows

DATASET = "dataset/tickets"


def export(rows=200):
    """Several rows for each customer, and one queue with only three."""
    lots = random.Random(0)
    return [
        {
            "prompt": text,
            "completion": "legal" if number in (5, 6, 7) else queue,
            "Customer": f"customer-{lots.randrange(40)}",
            "meta": {"date": f"2026-{1 + number % 8:02}-15"},
        }
        for number, (text, queue) in enumerate(routing_rows(rows))
    ]


def sides(workspace, rows, holdout, **more):
    declare_rows(workspace, "tickets", rows, holdout=holdout, **more)
    workspace.apply("--target", DATASET)
    return [[rows[n - 1] for n, _ in workspace.rows(DATASET, s)] for s in ("train", "holdout")]


def values(rows, column):
    return Counter(row[column] for row in rows)


def test_a_group_is_on_one_side_and_stays_there_as_rows_come(workspace):
    rule = {"share": 0.2, "groupBy": "customer"}
    train, held = sides(workspace, export(), rule)
    assert values(train, "Customer").keys().isdisjoint(values(held, "Customer"))
    assert 20 <= len(held) <= 60
    assert b"customer-" not in workspace.blob(workspace.show(DATASET)["digest"]).read_bytes()
    assert "Customer" not in workspace.ok("plan").out
    assert (
        values(sides(workspace, export(400), rule)[1], "Customer").keys()
        == values(held, "Customer").keys()
    )


@pytest.mark.parametrize("group", [{}, {"groupBy": "Customer"}], ids=str)
def test_each_value_of_a_stratum_is_on_both_sides(workspace, group):
    train, held = sides(workspace, export(), {"share": 0.2, "stratifyBy": "completion", **group})
    trained, kept_back = values(train, "completion"), values(held, "completion")
    assert trained.keys() == kept_back.keys() >= {"legal"}
    for queue in trained.keys() - {"legal"}:
        share = kept_back[queue] / (trained[queue] + kept_back[queue])
        assert share == pytest.approx(0.2, abs=0.06 if group else 0.01)
    assert not (group and values(train, "Customer").keys() & values(held, "Customer").keys())


def test_a_value_with_one_row_stays_in_training_with_a_notice(workspace):
    rows = [*export(), export(201)[-1] | {"completion": "press"}]
    declare_rows(workspace, "tickets", rows, holdout={"share": 0.2, "stratifyBy": "completion"})
    assert "the holdout lacks 1 value of `completion`" in workspace.ok("plan").out


def test_a_rule_holds_out_the_rows_that_meet_it(workspace):
    rows = export()
    train, held = sides(workspace, rows, {"where": {"meta.date": {"min": "2026-07-01"}}})
    assert held == [row for row in rows if row["meta"]["date"] >= "2026-07"]
    assert len(train) == 150


def test_a_share_alone_splits_as_a_bare_one_and_trains_nothing(applied):
    applied.edit(DATASET, {"holdout": {"share": 0.15}})
    assert set(applied.apply().work.values()) == {"record", "judge"}
    assert applied.is_settled()


def test_training_and_gates_go_by_the_rule_and_count_groups(declared):
    _, held = sides(declared, export(), {"share": 0.3, "groupBy": "Customer"}, keep=["Customer"])
    declared.apply()
    assert declared.show("adapter/router")["rows"] == 200 - len(held)
    score = results(declared)["fit"]["adapterScore"]
    assert (score["rows"], score["clusters"]) == (len(held), len(values(held, "Customer")))
    found = declared.ok("trace", "--text", held[0]["prompt"], "-o", "json").json
    assert [row["use"] for row in found["rows"]] == ["held out"]


@pytest.mark.parametrize("greeting", ["Hello", "Good morning"])
def test_chats_that_open_alike_are_refused_with_a_remedy_that_works(workspace, greeting):
    def chat(number, text, queue):
        said = [greeting if number < 80 else text, "How can I help?", text, queue]
        roles = ["user", "assistant"] * 2
        return {"messages": [{"role": r, "content": c} for r, c in zip(roles, said, strict=True)]}

    rows = [chat(number, *row) for number, row in enumerate(routing_rows(100))]
    declare_rows(workspace, "tickets", rows, holdout=0.25)
    result = workspace.plan()
    assert result.code == 4
    assert "write `holdout: {share: 0.25}`" in result.out
    assert 15 <= len(sides(workspace, rows, {"share": 0.25})[1]) <= 35


@pytest.mark.parametrize(
    ("holdout", "code", "complaint"),
    [
        ({"share": 0.2, "groupBy": "custmer"}, 1, "did you mean `Customer`?"),
        ({"groupBy": "Customer"}, 1, "a `share`, or else `where`"),
        ({"share": 1}, 1, "`share` cannot be"),
        ({"share": 0.2, "groupby": "Customer"}, 1, "did you mean `groupBy`?"),
        ({"where": {"completion": "legal"}, "groupBy": "Customer"}, 1, "no effect beside `where`"),
        ({"where": {"Customer": {"min": 3}}}, 1, "in row 1, `Customer` is not a number"),
        ({"where": {"completion": "Legal"}}, 4, "takes 0 of 200 rows"),
        ({"share": 0.2, "groupBy": "team"}, 4, "more groups"),
        ({"share": 0.2, "stratifyBy": "prompt"}, 4, "more rows for each value"),
        ("a fifth", 1, "`holdout` cannot be"),
    ],
    ids=str,
)
def test_a_holdout_that_cannot_do_what_it_says_is_refused(workspace, holdout, code, complaint):
    declare_rows(workspace, "tickets", [row | {"team": "a"} for row in export()], holdout=holdout)
    result = workspace.run("plan")
    assert (result.code, complaint in result.text) == (code, True), result.text
