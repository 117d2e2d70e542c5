"""Built-in rewards, and functions in the workspace."""

import shutil

import pytest

from soupctl_crds.training import Reward
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.llm.train.audit import stretch
from soupctl_reconcilers.sources.rewards import compiled
from tests.llm.runs import chat
from tests.support.tasks import LAYOUTS, ROUTER, add_adapter, add_dataset, details

REWARD = """\
def score(output, expected, row):
    assert row["messages"][-1]["content"] == expected and list(row["kept"]) == ["bonus"]
    return float(row["kept"]["bonus"]) + len(output) / 1000
"""


def with_columns(studio, bonus=7, region="north"):
    rows = [row | {"bonus": bonus, "region": region} for row in LAYOUTS["answers"]]
    add_dataset(studio, "answers", rows, keep=["bonus", "region"])


@pytest.fixture
def rewarded(studio):
    with_columns(studio)
    studio.write("rewards.py", REWARD)
    reward = {"function": "rewards.py:score", "columns": "bonus", "weight": 2}
    settings = {"rewards": [reward], "maxNewTokens": 2, "generations": 3, "batchSize": 2, "beta": 0}
    add_adapter(studio, method="grpo", execution={"validationRows": 0}, **settings)
    return studio


@pytest.mark.parametrize(
    ("reward", "answer", "good", "bad"),
    [
        ("exactMatch", "billing", " billing\n", "billing."),
        ("contains", "billing", "It is billing.", "It is a bill."),
        ("numeric", "9 * 2 = 18\n#### 1,200", "3 eggs cost $1200.00.", "1200 - 1"),
        ("contains", "1", "It is 1.", "It is 10."),
        ("numeric", "-3", "so -3", "5-3"),
        ("jsonValid", "", '{"a": [1]}', "7"),
        ({"builtin": "regex", "pattern": r"^\d+$"}, "", "42", "42!"),
    ],
    ids=str,
)
def test_a_built_in_reward_tells_good_from_bad(reward, answer, good, bad):
    score, row = compiled([Reward.model_validate(reward)], {}, None), chat("question", answer)
    assert [score(Markers().parse(output), row) for output in (good, bad, "")] == [1, 0, 0]
    assert score(Markers(native=True).parse(f"<think>{bad}</think>{good}"), row) == 1
    assert score(Markers(native=True).parse(f"<think>{good}</think>{bad}"), row) == 0


def test_the_identity_holds_the_code_and_the_columns_that_it_reads(rewarded):
    rewarded.apply()
    assert details(rewarded)["curve"][0][1] == pytest.approx(-14, abs=0.1)

    with_columns(rewarded, region="south")
    assert ROUTER not in rewarded.plan().work
    rewarded.write("moved.py", REWARD.replace("\n", "\r\n"))
    rewarded.edit(ROUTER, {"train.rewards.0.function": "moved.py:score"})
    assert ROUTER not in rewarded.plan("--no-refresh").work

    with_columns(rewarded, bonus=8)
    assert rewarded.plan().work[ROUTER] == "train"
    with_columns(rewarded)
    rewarded.write("moved.py", REWARD.replace("1000", "999"))
    assert rewarded.plan().work[ROUTER] == "train"


def test_an_unread_pinned_dataset_leaves_the_columns_unchecked_and_not_changed(rewarded):
    rewarded.edit("dataset/answers", {"pinned": True})
    rewarded.apply()
    shutil.rmtree(rewarded / ".soupctl")
    plan = rewarded.plan("--no-refresh")
    assert (plan.work, ROUTER in plan.addresses("unchecked")) == ({}, True)


def test_only_apply_runs_the_file(rewarded):
    rewarded.write("rewards.py", f"open({str(rewarded / 'ran')!r}, 'w').close()\n{REWARD}")
    for command in ("validate", "plan", "drift"):
        rewarded.run(command)
    assert not (rewarded / "ran").exists()
    rewarded.apply()
    assert (rewarded / "ran").exists()


