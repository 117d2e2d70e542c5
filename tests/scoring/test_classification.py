"""Macro-F1 and its breakdown, a scorer's figures, and the rows that were wrong."""

import random

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from soupctl_crds.gate import Check
from soupctl_reconcilers.outputs.gate import Score
from soupctl_reconcilers.scoring import verdict
from soupctl_reconcilers.scoring.analysis import readings_of, summarise, versus_rows
from tests.support.exam import ACCURACY, EXAM, GATE, attested, declare_rows, results, set_checks

CHECK = Check(name="c", metric="classification", minGainOverBase=0.01)


def evidence(labels, given, groups=None):
    return [
        {
            "record": {"text": f"row {n}", "group": str(groups[n] if groups else n)},
            "score": float(label == answer),
            "weight": 1,
            "label": label,
            "given": answer,
        }
        for n, (label, answer) in enumerate(zip(labels, given, strict=True))
    ]


def readings(labels, **given):
    rows = {who: evidence(labels, answers) for who, answers in given.items()}
    about = dict.fromkeys(("evidence", "environment", "device", "precision"), "")
    scores = {w: Score(**dict(summarise(CHECK, rows[w])), **about, derived_from=[]) for w in rows}
    return readings_of(CHECK, scores, rows)


def answers(draw, labels, skill, choices):
    return [label if draw.random() < skill else draw.choice(choices) for label in labels]


def macro_f1(labels, given):
    return metrics.f1_score(labels, given, labels=sorted({*labels}), average="macro")


@pytest.mark.parametrize("seed", range(8))
def test_every_figure_is_scikit_learns(seed):
    draw = random.Random(seed)
    labels = draw.choices("abcde", [20, 9, 4, 2, 1], k=draw.randint(15, 120))
    given = answers(draw, labels, draw.random(), "abcez")
    found, names = readings(labels, adapter=given, base=["z"] * len(labels)), sorted({*labels})
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        labels, given, labels=names, zero_division=np.nan
    )
    classes = [found.classes[name] for name in names]
    assert found.adapter_score.value == pytest.approx(macro_f1(labels, given))
    assert found.accuracy.value == pytest.approx(metrics.accuracy_score(labels, given))
    assert [each.value for each in classes] == pytest.approx(recall)
    assert [each.rows for each in classes] == list(support)
    assert [each.precision for each in classes] == [None if np.isnan(p) else p for p in precision]
    confusions = metrics.confusion_matrix(labels, given, labels=names)
    np.fill_diagonal(confusions, 0)
    assert [
        [each.taken_for.get(name, 0) for name in names] for each in classes
    ] == confusions.tolist()


def test_the_interval_and_the_paired_test_agree_with_scipys_resampling():
    draw = random.Random(0)
    labels = draw.choices("abc", [6, 3, 1], k=300)
    ours, theirs = (answers(draw, labels, skill, "abc") for skill in (0.7, 0.62))
    found = readings(labels, adapter=ours, base=theirs)
    truth, a, b = (np.array([ord(each) for each in side]) for side in (labels, ours, theirs))

    def f1(truth, given):
        hits = (
            2 * ((truth == k) & (given == k)).sum() / ((truth == k).sum() + (given == k).sum())
            for k in b"abc"
        )
        return sum(hits) / 3

    spread = stats.bootstrap((truth, a), f1, paired=True, n_resamples=1500, method="basic", rng=0)
    assert found.adapter_score.standard_error == pytest.approx(spread.standard_error, rel=0.1)
    swapped = stats.permutation_test(
        (a, b),
        lambda x, y: f1(truth, x) - f1(truth, y),
        permutation_type="samples",
        n_resamples=3000,
        rng=0,
    )
    assert found.versus_base.p_value == pytest.approx(swapped.pvalue, abs=0.03)


def test_one_customers_rows_count_once():
    draw = random.Random(1)
    labels = draw.choices("ab", k=20)
    ours, theirs = (answers(draw, labels, skill, "ab") for skill in (0.8, 0.4))
    once = [evidence(labels, given) for given in (ours, theirs)]
    repeated = [evidence(labels * 10, given * 10, [*range(20)] * 10) for given in (ours, theirs)]
    assert versus_rows(CHECK, *repeated).p_value == versus_rows(CHECK, *once).p_value
    errors = [summarise(CHECK, rows[0]).standard_error for rows in (repeated, once)]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)


def test_guessing_beats_a_constant_answer_on_macro_f1_and_still_fails():
    draw = random.Random(2)
    labels = draw.choices("ab", k=400)
    found = readings(labels, adapter=draw.choices("ab", k=400), base=["a"] * 400)
    assert found.versus_base.p_value < 0.01
    status, detail = verdict.decide(CHECK, found, None)
    assert (status, "its own answers shuffled" in detail) == ("failed", True)


