"""The holdout, and the choice of rows to score."""

from hashlib import sha256

from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.sample import choose
from soupctl_reconcilers.records.snapshot import read_rows
from tests.datasets.reading import exchange, public_data, read, save

RECORDS = [exchange(f"Question {number}", "!") for number in range(2000)]
ROWS = list(enumerate(RECORDS, 1))


def held_out(path, records):
    save(path, b"".join(map(encode, records)))
    return list(read_rows(path, "holdout", 0.1))


def test_the_splits_share_out_the_rows_under_their_own_numbers(tmp_path):
    holdout = held_out(tmp_path / "snapshot", RECORDS)
    train = list(read_rows(tmp_path / "snapshot", "train", 0.1))
    assert sorted(train + holdout) == ROWS == list(read_rows(tmp_path / "snapshot", "all", 0.1))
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


def test_a_conversation_overlaps_only_if_all_that_it_asks_was_trained_on():
    def asking(*prompts):
        return {"messages": [turn for p in prompts for turn in exchange(p, "!")["messages"]]}

    scored = [asking("Hi"), asking("Hi", "Card?"), asking("Hi", "Loan?")]
    assert choose(enumerate(scored, 1), [(1, asking("hi", "card?"))], None).overlapping == [1, 2]


def test_banking77_has_seven_test_messages_among_its_training_messages():
    columns = {"prompt": "text", "completion": "category"}
    train, test = (
        read(public_data(f"banking77/{name}.csv"), columns=columns).records
        for name in ("train", "test")
    )
    choice = choose(enumerate(test, 1), enumerate(train, 1), None)
    assert (len(train), len(test)) == (10_003, 3_080)
    assert (len(choice.overlapping), len(choice.rows)) == (7, 3_073)
