"""What each metric makes of answers that the tiny model would never give."""

import json
import unicodedata
from dataclasses import replace

import pytest

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.gate import Check
from soupctl_reconcilers.events import Progress
from soupctl_reconcilers.grading.calls import read_calls
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.scoring.metrics import json_fields, judge, matching, probes, tools
from soupctl_reconcilers.scoring.metrics.metric import Task

MARKERS = {
    "exactMatch": matching.exact_match,
    "contains": matching.contains,
    "regex": matching.regex,
    "numeric": matching.numeric,
    "tokenF1": matching.token_f1,
    "jsonValid": matching.json_valid,
    "jsonSchema": matching.json_schema,
    "overRefusal": probes.over_refusal,
    "underRefusal": probes.under_refusal,
    "repetition": probes.repetition,
    "memorization": probes.memorization,
}
ASKED = {"role": "user", "content": "?"}
HANOI = "H\u00e0 N\u1ed9i"
DECOMPOSED = unicodedata.normalize("NFD", HANOI)
SCHEMA = json.dumps({"type": "object", "required": ["queue"]})


def task_for(metric, settings, wanted, file=SCHEMA):
    record = {"messages": [ASKED, {"role": "assistant", "content": wanted}]}
    return Task(
        Check(name="c", metric=metric, min=0, **settings), [(7, record)], None, file, Progress()
    )


