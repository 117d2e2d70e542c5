"""`rival.optimize`: GEPA searches for the rival's best system prompt, on training rows alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_json
from soupctl_crds.rival import Optimize
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.extras import require_extra
from soupctl_reconcilers.kinds.gate.rivals import Prompted, key_of
from soupctl_reconcilers.records.media import in_words
from soupctl_reconcilers.records.record import Record, Row
from soupctl_reconcilers.responders.endpoint import key_in
from soupctl_reconcilers.responders.responder import Reply
from soupctl_reconcilers.scoring import scores
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import Task

_PART = "system"
_MINIBATCH = 3
_MOST_TO_RANK = 100
_REFLECTION_TOKENS = 512


def found(rival: Prompted, task: Task) -> Prompted | None:
    """Return the rival under the prompt that it is to use, unless that is still to search for."""
    if not rival.rival.optimize:
        return rival
    best = rival.kept.said.get(_name(rival, task))
    return rival.under(best.text or None) if best else None


def most_requests(optimize: Optimize, is_the_rival: bool) -> int:
    """Return a bound for the rival, or for a reflector, which is asked once in a round."""
    return optimize.budget if is_the_rival else optimize.budget // (_MINIBATCH + 1)


def first_requests(rival: Prompted, task: Task) -> tuple[Prompted, Task]:
    """Return the rival and the rows with which a search begins. Raise if it cannot be made."""
    require_extra("optimize", "searching for a prompt")
    key_in(reflector.api_key_env if (reflector := rival.rival.reflector) else None)
    split = _split(rival, task)
    METRICS[task.check.metric].admit(replace(task, rows=[*split.to_rank, *split.to_learn_from]))
    rows = (*rival.practice, *task.conversations)
    if not rival.system and len({_system_of(record) for _, record in rows}) > 1:
        message = "the rows have system prompts of their own, and a search would replace them all"
        raise SoupError(message, "remove `optimize`, or give the rival a `system` to start from")
    return rival.under(_seed(rival) or None), replace(task, rows=split.to_rank)


def search(rival: Prompted, task: Task) -> Prompted:
    """Search, and keep the best prompt. After a kill it replays the replies that are kept."""
    from gepa.api import optimize

    first_requests(rival, task)
    task.progress.note(f"{task.check.name}: searching for the rival's best prompt")
    adapter = _Adapter(rival, task, split := _split(rival, task))
    result: Any = optimize(
        {_PART: _seed(rival)},
        split.to_learn_from,
        split.to_rank,
        adapter,  # type: ignore[arg-type]
        reflection_lm=adapter.reflect,
        reflection_minibatch_size=_MINIBATCH,
        skip_perfect_score=task.check.range == (0, 1),
        perfect_score=max(task.check.direction, 0),
        stop_callbacks=adapter.must_stop,
        logger=adapter,
    )
    if adapter.failure:
        raise adapter.failure
    rival.kept.add({_name(rival, task): Reply(text=(best := result.best_candidate[_PART]))})
    return rival.under(best or None)


@dataclass(frozen=True)
class _Split:
    to_rank: list[Row]
    """Every prompt that looks better is scored on all of these."""
    to_learn_from: list[Row]
    rows: int
    """How many rows the budget pays for, since one row may take several requests."""


def _split(rival: Prompted, task: Task) -> _Split:
    assert rival.rival.optimize is not None
    budget, questions = rival.rival.optimize.budget, METRICS[task.check.metric].questions
    rows = rival.practice[:budget]
    if len(rows) < 2 * _MINIBATCH:
        message = f"`optimize` needs {2 * _MINIBATCH} training rows, and {len(rows)} are at hand"
        raise SoupError(message, "remove it, or give the adapter's training data")
    requests = max(len(list(questions(replace(task, rows=[row])))) for row in rows)
    if (affordable := budget // requests) < 30:
        message = f"a row takes up to {requests:,} requests, which leaves too few for a search"
        raise SoupError(message, f"raise `budget` to {30 * requests:,}")
    ranked = min(len(rows) // 2, affordable // 6, _MOST_TO_RANK)
    return _Split(rows[:ranked], rows[ranked:], affordable)


@dataclass
class _Adapter:
    """What GEPA asks of the system whose prompt it evolves."""

    rival: Prompted
    task: Task
    split: _Split
    spent: int = 0
    failure: BaseException | None = None
    """GEPA goes on after some errors, and a rival that is away must end the search."""
    propose_new_texts: None = None

    def evaluate(
        self, batch: Sequence[Row], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        from gepa.core.adapter import EvaluationBatch

        task, score = replace(self.task, rows=batch), METRICS[self.task.check.metric].score_answers
        assert score is not None
        with self._spending(len(batch)):
            marks = score(task, self.rival.under(candidate[_PART] or None)).rows
        traces = [
            {
                "Inputs": "\n".join(in_words(t) for t in row["messages"] if t["role"] == "user"),
                "Generated Outputs": mark.shown["output"],
                "Feedback": f"It scored {mark.score:g}. The right answer is: {task.expected(row)}",
            }
            for mark, (_, row) in zip(marks, batch, strict=True)
        ]
        worst = min(task.check.direction, 0)
        gains = [worst if mark.unfinished else task.check.direction * mark.score for mark in marks]
        return EvaluationBatch(traces, gains, traces if capture_traces else None)

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> dict[str, Any]:
        return {_PART: eval_batch.trajectories}

    def reflect(self, prompt: Any) -> str:
        with self._spending(1):
            return self.rival.reflect(prompt, _REFLECTION_TOKENS)

    def must_stop(self, gepa_state: object) -> bool:
        """Stop while the budget still holds, since GEPA's own limit is checked after a round."""
        a_round = 2 * _MINIBATCH + 1 + len(self.split.to_rank)
        return bool(self.failure) or self.spent + a_round > self.split.rows

    def log(self, message: str) -> None:
        """Say nothing, as GEPA's log quotes prompts."""

    @contextmanager
    def _spending(self, rows: int) -> Iterator[None]:
        if self.failure:
            raise self.failure
        self.spent += rows
        try:
            yield
        except (SoupError, OSError, Cancelled) as error:
            self.failure = error
            raise


def _seed(rival: Prompted) -> str:
    return rival.system or _system_of(rival.practice[0][1])


def _system_of(record: Record) -> str:
    return "\n\n".join(turn["content"] for turn in record["messages"] if turn["role"] == "system")


def _name(rival: Prompted, task: Task) -> str:
    """Digest all that decides the search, which is not the rows that the check scores."""
    return digest_json([key_of(rival.gate, rival.pool), scores.method(task.check, task.file)])
