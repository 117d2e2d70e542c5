"""GRPO's rewards. Reading and checking a file runs none of it; only `compiled` does."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_crds.training import Reward
from soupctl_reconcilers.grading import user_functions
from soupctl_reconcilers.grading.answers import final_number, is_json, read_text
from soupctl_reconcilers.records.record import Record

_HINT = "mend it; a kept column must be in the reward's `columns`"


def read_sources(rewards: Sequence[Reward], root: Path) -> dict[str, str]:
    sources = {}
    for index, reward in enumerate(rewards):
        if reward.function:
            try:
                sources[reward.file] = read_text(root, reward.file)
                user_functions.require_function(sources[reward.file], reward.file, reward.name)
            except SoupError as error:
                raise error.at(("spec", "train", "rewards", index, "function")) from None
    return sources


def code_digests(rewards: Sequence[Reward], sources: Mapping[str, str]) -> dict[str, str]:
    return {
        f"reward.{index}": digest_json([digest_bytes(sources[reward.file].encode()), reward.name])
        for index, reward in enumerate(rewards)
        if reward.function
    }


def compiled(
    rewards: Sequence[Reward], sources: Mapping[str, str]
) -> Callable[[str, Record], float]:
    """The weighted sum of the rewards."""
    functions = [
        user_functions.load(sources[reward.file], reward.file, reward.name, _HINT)
        if reward.function
        else partial(_builtin, reward)
        for reward in rewards
    ]

    def total(output: str, record: Record) -> float:
        *_, expected = (
            turn["content"] for turn in record["messages"] if turn["role"] == "assistant"
        )
        return sum(
            reward.weight * function(output, expected, _row(record, reward), "a sampled answer")
            for reward, function in zip(rewards, functions, strict=True)
        )

    return total


def _row(record: Record, reward: Reward) -> Record:
    """With no kept column that is outside the adapter's identity."""
    return record | {"kept": {name: record["kept"][name] for name in reward.columns}}


def _builtin(reward: Reward, output: str, expected: str, *_: object) -> float:
    answer = expected.strip()
    match reward.builtin:
        case "exactMatch":
            return output.strip() == answer
        case "contains":
            return answer in output
        case "numeric":
            return (given := final_number(output)) is not None and given == final_number(answer)
        case "jsonValid":  # A bare number would be too easy a way to the reward.
            return output.lstrip().startswith(("{", "[")) and is_json(output)
        case _:
            return re.search(reward.pattern or "", output) is not None
