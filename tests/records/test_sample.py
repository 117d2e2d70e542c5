"""The holdout, and the choice of rows to score."""

from hashlib import sha256

import pytest

from soupctl_reconcilers.outputs import DatasetOutputs
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.sample import choose
from soupctl_reconcilers.records.snapshot import read_rows
from tests.records.reading import exchange, public_data, read, save

RECORDS = [exchange(f"Question {number}", "!") for number in range(2000)]
ROWS = list(enumerate(RECORDS, 1))


A_TENTH = DatasetOutputs.model_construct(holdout_share=0.1)


def held_out(path, records):
    save(path, b"".join(map(encode, records)))
    return list(read_rows(path, A_TENTH, "holdout"))


def test_the_splits_share_out_the_rows_under_their_own_numbers(tmp_path):
    holdout = held_out(tmp_path / "snapshot", RECORDS)
    train = list(read_rows(tmp_path / "snapshot", A_TENTH, "train"))
    assert sorted(train + holdout) == ROWS == list(read_rows(tmp_path / "snapshot", A_TENTH, "all"))
    assert 160 < len(holdout) < 240


def test_the_holdout_is_the_lowest_hashes_of_prompts_without_case_or_spaces(tmp_path):
    hashes = {n + 1: sha256(b"question%d" % n).hexdigest() for n in range(2000)}
    lowest = [number for number, digest in hashes.items() if int(digest, 16) < 2**256 / 10]
    assert [number for number, _ in held_out(tmp_path / "snapshot", RECORDS)] == lowest


def test_a_row_keeps_its_side_whatever_its_case_spacing_answer_or_neighbours(tmp_path):
    before = [number for number, _ in held_out(tmp_path / "a", RECORDS) if number <= 500]
    retyped = [exchange(f" QUESTION\t {number}", "other") for number in range(500)]
    assert [number for number, _ in held_out(tmp_path / "b", retyped)] == before


def test_a_sample_is_in_order_and_within_every_larger_one():
    small, large = choose(ROWS, [], 50), choose(ROWS, [], 200)
    assert (len(small.rows), len(large.rows)) == (50, 200)
    assert small.rows == [row for row in large.rows if row in small.rows] == sorted(small.rows)


def test_a_sample_keeps_its_digest_when_unchosen_rows_go():
    choice = choose(ROWS, [], 50)
    renumbered = enumerate((record for _, record in choice.rows), 1)
    assert choose(renumbered, [], 50).digest == choice.digest != choose(ROWS, [], 49).digest


def test_the_sample_is_taken_after_trained_prompts_are_left_out():
    trained = [(1, exchange(f"question  {number}", "other")) for number in range(1990)]
    choice = choose(ROWS, trained, 10)
    assert choice.rows == ROWS[1990:]
    assert choice.overlapping == list(range(1, 1991))


def asking(*prompts):
    return {"messages": [turn for p in prompts for turn in exchange(p, "!")["messages"]]}


def seen(scored, trained):
    return choose(enumerate(scored, 1), enumerate(trained, 1), None).overlapping


def test_a_conversation_is_seen_once_any_of_its_exchanges_was_trained_on():
    scored = [asking("Card?"), asking("Card?", "Lost.", "Today."), asking("Loan?", "Lost.")]
    assert seen(scored, [asking("card?", "lost.")]) == [1, 2]
    assert seen(scored, [asking("card?")]) == [1, 2]


def test_a_greeting_that_many_conversations_open_with_marks_none_of_them():
    trained = [asking("Hi"), *(asking("Hi", topic) for topic in ("Card?", "Fee?", "Rate?"))]
    assert seen([asking("Hi", "Loan?"), asking("Hi", "Fee?", "Why?")], trained) == [2]


@pytest.mark.parametrize(
    ("prompt", "answer", "is_seen"),
    [
        ("ticket 48213: where's my 2nd card", "cards", True),
        ("Ticket #90017 \u2014 Where\u2019s my 2nd card?!", "Cards", True),
        ("Ticket 3f9a07c1: where's my 2nd card", "cards", True),
        ("Ticket 0b5e2f9c-aaaa-4bbb-8ccc-0d1e2f3a4b5c: where's my 2nd card", "cards", True),
        ("[2026-03-01T09:15:00+01:00] Ticket: where's my 2nd card", "cards", True),
        ("Ticket 90017: where's my 2nd card", "delivery", False),
        ("Ticket 90017: where's my 3rd card", "cards", False),
        ("Ticket 17: where's my 2nd card", "cards", False),
        ("Ticket defaced: where's my 2nd card", "cards", False),
    ],
)
def test_a_near_copy_has_the_same_answer_and_differs_only_in_noise(prompt, answer, is_seen):
    trained = exchange("Ticket 48213: where's my 2nd card", "cards")
    assert bool(seen([exchange(prompt, answer)], [trained])) == is_seen


def test_banking77_has_28_test_messages_that_are_near_copies_of_training_messages():
    columns = {"prompt": "text", "completion": "category"}
    train, test = (
        read(public_data(f"banking77/{name}.csv"), columns=columns).records
        for name in ("train", "test")
    )
    choice = choose(enumerate(test, 1), enumerate(train, 1), None)
    assert (len(train), len(test)) == (10_003, 3_080)
    assert (len(choice.overlapping), len(choice.rows)) == (28, 3_052)