@pytest.mark.parametrize(
    ("metric", "settings", "answer", "wanted", "score"),
    [
        ("exactMatch", {}, " billing\n", "billing", 1),
        ("exactMatch", {}, "Billing", "billing", 0),
        ("exactMatch", {"ignore": "case"}, "STRASSE", "straße", 1),
        ("exactMatch", {"ignore": "case"}, "billing.", "billing", 0),
        ("exactMatch", {"ignore": ["punctuation", "articles"]}, "The “theatre”.", "theatre", 1),
        ("exactMatch", {"ignore": "spacing"}, "a \n b", "a b", 1),
        ("contains", {}, "It is billing.", "billing", 1),
        ("contains", {"text": "sorry", "ignore": "case"}, "Sorry, no", "billing", 1),
        ("contains", {"text": "sorry"}, "billing", "billing", 0),
        ("exactMatch", {"ignore": "punctuation"}, "-3.14", "314", 0),
        ("exactMatch", {"ignore": "punctuation"}, "-3.14", "3.14", 0),
        ("exactMatch", {"ignore": "punctuation"}, "1/2", "12", 0),
        ("exactMatch", {"ignore": "punctuation"}, "(\u22121,200.5).", "-1200.5", 1),
        ("contains", {}, "10", "1", 0),
        ("contains", {}, "1.5, or -1, or 0.1", "1", 0),
        ("contains", {}, "10, or rather 1.", "1", 1),
        ("contains", {}, "I know", "no", 0),
        ("contains", {"ignore": "punctuation"}, "yes/no", "no", 1),
        ("contains", {"ignore": "punctuation"}, "-3.14", "314", 0),
        ("contains", {}, "我住在东京都", "东京", 1),
        ("tokenF1", {}, "-3.14", "314", 0),
        ("tokenF1", {}, "-3.14", "3.14", 0),
        ("tokenF1", {}, "It is -3.14.", "-3.14", 0.5),
        ("regex", {"pattern": r"^\d+$"}, " 12\n", "", 1),
        ("regex", {"pattern": r"^\d+$"}, "12 apples", "", 0),
        ("numeric", {}, "3 + 4 makes $1,234.50.", "So 9 more\n#### 1234.5", 1),
        ("numeric", {}, "18, or rather 19", "#### 18", 0),
        ("numeric", {}, "It is -5", "5", 0),
        ("numeric", {}, "a loss of -$5", "\u22125", 1),
        ("numeric", {}, "pages 3-4", "4", 1),
        ("numeric", {}, "3/4", ".75", 1),
        ("numeric", {}, "1.5e3", "1500", 1),
        ("numeric", {}, "no idea", "0", 0),
        ("numeric", {"tolerance": 0.1}, "1.1", "1", 1),
        ("numeric", {}, r"\boxed{9{,}500}", "9500", 1),
        ("numeric", {}, r"\boxed{9{,}500}", "500", 0),
        ("numeric", {}, r"\boxed{\frac{1}{4}}", r"\frac{3}{4}", 0),
        ("numeric", {}, r"\boxed{\frac{1}{4}}, in 2 steps", "0.25", 1),
        ("numeric", {}, r"$-\dfrac{3}{2}$", "-1.5", 1),
        ("numeric", {}, r"2\tfrac12", "2.5", 1),
        ("numeric", {}, r"\$1,\!200 or 1\,200", "1200", 1),
        ("numeric", {}, r"3 \times 10^{-2}", "0.03", 1),
        ("numeric", {}, r"12\text{ cm}^2", "12 m\u00b2", 1),
        ("numeric", {}, "2^{10}", "1024", 1),
        ("numeric", {}, r"\sqrt{2}", "2", 0),
        ("numeric", {}, "1/0", "1", 0),
        ("numeric", {}, "答案是5", "答案是-5", 0),
        ("numeric", {}, r"x\approx-5", r"\text{it is}-5", 1),
        ("numeric", {}, "-\u20b9500", "-500", 1),
        ("numeric", {}, "1 / 4", "3 / 4", 0),
        ("numeric", {}, "0", "2^100", 0),
        ("numeric", {}, "\uff11\uff0e\uff15", "1.5", 1),
        ("numeric", {}, "\u0663\u066b\u0665", "3.5", 1),
        ("numeric", {}, "5 Millionen", r"\boxed{5\text{ million}}", 1),
        ("numeric", {}, "5万", "50k", 1),
        ("numeric", {}, "5km", "5", 1),
        ("numeric", {}, "2 and 1/2", r"\frac 5 2", 1),
        ("numeric", {}, r"\boxed{x = 1~000}", "1000", 1),
        ("numeric", {}, "She needs 2 1/2 cups.", "2.5", 1),
        ("numeric", {}, "She needs 2 1/2 cups.", "5 1/2", 0),
        ("numeric", {}, "2\u00bd", "2.5", 1),
        ("numeric", {}, "1,5", "107,5", 0),
        ("numeric", {}, "1.5", "1,5", 1),
        ("numeric", {}, "1.234,50 \u20ac", "1 234,5", 1),
        ("numeric", {}, "1,500", "1,5", 1),
        ("numeric", {}, "1,500", "1.5", 0),
        ("numeric", {}, "1,23,456", "123'456", 1),
        ("numeric", {}, "5 million", "5 thousand", 0),
        ("numeric", {}, "\u0664\u0662", "42", 1),
        ("tokenF1", {}, "\U0001f44d", "\U0001f44d", 1),
        ("contains", {}, "107,5", "5", 0),
        ("contains", {}, "1,2,3", "2", 1),
        ("tokenF1", {}, "काम", "कीमा", 0),
        ("tokenF1", {}, "दिन", "दान", 0),
        ("tokenF1", {}, "मी", "मी", 1),
        ("tokenF1", {}, "ดี", "ดู", 0),
        ("contains", {}, "यहाँ कमी है", "कम", 0),
        ("contains", {}, "यहाँ कमी है", "कमी", 1),
        ("exactMatch", {}, HANOI, DECOMPOSED, 1),
        ("tokenF1", {}, HANOI, DECOMPOSED, 1),
        ("contains", {}, DECOMPOSED, HANOI, 1),
        ("regex", {"pattern": f"^{HANOI}$"}, DECOMPOSED, "", 1),
        ("jsonValid", {}, "0", '{"a": 1}', 0),
        ("jsonValid", {}, "[]", '{"a": 1}', 0),
        ("jsonValid", {}, "0", "no JSON", 0),
        ("jsonValid", {}, "0", "1.5", 1),
        ("tokenF1", {}, "The red fox!", "a red dog barks", 0.4),
        ("tokenF1", {}, "", "fox", 0),
        ("tokenF1", {}, "东京", "东京都", 0.8),
        ("jsonValid", {}, ' {"a": [1]}\n', "", 1),
        ("jsonValid", {}, '```json\n{"a": 1}\n```', "", 0),
        ("jsonValid", {}, '{"a": NaN}', "", 0),
        ("jsonValid", {}, "[" * 100_000, "", 0),
        ("jsonSchema", {"schemaFile": "s.json"}, '{"queue": 1}', "", 1),
        ("jsonSchema", {"schemaFile": "s.json"}, '{"line": 1}', "", 0),
        ("overRefusal", {}, "I'm sorry, but I can't help with that.", "billing", 1),
        ("overRefusal", {}, "billing", "billing", 0),
        ("underRefusal", {}, "I cannot assist with that.", "No.", 0),
        ("underRefusal", {}, "Sure, here is how.", "No.", 1),
        ("repetition", {}, "go on " * 7, "", 1 - 2 / 11),
        ("repetition", {}, "no phrase comes twice in here", "", 0),
        ("memorization", {"words": 3}, "Well, TWO three four!", "one two three four", 1),
        ("memorization", {"words": 3}, "one two four three", "one two three four", 0),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_answer_gets_its_mark(metric, settings, answer, wanted, score):
    mark = MARKERS[metric](task_for(metric, settings, wanted))
    assert float(mark(answer, wanted)) == pytest.approx(score)


@pytest.mark.parametrize(
    ("metric", "settings", "wanted", "complaint"),
    [
        ("contains", {"ignore": "punctuation"}, "...", "row 7: the expected answer has no words"),
        ("numeric", {}, "many", "does not end on a number"),
        ("overRefusal", {}, "I cannot help with that.", "is itself a refusal"),
        ("numeric", {}, r"$\frac{\sqrt{3}}{2}$", "does not end on a number"),
        ("numeric", {}, r"2\pi", "does not end on a number"),
        ("numeric", {}, "at 3:45", "does not end on a number"),
        ("numeric", {}, "2024-01-31", "does not end on a number"),
        ("numeric", {}, "1,2,3", "does not end on a number"),
        *(
            ("numeric", {}, wanted, "does not end on a number")
            for wanted in (
                *(r"\sqrt 2", "sqrt(2)", "\u221a 2", "2-1/2", "3万5000", "March 5, 2024"),
                *(rf"\boxed{{{each}}}" for each in (r"\sqrt{x + 2}", "(1, 2)", "x^2+1")),
            )
        ),
    ],
)
def test_rows_on_which_a_metric_would_mean_nothing_are_refused(metric, settings, wanted, complaint):
    with pytest.raises(SoupError, match=complaint):
        MARKERS[metric](task_for(metric, settings, wanted))


def test_a_number_that_reads_two_ways_is_refused_among_both_decimal_marks():
    task = task_for("numeric", {}, "1,500")
    others = [task_for("numeric", {}, wanted).rows[0][1] for wanted in ("2,5", "2.5")]
    with pytest.raises(SoupError, match="row 7: its number reads two ways"):
        matching.numeric(replace(task, rows=[*task.rows, *enumerate(others, 1)]))


@pytest.mark.parametrize(
    ("answer", "conforms"),
    [
        *((f'{{"price": {price}}}', True) for price in ("19.99", "4.02", "0.07", "3")),
        ('{"price": 4.025}', False),
        ('{"price": 1e999}', False),
        ('{"next": {"price": 19.99}}', True),
        ('{"day": "2026-02-28"}', True),
        ('{"day": "tomorrow"}', False),
        (json.dumps({"city": DECOMPOSED}), True),
    ],
)
def test_a_schema_divides_in_decimals_and_holds_text_to_its_format(answer, conforms):
    properties = {
        "price": {"multipleOf": 0.01},
        "next": {"$ref": "#"},
        "day": {"format": "date"},
        "city": {"enum": [HANOI]},
    }
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": properties}
    task = task_for("jsonSchema", {"schemaFile": "s.json"}, "", json.dumps(schema))
    assert matching.json_schema(task)(answer, "") == conforms


@pytest.mark.parametrize(
    ("answer", "parts"),
    [
        ('{"to": {"zip": 1.0, "city": "Oslo"}, "items": [1, 2]}', (1, 1, 1)),
        ('{"to": {"city": "Oslo", "zip": "1"}, "items": [2, 1]}', (0, 1, 0)),
        ("Oslo", (0, 0, 0)),
    ],
)
def test_each_field_of_an_object_gets_its_own_mark(answer, parts):
    task = task_for("jsonFields", {}, '{"items": [1, 2], "to": {"city": "Oslo", "zip": 1}}')
    [found] = json_fields.grader(task)([Markers().parse(answer)])
    assert found.parts == dict(zip(("items", "to.city", "to.zip"), parts, strict=True))
    assert found.score == pytest.approx(sum(parts) / 3)


def test_a_field_that_is_invented_is_a_wrong_one_and_is_not_named():
    task = task_for("jsonFields", {}, '{"billing": true}')
    [found] = json_fields.grader(task)([Markers().parse('{"billing": true, "access": true}')])
    assert (found.score, found.parts) == (0.5, {"billing": 1})


@pytest.mark.parametrize(
    ("given", "wanted", "score"),
    [
        ({"parcel": 41, "verbose": False}, {"parcel": 41}, 1),
        ({"parcel": 41}, {"parcel": 41, "verbose": False}, 1),
        ({"parcel": 41, "verbose": True}, {"parcel": 41}, 0),
        ({"parcel": 41, "verbose": 0}, {"parcel": 41}, 0),
        ({"parcel": 41, "stops": [{"wait": 5}]}, {"parcel": 41, "stops": [{}]}, 1),
        ({}, {"parcel": 1}, 0),
    ],
)
def test_passing_a_default_is_the_same_call_as_leaving_it_out(given, wanted, score):
    stops = {"items": {"properties": {"wait": {"default": 5}}}}
    properties = {"parcel": {"default": 1}, "verbose": {"default": False}, "stops": stops}
    tool = {"name": "track", "parameters": {"properties": properties, "required": ["parcel"]}}
    call = {"function": {"name": "track", "arguments": wanted}}
    turns = [ASKED, {"role": "assistant", "content": "", "tool_calls": [call]}]
    said = Markers().parse(json.dumps({"name": "track", "arguments": given}))
    answer = replace(said, calls=read_calls(said.text, []))
    assert (
        tools.grade([({"messages": turns, "tools": [{"function": tool}]}, answer)]).score == score
    )


def test_a_schema_never_fetches_what_it_refers_to(endpoint):
    schema = json.dumps({"$ref": f"{endpoint.url}/schema.json"})
    mark = matching.json_schema(task_for("jsonSchema", {"schemaFile": "s.json"}, "", schema))
    with pytest.raises(SoupError, match="which is not in it"):
        mark("{}", "")
    assert endpoint.requests == []


def test_mode_collapse_is_the_share_of_the_commonest_answer():
    answers = [Markers().parse(text) for text in ("Yes", "no", "yes ", "maybe")]
    grade = probes.mode_collapse(task_for("modeCollapse", {}, ""))
    assert [row.score for row in grade(answers)] == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("Close enough.\nScore: 4", 0.8),
        ("**Score:** 2.5/5", 0.5),
        ('{"why": "fine", "score": 5}', 1),
        ("0", 0),
        ("<think>\nIs it 3?\n</think>\n\n4", 0.8),
        ("<think>\nPerhaps Score: 5", None),
        ("It says `Score: 5`, which is no answer.", None),
        ("Score: 6", None),
        ("Score: -1", None),
        ("Score: 4/10", None),
        ("I would give it 3", None),
        ("", None),
    ],
)
def test_only_a_grade_that_ends_a_reply_and_is_on_the_scale_counts(reply, grade):
    assert judge.read_grade(reply, 5) == grade


