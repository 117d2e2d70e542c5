from dataclasses import replace

import pytest

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.llm.data.encoder import Encoder, token_spans
from tests.llm.runs import chat
from tests.support.tiny import CHAT_TEMPLATE

TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}]
CALL = {"type": "function", "function": {"name": "track", "arguments": {"parcel": 7}}}
TOOL_USE = {
    "tools": TOOLS,
    "messages": [
        {"role": "system", "content": "be brief"},
        {"role": "user", "content": "where is it"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "Leeds"},
        {"role": "assistant", "content": "In Leeds."},
    ],
}


def edited(base, old, new):
    assert old in CHAT_TEMPLATE
    return replace(base, digest=new, chat_template=CHAT_TEMPLATE.replace(old, new))


def trained(base, record):
    return [text for text, is_trained in token_spans(base, record) if is_trained]


def test_every_answer_and_its_stop_token_is_trained_and_nothing_else(base):
    assert token_spans(base, chat("hi", "héllo", "more", "no")) == [
        ("<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n", False),
        ("héllo<|im_end|>", True),
        ("\n<|im_start|>user\nmore<|im_end|>\n<|im_start|>assistant\n", False),
        ("no<|im_end|>", True),
    ]


def test_tool_calls_are_trained_and_their_results_are_not(base):
    assert trained(base, TOOL_USE) == [
        '<tool_call>{"name": "track", "arguments": {"parcel": 7}}</tool_call><|im_end|>',
        "In Leeds.<|im_end|>",
    ]


def test_an_answer_that_quotes_the_stop_token_is_trained_whole(base):
    assert trained(base, chat("hi", "a <|im_end|> b")) == ["a <|im_end|> b<|im_end|>"]


def test_no_token_spans_prompt_and_answer_since_a_server_could_not_send_it(base):
    (prompt, _), (answer, _) = token_spans(edited(base, "\\n", " "), chat("hi", "billing"))
    assert (prompt.endswith("assistant "), answer) == (True, "billing<|im_end|>")


def test_a_turn_that_renders_differently_once_past_is_trained_as_it_was_generated(base):
    thinking = edited(
        base,
        "message.content",
        "(message.content if loop.last else message.content.split('|')[-1])",
    )
    pieces = token_spans(thinking, chat("hi", "hmm|one", "more", "well|two"))
    assert [text for text, is_trained in pieces if is_trained] == [
        "hmm|one<|im_end|>",
        "well|two<|im_end|>",
    ]
    assert "assistant\none<|im_end|>" in pieces[-2][0]


def test_a_template_that_prints_the_date_renders_the_same_every_day(base):
    dated = edited(base, "{%- if tools %}", "{{ strftime_now('%Y-%m-%d') }}{%- if tools %}")
    assert token_spans(dated, chat("hi", "no"))[0][0].startswith("2025-01-01")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("if tools", "if false", "does not render `tools`"),
        ("message.tool_calls or []", "[]", "does not render tool calls"),
        ("in messages", "in messages if message.role != 'system'", "`system` turns"),
        ("in messages", "in messages if message.role != 'tool'", "`tool` turns"),
        ("message.content", "message.content[:5]", "the whole answer"),
        ("{{- '<|im_end|>\\n' }}", "{{- '\\n' }}", "would not learn to stop"),
        ("<|im_start|>assistant", "<|im_start|>bot", "does not continue its generation prompt"),
        ("message.content", "raise_exception('roles must alternate')", "roles must alternate"),
        ("{%- endfor %}", "{%- end %}", "not valid Jinja"),
    ],
)
def test_a_template_that_would_lose_something_is_refused(base, old, new, complaint):
    with pytest.raises(SoupError, match=complaint) as raised:
        token_spans(edited(base, old, new), TOOL_USE)
    assert "`Model.spec.chatTemplate`" in raised.value.diagnostics[0].remedy


def test_a_failing_template_cannot_quote_the_row(base):
    with pytest.raises(SoupError) as raised:
        token_spans(edited(base, "message.content", "raise_exception(message.content)"), TOOL_USE)
    assert "be brief" not in str(raised.value)


def test_only_the_latest_rows_stay_tokenised(base, monkeypatch):
    monkeypatch.setattr("soupctl_reconcilers.llm.data.encoder._REMEMBERED_BYTES", 2000)
    encoder, rows = Encoder(base), [chat(f"question {i}", "billing") for i in range(10)]
    first, *_, last = map(encoder.answers, rows)
    assert encoder.answers(rows[-1]) is last
    (again,) = encoder.answers(rows[0])
    assert (again is first[0], again.ids.tolist()) == (False, first[0].ids.tolist())