@pytest.mark.parametrize(
    ("command", "source", "complaint"),
    [
        ("validate", "def scores(output, expected, row): ...", "has no function `score`"),
        ("validate", "\ndef score(:", "rewards.py:2"),
        ("validate", b"\xff\xfe\0", "is not UTF-8"),
        ("apply", "import absent_module\nscore = 1", "rewards.py:1"),
        ("apply", "def score(output): ...", "`score(output, expected, row)`"),
        ("apply", "def score(output, expected, row):\n  return row['kept']['region']", "`columns`"),
        ("apply", "def score(output, expected, row): return float('nan')", "returned nan"),
        ("apply", "def score(output, expected, row): print(output)", "returned None"),
        ("apply", "def score(output, expected, row): return 1", "differ in reward"),
    ],
    ids=range(9),
)
def test_a_faulty_reward_is_explained_and_builds_nothing(rewarded, command, source, complaint):
    rewarded.write("rewards.py", source)
    result = rewarded.apply(expect=1) if command == "apply" else rewarded.run(command)
    assert (result.code, complaint in result.err) == (1, True), result.err
    assert command == "validate" or ROUTER not in result.work


def test_a_column_that_is_not_kept_is_refused_at_plan(rewarded):
    rewarded.edit("dataset/answers", {"keep": ["region"]})
    assert "does not keep `bonus`" in rewarded.run("plan").err


@pytest.fixture
def audited(skilled):
    """Continues the router, which has learnt its task, under a reward and an audit."""

    def declare(reward, **train):
        settings = {"method": "grpo", "dataset": "tickets", "from": "router", "beta": 0}
        settings |= {"maxSteps": 24, "batchSize": 8, "maxNewTokens": 4, "temperature": 1.3}
        settings |= {"rewards": [reward], "audit": ["exactMatch"]} | train
        add_adapter(skilled, "adapter/tuned", {"validationRows": 0}, **settings)
        return skilled

    return declare


def test_a_reward_that_pays_for_length_gets_hacked_and_the_audit_stops_it(audited):
    workspace = audited("wordy.py:thorough")
    workspace.write("wordy.py", "def thorough(output, expected, row):\n    return len(output)\n")
    for _ in range(2):
        done = workspace.apply(expect=4)
        assert "`thorough` pays as well for echoing the prompt or listing every answer" in done.err
        [blocked] = done.json["blocked"]
        assert (blocked["code"], "the audit fell" in blocked["detail"]) == ("reward-hacked", True)
        assert "adapter/tuned" not in workspace.entries


def test_an_audit_lets_an_honest_run_be_and_changes_no_weight(audited):
    workspace = audited("exactMatch", maxSteps=12)
    workspace.duplicate("adapter/tuned", "adapter/plain", {"train.audit": None})
    assert "pays as well" not in workspace.apply().err
    assert workspace.show("adapter/tuned")["digest"] == workspace.show("adapter/plain")["digest"]


def test_a_run_that_is_too_short_to_audit_is_refused(audited):
    assert "can tell nothing from 7 steps" in audited("exactMatch", maxSteps=7).apply(expect=1).err


def test_show_names_a_reward_that_a_list_of_every_answer_earns(audited):
    workspace = audited("contains", maxSteps=1, audit=None)
    workspace.apply()
    assert "`contains` pays as well for listing every" in workspace.ok("show", "adapter/tuned").out


def test_early_stopping_does_not_leave_before_the_audit_has_looked(audited):
    workspace = audited("wordy.py:thorough", maxSteps=300, earlyStopping={"patience": 1})
    workspace.write("wordy.py", "def thorough(output, expected, row):\n    return len(output)\n")
    assert "the reward is being hacked" in workspace.apply(expect=4).text


def test_a_last_batch_of_one_row_is_no_stretch():
    assert stretch(20, 32, 33) == 3


def test_a_reward_that_fails_on_a_made_up_answer_is_only_named(audited):
    workspace = audited("first.py:letter", maxSteps=1, audit=None, temperature=0.3)
    workspace.write("first.py", "def letter(output, expected, row):\n    return ord(output[0])\n")
    assert "`letter` fails on an empty answer" in workspace.run("apply", "--auto-approve").err
