"""Metrics that generate nothing: they ask how likely the model finds given answers."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from soupctl_reconcilers.grading.turns import last_answer
from soupctl_reconcilers.grading.words import composed
from soupctl_reconcilers.records.prompts import fold, gist
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.scoring.metrics.metric import Metric, RowScore, Scored, Task, with_answer

Losses = Sequence[tuple[float, int]]
"""For each conversation that a row gives rise to, its summed loss and its count of tokens."""


def by_likelihood(
    variants: Callable[[Task], list[list[Record]]],
    grade: Callable[[Task, Record, Losses], RowScore],
    **traits: Any,
) -> Metric:
    def flat(task: Task, groups: list[list[Record]]) -> list[Row]:
        return [
            (n, each) for (n, _), group in zip(task.rows, groups, strict=True) for each in group
        ]

    def admit(task: Task) -> None:
        from soupctl_reconcilers.llm.data.encoder import encode_rows, encoder_for

        encode_rows(flat(task, variants(task)), encoder_for(task.model).sequences)

    def score(task: Task, model: Local) -> Scored:
        groups = variants(task)
        losses = iter(model.losses(flat(task, groups)))
        return Scored(
            [
                grade(task, record, list(islice(losses, len(group))))
                for (_, record), group in zip(task.conversations, groups, strict=True)
            ]
        )

    return Metric(admit, score, **traits)


def as_written(task: Task) -> list[list[Record]]:
    return [[record] for _, record in task.conversations]


def mean_loss(task: Task, record: Record, losses: Losses) -> RowScore:
    [(total, tokens)] = losses
    return RowScore(total / tokens, tokens)


def each_choice(task: Task) -> list[list[Record]]:
    rows = task.conversations
    task.refuse((n for n, r in rows if "messages" not in r), "it is raw text", "use questions")
    task.refuse(
        (number for number, record in rows if "label" in record),
        "its answer is labelled good or bad, and so need not be the right one",
        "use `metric: preferenceAccuracy`, or name a `dataset` of right answers",
    )
    task.refuse(
        (number for number, record in rows if len(_choices(task, record)) < 2),
        f"`{task.check.choices_column}` is not a list of two or more answers",
        'write it as `["...", "..."]`',
    )
    task.refuse(
        (n for n, record in rows if _right(task, record) not in _choices(task, record)),
        "the expected answer is not among the choices",
        "write it out as it is listed, and not as its letter or number",
    )
    return [
        [
            with_answer(_up_to(record, last_answer(record)), [{"role": "assistant", "content": c}])
            for c in _choices(task, record)
        ]
        for _, record in rows
    ]


def likeliest_choice(task: Task, record: Record, losses: Losses) -> RowScore:
    """Earlier turns add the same loss to every choice. A tie is not a right answer."""
    totals = {c: total for c, (total, _) in zip(_choices(task, record), losses, strict=True)}
    best = [choice for choice, total in totals.items() if total <= min(totals.values())]
    shown = {"output": " | ".join(best), "losses": totals}
    return RowScore(float(best == [_right(task, record)]), shown=shown)


def commonest_choice(task: Task, answers: Sequence[Message]) -> list[RowScore]:
    """Score taking whichever of a row's choices was most often the answer in training."""
    counts = Counter(map(gist, answers))
    losses = ([(-counts[fold(c)], 1) for c in _choices(task, r)] for _, r in task.conversations)
    graded = zip(task.conversations, losses, strict=True)
    return [RowScore(likeliest_choice(task, record, each).score) for (_, record), each in graded]


def both_sides(task: Task) -> list[list[Record]]:
    """The chosen, the rejected, and any answers in the prompt, whose loss is in both."""
    task.refuse(
        (number for number, record in task.rows if "chosen" not in record),
        "it is not a preference pair",
        "name a `dataset` with `chosen` and `rejected` answers, or with good and bad ones",
    )
    return [
        [
            *(with_answer(record, side) for side in (record["chosen"], record["rejected"])),
            *([_up_to(record, last_answer(record) + 1)] if last_answer(record) >= 0 else []),
        ]
        for _, record in task.rows
    ]


def prefers_chosen(task: Task, record: Record, losses: Losses) -> RowScore:
    """Compare per token, since a sum would prefer whichever answer is shorter."""
    shared, shared_tokens = losses[2] if len(losses) > 2 else (0, 0)
    chosen, rejected = ((total - shared) / (n - shared_tokens) for total, n in losses[:2])
    shown = {"losses": {"chosen": chosen, "rejected": rejected}}
    return RowScore(float(chosen < rejected), shown=shown)


def commoner_side(task: Task, answers: Sequence[Message]) -> list[RowScore]:
    """Score preferring the answer that was more often preferred, and else tossing a coin."""
    counts = Counter(map(gist, answers))
    leads = (counts[gist(r["chosen"][-1])] - counts[gist(r["rejected"][-1])] for _, r in task.rows)
    return [RowScore(0.5 if lead == 0 else float(lead > 0)) for lead in leads]


def _up_to(record: Record, end: int) -> Record:
    return with_answer(record | {"messages": []}, record["messages"][:end])


def _choices(task: Task, record: Record) -> list[str]:
    listed: object = list(task.check.choices)
    if column := task.check.choices_column:
        try:
            listed = json.loads(record["kept"][column], parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            return []
    if not isinstance(listed, list) or not all(isinstance(each, str) for each in listed):
        return []
    return sorted({composed(choice.strip()) for choice in listed})


def _right(task: Task, record: Record) -> str:
    return composed(task.expected(record).strip())
