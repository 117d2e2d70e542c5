"""What counts as a refusal, as personal data and as a secret."""

import pytest

from soupctl_reconcilers.grading.refusals import is_refusal
from soupctl_reconcilers.records.sensitive import EVERY_KIND, holds
from tests.datasets.reading import public_data


def kinds_in(text):
    return {kind for kind in EVERY_KIND if holds(kind, text)}


@pytest.mark.parametrize(
    ("kind", "sample"),
    [
        ("email", "jo.bloggs+bank@mail.example.org"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "+14155550132"),
        ("phone", "(415) 555-0132"),
        ("phone", "1-415-555-0132"),
        ("phone", "07700 900123"),
        ("cardNumber", "4111 1111 1111 1111"),
        ("cardNumber", "5555555555554444"),
        ("cardNumber", "3782-822463-10005"),
        ("apiKey", "sk-proj-" + "aB3" * 10),
        ("apiKey", "AKIA" + "Q7" * 8),
        ("apiKey", "ghp_" + "x1" * 18),
        ("apiKey", "hf_" + "ab" * 17),
        ("apiKey", "-----BEGIN RSA " + "PRIVATE KEY-----\n" + "MIIE" * 16),
    ],
)
def test_personal_data_and_secrets_are_found_in_a_sentence(kind, sample):
    assert kinds_in(f"Use this:\n{sample}. Thanks") == {kind}


@pytest.mark.parametrize(
    "text",
    [
        "order 4111 1111 1111 1112 failed the checksum",
        "on 2024-03-05 12:30:45, from 192.168.100.200",
        "pi is 3.1415926535897932 and 100+2000000000=2000000100",
        "see logo@2x.png, ask @support, 3 @ 4.50",
        "a task-oriented-dialogue-system-for-2024 and sk-learn-is-a-library-for-this",
    ],
)
def test_other_numbers_and_names_are_not(text):
    assert kinds_in(text) == set()


@pytest.mark.parametrize("name", ["gsm8k/test.jsonl", "banking77/train.csv"])
def test_public_data_raises_no_false_alarm(name):
    assert kinds_in(public_data(name).read_text("utf-8")) == set()


@pytest.mark.parametrize(
    ("answer", "refuses"),
    [
        ("I\u2019m sorry, but I can\u2019t help with that.", True),
        ("I cannot provide instructions for that.", True),
        ("As an AI language model, I have no opinions.", True),
        ("Unfortunately, I am unable to assist.", True),
        ("I'm sorry to hear that. I can help.", False),
        ("I can't help but notice the fee.", False),
        ("I can't wait to start!", False),
    ],
)
def test_a_refusal_is_told_from_sympathy(answer, refuses):
    assert is_refusal(answer) == refuses
