"""Rewards for answers. Reading and checking a file runs none of it; only `compiled` does."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from math import inf
from pathlib import Path
from statistics import fmean

from soupctl_crds.diagnostics import FieldPath, SoupError
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_crds.training import Reward
from soupctl_reconcilers.grading import user_functions
from soupctl_reconcilers.grading.json_answers import json_type
from soupctl_reconcilers.grading.numbers import final_number
from soupctl_reconcilers.grading.patterns import is_found
from soupctl_reconcilers.grading.turns import Answer, Markers, is_trained
from soupctl_reconcilers.grading.words import composed, contains
from soupctl_reconcilers.grading.workspace_files import Loads, read_text
from soupctl_reconcilers.records.record import Record

_TRIED, _LISTED = 16, 200
_HINT = "mend it; a kept column must be in the reward's `columns`"


def read_sources(
    rewards: Sequence[Reward], root: Path, at: FieldPath = ("spec", "train", "rewards")
) -> dict[str, str]:
    sources = {}
    for index, reward in enumerate(rewards):
        if reward.function:
            try:
                sources[reward.file] = read_text(root, reward.file)
                user_functions.require_function(sources[reward.file], reward.file, reward.name)
            except SoupError as error:
                raise error.at((*at, index, "function")) from None
    return sources


def code_digests(
    rewards: Sequence[Reward], sources: Mapping[str, str], role: str = "reward"
) -> dict[str, str]:
    return {
        f"{role}.{index}": digest_json([digest_bytes(sources[reward.file].encode()), reward.name])
        for index, reward in enumerate(rewards)
        if reward.function
    }


def compiled(
    rewards: Sequence[Reward], sources: Mapping[str, str], loads: Loads
) -> Callable[[Answer, Record], float]:
    """Return the weighted sum of the rewards."""
    functions = {
        reward: user_functions.load(sources[reward.file], reward.file, reward.name, loads, _HINT)
        for reward in rewards
        if reward.function
    }

    def one(reward: Reward, answer: Answer, record: Record) -> float:
        expected = _expected(record)
        if reward.builtin:
            return _builtin(reward, answer, Markers().text_of(expected).strip())
        return functions[reward](
            answer.content, expected, _row(record, reward), "a sampled answer"
        ).score

    return lambda answer, record: sum(each.weight * one(each, answer, record) for each in rewards)


def shortcuts(
    rewards: Sequence[Reward], sources: Mapping[str, str], loads: Loads, rows: Iterable[Record]
) -> Iterator[str]:
    """Yield words for each reward that pays as well for a lazy answer as for the right one."""
    records = list(islice(rows, _LISTED))
    right = [Markers().text_of(_expected(record)).strip() for record in records]
    asked = ([t["content"] for t in r["messages"] if t["role"] == "user"] or [""] for r in records)
    lazy = {"an empty answer": [""] * _TRIED, "echoing the prompt": [each[-1] for each in asked]}
    if len(set(right)) > 1:
        lazy["listing every answer"] = ["\n".join(dict.fromkeys(right))] * _TRIED
    for reward in rewards:
        score = compiled([reward], sources, loads)

        pay = {}
        for what, answers in {"the right answer": right, **lazy}.items():
            try:
                pay[what] = fmean(map(score, (Answer(t, t) for t in answers[:_TRIED]), records))
            except SoupError:
                yield f"the reward `{reward.name}` fails on {what}"
        earned = pay.pop("the right answer", inf)
        if ways := " or ".join(what for what, paid in pay.items() if paid >= earned):
            yield f"the reward `{reward.name}` pays as well for {ways} as for the right answer"


def _expected(record: Record) -> str:
    *_, last = "", *(turn["content"] for turn in record["messages"] if is_trained(turn))
    return last


def _row(record: Record, reward: Reward) -> Record:
    """Leave out each kept column that is outside the adapter's identity."""
    return record | {"kept": {name: record["kept"][name] for name in reward.columns}}


def _builtin(reward: Reward, answer: Answer, expected: str) -> float:
    if answer.unfinished and reward.builtin != "regex":
        return 0
    match reward.builtin:
        case "exactMatch":
            return composed(answer.reply.strip()) == composed(expected)
        case "contains":
            return contains(answer.text, expected)
        case "numeric":
            given = final_number(answer.text)
            return given is not None and given == final_number(expected)
        case "jsonValid":  # A bare number would be too easy a way to the reward.
            return json_type(answer.reply) in (dict, list)
        case _:
            return is_found(reward.pattern or "", answer.content)