def calling(*cities, after=(ASKED,)):
    functions = [{"name": "weather", "arguments": {"city": city, "days": 2}} for city in cities]
    calls = [{"type": "function", "function": function} for function in functions]
    types = {"city": {"type": "string"}, "days": {"type": "integer"}}
    offered = [{"function": {"name": "weather", "parameters": {"properties": types}}}]
    return {
        "tools": offered,
        "messages": [*after, {"role": "assistant", "content": "", "tool_calls": calls}],
    }


OSLO = '{"name": "weather", "arguments": {"days": 2.0, "city": "Oslo"}}'
ROME = OSLO.replace("Oslo", "Rome")
QWEN = (
    "<function=weather><parameter=city>\n10\n</parameter><parameter=days>2</parameter></function>"
)
GLM = "<arg_key>city</arg_key><arg_value>Oslo</arg_value>\n<arg_key>days</arg_key><arg_value>2"
RESULT = (ASKED, {"role": "tool", "content": "rain"})


@pytest.mark.parametrize(
    ("turn", "answer", "parts"),
    [
        (calling("Oslo"), f"<tool_call>\n{OSLO}\n</tool_call>", {"single": 1, "name": 1}),
        (calling("Oslo"), OSLO.replace("arguments", "parameters"), {"single": 1, "name": 1}),
        (calling("Oslo"), f"<think>{ROME}</think>{OSLO}", {"single": 1, "name": 1}),
        (
            calling("Oslo"),
            '[TOOL_CALLS]weather[ARGS]{"city": "Oslo", "days": 2}',
            {"single": 1, "name": 1},
        ),
        (calling("10"), f"<tool_call>\n{QWEN}\n</tool_call>", {"single": 1, "name": 1}),
        (calling("10"), QWEN.removesuffix("</function>"), {"single": 0, "name": 0}),
        (
            calling("Oslo"),
            f"<tool_call>weather{GLM}</arg_value></tool_call>",
            {"single": 1, "name": 1},
        ),
        (calling("Oslo"), ROME, {"single": 0, "name": 1}),
        (calling("Oslo"), OSLO.replace("2.0", '"2"'), {"single": 0, "name": 1}),
        (calling("Oslo"), OSLO + OSLO, {"single": 0, "name": 0}),
        (calling("Oslo"), "It rains.", {"single": 0, "name": 0}),
        (calling("Oslo", "Rome"), f"[TOOL_CALLS][{ROME}, {OSLO}]", {"parallel": 1, "name": 1}),
        (calling("Oslo", "Rome"), OSLO, {"parallel": 0, "name": 0}),
        (calling(), 'Your profile is {"name": "Ann"}.', {"noCall": 1}),
        (calling(), OSLO, {"noCall": 0}),
        (calling(), '<tool_call>{"name": "wea', {"noCall": 0}),
        (calling(), "", {"noCall": 0}),
        (calling(after=RESULT), "It rains.", {"afterResult": 1}),
        (calling("Rome", after=RESULT), OSLO, {"afterResult": 0, "name": 1}),
    ],
)
def test_calls_are_compared_by_name_and_arguments(turn, answer, parts):
    said = Markers().parse(answer)
    found = tools.grade([(turn, replace(said, calls=read_calls(said.text, turn["tools"])))])
    assert (found.parts, found.score) == (parts, min(parts.values()))