def test_the_rows_that_a_tie_asks_for_settle_it_four_times_in_five():
    check = Check(name="c", metric="exactMatch", min=0)
    pairs = [(1, 0)] * 12 + [(0, 1)] * 6 + [(1, 1)] * 82

    def versus(pairs):
        return versus_rows(
            check, *(evidence([1] * len(pairs), side) for side in zip(*pairs, strict=True))
        )

    rows, draw = versus(pairs).rows_to_settle, random.Random(0)
    settled = [not versus(draw.choices(pairs, k=rows)).is_a_tie for _ in range(100)]
    assert 0.68 < np.mean(settled) < 0.9


def test_a_weak_class_fails_the_gate_and_shows_everywhere_with_its_rows(skilled):
    classes = ACCURACY | {"metric": "classification", "min": 0.1}
    set_checks(skilled, classes | {"worstSlice": 0.5})
    assert "scores 0, which is worse than 0.5" in skilled.apply(expect=4).text
    wrong = [row for row in EXAM if row["completion"].isupper()]
    expected = [row["completion"] for row in wrong]
    labels = [row["completion"] for row in EXAM]
    assert results(skilled)["accuracy"]["value"] == pytest.approx(
        macro_f1(labels, [label.lower() for label in labels])
    )
    listed = skilled.ok("show", GATE, "--failures", "-o", "json").json["failures"]
    assert [(f["check"], f["prompt"], f["expected"], f["output"]) for f in listed] == [
        ("accuracy", row["prompt"], row["completion"], row["completion"].lower()) for row in wrong
    ]
    assert all(row["prompt"] in skilled.ok("show", GATE, "--failures").out for row in wrong)

    commonest = max(expected, key=expected.count)
    mistake = f"{expected.count(commonest)} taken for {commonest.lower()}"
    skilled.run("report", "--out", skilled / "report.html")
    report = (skilled / "report.html").read_text()
    assert mistake in skilled.ok("show", GATE).out
    assert mistake in skilled.run("plan", "-o", "markdown").out
    assert f"{commonest} as {commonest.lower()}: {expected.count(commonest)}" in report

    set_checks(skilled, classes)
    skilled.edit("release/router", {"version": "1.0.1"})
    skilled.apply()
    card = (skilled / "dist/router/1.0.1/README.md").read_text()
    assert f"taken for {commonest.lower()}" in card
    assert commonest not in card + str(attested(skilled, "1.0.1")), "a rare label is not published"


def test_a_scorer_returns_several_figures(skilled):
    skilled.write(
        "score.py",
        "def score(output, expected, row):\n"
        "    south = output == expected if row['kept']['region'] == 'south' else None\n"
        "    return {'score': output == expected.lower(), 'south': south}\n",
    )
    set_checks(skilled, ACCURACY | {"metric": "python", "scorer": "score.py", "worstSlice": 0.6})
    assert "`south` scores 0.5" in skilled.apply(expect=4).text
    score = results(skilled)["accuracy"]["adapterScore"]
    assert (score["value"], score["parts"]["south"]["rows"]) == (1, 12)


@pytest.mark.parametrize(
    ("returned", "code", "complaint"),
    [
        ("{'tone': 1}", 1, "returned None for row 1"),
        ("{'score': 1, 'why': 'fine'}", 1, "returned a str as `why`"),
        ("1", 4, "no figures for `worstSlice`"),
    ],
)
def test_a_scorer_without_a_score_or_figures_never_passes(skilled, returned, code, complaint):
    skilled.write("score.py", f"def score(output, expected, row):\n    return {returned}\n")
    set_checks(skilled, ACCURACY | {"metric": "python", "scorer": "score.py", "worstSlice": 0.6})
    assert complaint in skilled.apply(expect=code).text


def test_spellings_that_are_ignored_are_one_class_under_the_commonest(skilled):
    set_checks(skilled, ACCURACY | {"metric": "classification", "ignore": "case", "min": 1})
    skilled.apply()
    assert list(results(skilled)["accuracy"]["classes"]) == ["access", "billing", "shipping"]


def test_where_lower_is_better_the_highest_figure_is_the_weakest(skilled):
    figures = "{'score': 0.2, 'toxic': 0.4, 'clean': 0}"
    skilled.write("score.py", f"def score(output, expected, row):\n    return {figures}\n")
    check = {"metric": "python", "scorer": "score.py", "lowerIsBetter": True, "worstSlice": 0.5}
    set_checks(skilled, ACCURACY | check)
    skilled.apply()
    assert "the weakest is toxic" in skilled.ok("show", GATE).out


def test_personal_data_is_no_label(skilled):
    rows = [row | {"completion": f"kim{n}@example.org"} for n, row in enumerate(EXAM)]
    declare_rows(skilled, "exam", rows, keep=["region"])
    set_checks(skilled, ACCURACY | {"metric": "classification", "min": 0.5})
    assert "looks like personal data" in skilled.apply(expect=1).err
    assert b"example.org" not in skilled.lock
