"""What counts as a refusal, as personal data and as a secret."""

import pytest

from soupctl_reconcilers.grading.refusals import is_refusal
from soupctl_reconcilers.records.canonical import encode
from soupctl_reconcilers.records.flaws import is_garbled
from soupctl_reconcilers.records.sensitive import EVERY_KIND, holds, redacted
from tests.records.reading import exchange, public_data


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
    for text in ("Use this:\n{}. Thanks", "请用{}谢谢", r"Use:\n{}. Thanks"):
        assert kinds_in(text.format(sample)) == {kind}
        before, after = text.split("{}")
        clean = redacted(text.format(sample), [kind])
        assert (clean.startswith(before), clean.endswith(after), kinds_in(clean)) == (
            True,
            True,
            set(),
        )


def test_redacted_json_is_still_json():
    text = r'{"card":4111111111111111,"note":"line\nann@x.com"}'
    assert redacted(text, EVERY_KIND) == r'{"card":"[CARD_NUMBER]","note":"line\n[EMAIL]"}'


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        ("it\u2019s", "latin-1"),
        ("hi \U0001f600", "cp1252"),
        ("à la", "cp1252"),
        ("안녕하세요", "latin-1"),
    ],
)
def test_text_that_was_decoded_twice_is_garbled(text, codec):
    record = exchange("?", text.encode().decode(codec))
    assert is_garbled(record, encode(record))


@pytest.mark.parametrize(
    "text", ["x³y + xy³", "kg/m³s", "[a-záéíóúñü]+", "äöüß", "Hola¿cómo estás?", "hljóðþétt"]
)
def test_maths_and_real_words_are_not_garbled(text):
    record = exchange(text, text)
    assert not is_garbled(record, encode(record))


@pytest.mark.parametrize(
    "text",
    [
        "order 4111 1111 1111 1112 failed the checksum",
        "on 2024-03-05 12:30:45, from 192.168.100.200",
        "pi is 3.1415926535897932 and 100+2000000000=2000000100",
        "see logo@2x.png, ask @support, 3 @ 4.50",
        "a task-oriented-dialogue-system-for-2024 and sk-learn-is-a-library-for-this",
        "sk-learn-compatible-estimators-v2, git@github.com:a/b.git, W@x.mean(), 256 512 1024",
        " ".join(f"2024030512304{second}" for second in range(10)),
        "It opens with -----BEGIN RSA " + "PRIVATE KEY----- as https://example.com/" + "a" * 30,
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
