"""Learns a template's markers from what it makes of made-up turns."""

import re
from os.path import commonprefix

from soupctl_reconcilers.grading.turns import TAG, Markers
from soupctl_reconcilers.llm.data.template import (
    ANSWERED,
    ASKED,
    KEY,
    NAME,
    QUESTION,
    TEXT,
    THOUGHT,
    VALUE,
    Template,
    UnusableRowError,
    calling,
    offering,
)

_PAIRINGS = (
    (r"([<\[\u25c1]\|?)/([\w:]+\|?[>\]\u25b7])", r"\1\2"),
    (r"<(\w+)\|>", r"<|\1>"),
    (r"<\|end_(\w+)\|>", r"<|begin_\1|>"),
    (r"<\|END_(\w+)\|>", r"<|START_\1|>"),
)
"""The ways to spell a closing tag, each with that of its opening one."""
_OF_THOUGHT = re.compile("think|thought|reason", re.IGNORECASE)


def learn_markers(template: Template, stop: re.Pattern[str]) -> Markers:
    try:
        prompt = template.prompt([ASKED]).partition(QUESTION)[2]
    except UnusableRowError:
        return Markers()
    before, _, after = template.probe(ANSWERED).partition(TEXT)
    ahead, thought, behind = template.probe(ANSWERED | {"reasoning_content": THOUGHT}).partition(
        THOUGHT
    )
    header = shared_start(prompt, before, *[ahead] * bool(thought))
    lead, trail = before.removeprefix(header).strip(), stop.split(after)[0].strip()
    if thought:
        between = behind.partition(TEXT)[0]
        lead = "" if between.strip() in lead else lead
        close = between.removesuffix(lead)
        return Markers(_opener(ahead, header), close, lead, trail, native=True)
    pair = _before_a_call(template, header) or _prefilled(prompt.removeprefix(header))
    if pair:
        return Markers(*pair, trail=trail, native=True)
    lead = lead if header == prompt else ""
    if pair := _mentioned(template):
        lead = Markers(*pair).split(lead)[1] or ""
        return Markers(*pair, lead, trail, native=True)
    return Markers(lead=lead, trail=trail)


def shared_start(*renderings: str) -> str:
    """What they all begin with, short of a tag that they share only part of."""
    shared = commonprefix(renderings)  # noqa: RUF071  (by character is meant)
    tags = (tag for text in renderings for tag in TAG.finditer(text))
    return shared[
        : min((t.start() for t in tags if t.start() < len(shared) < t.end()), default=None)
    ]


def _opener(ahead: str, header: str) -> str:
    """Where every turn opens a thought, the opener is the header's own end."""
    if ahead.startswith(header) and (own := ahead.removeprefix(header)).strip():
        return own
    last = re.search(rf"(?:{TAG.pattern})[^<\[]*$", ahead) or re.search(r"\S*\s*$", ahead)
    assert last is not None
    return last[0]


def _before_a_call(template: Template, header: str) -> tuple[str, str] | None:
    """Some templates keep only the reasoning that leads to a tool call."""
    call = calling({KEY: VALUE})
    rendered = template.probe(call | {"reasoning_content": THOUGHT}, offering(call))
    ahead, thought, behind = rendered.partition(THOUGHT)
    close = re.match(rf"\s*(?:{TAG.pattern})\s*", behind.partition(NAME)[0])
    return (_opener(ahead, header), close[0]) if thought and close else None


def _prefilled(prefill: str) -> tuple[str, str] | None:
    """From a generation prompt that opens a thought, or holds an empty one."""
    tags = list(TAG.finditer(prefill))
    if len(tags) == 2:
        return prefill[: tags[1].start()], prefill[tags[1].start() :]
    if len(tags) == 1 and (tag := tags[0][0])[1] not in "/|" and tag == prefill.strip():
        return prefill, f"\n{tag[0]}/{tag[1:]}\n\n"
    return None


def _mentioned(template: Template) -> tuple[str, str] | None:
    """For a template that writes no reasoning: tags of its own or of its tokenizer that are named
    for it, or between which it drops the text."""
    usual, text = Markers(), " ".join([template.source(), *template.tokenizer.get_added_vocab()])
    if usual.close.strip() in text:
        return usual.open, usual.close
    for closing, opening in _PAIRINGS:
        for found in re.finditer(closing, text):
            start, end = found.expand(opening), found[0]
            said = template.probe(ANSWERED | {"content": start + THOUGHT + end + TEXT})
            if _OF_THOUGHT.search(end) or (TEXT in said and THOUGHT not in said):
                return start, end
    return None
