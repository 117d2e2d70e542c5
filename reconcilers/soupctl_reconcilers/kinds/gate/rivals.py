"""A check's rival: who it is, how it is prompted, and what it is still to be asked."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from statistics import fmean
from typing import TYPE_CHECKING

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.endpoints import ModelRef
from soupctl_crds.gate import Check, GateSpec
from soupctl_crds.identity import digest_json
from soupctl_crds.rival import Rival
from soupctl_reconcilers.answers import Answers, ask, inputs_of, responder
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import AnyResource, Catalog, Context, grouped, lineage
from soupctl_reconcilers.grading.turns import Answer, last_answer
from soupctl_reconcilers.kinds.gate.rows import Pool
from soupctl_reconcilers.outputs import DatasetOutputs, ModelOutputs
from soupctl_reconcilers.outputs.gate import Requests
from soupctl_reconcilers.records.labels import MOST_LABELS
from soupctl_reconcilers.records.prompts import gist
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.records.sample import by_prompt
from soupctl_reconcilers.responders.responder import Reply, Responder, prompt_of
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import Scored, Task, with_answer
from soupctl_reconcilers.store.builds import read_build
from soupctl_reconcilers.store.store import Store

if TYPE_CHECKING:
    from soupctl_reconcilers.llm.data.encoder import Encoder

GROUP = "rival"
_CANDIDATES = 2000
_MOST_UNANSWERED = 0.05


def inputs(spec: GateSpec, adapter: Address, catalog: Catalog) -> dict[str, Address]:
    """Return the models and adapters that a gate's rivals and their reflectors need."""
    found: dict[str, Address] = {}
    for index, check in enumerate(spec.checks):
        at = ("spec", "checks", index, "rival")
        if check.rival and check.rival.adapter == adapter.name:
            raise SoupError(f"{adapter} would be its own rival", "give it another gate", field=at)
        for ref in check.rival.models if check.rival else ():
            place = at if ref is check.rival else (*at, "optimize", "reflector")
            found |= {_roles(ref) + r: a for r, a in inputs_of(ref, catalog, place).items()}
        if check.rival and check.rival.adapter:
            declared = lineage.declared_data(catalog, Address.of("adapter", check.rival.adapter))
            found |= grouped(f"{_roles(check.rival)}declared", declared)
    return found


def key_of(gate: AnyResource, pool: Pool) -> str | None:
    """Return a digest of who the rival is and how it is prompted, once its inputs are built."""
    if not (rival := pool.check.rival):
        return None
    who = [_who(ref, gate) for ref in rival.models]
    shown = pool.training_digests if rival.examples or rival.optimize else []
    budget = rival.optimize.budget if rival.optimize else None
    who += (gate.upstream[role].digest for role in gate.roles(f"{_roles(rival)}declared"))
    return digest_json([who, rival.system, rival.examples, budget, shown]) if all(who) else None


def base_of(gate: AnyResource, check: Check) -> ModelOutputs | None:
    """Return that of its rival, unless that is an endpoint."""
    rival = check.rival
    return gate.known(f"{_roles(rival)}model", ModelOutputs) if rival and not rival.url else None


def answers_key(gate: AnyResource, rival: Rival) -> str:
    return _who(rival, gate) or digest_json(None)


def trained_on(gate: AnyResource, rival: Rival, store: Store) -> Iterator[DatasetOutputs]:
    """Yield what a rival that is an adapter was trained on, or declares that it was."""
    record = gate.upstream[f"{_roles(rival)}adapter"].build if rival.adapter else None
    if record and store.has(record):
        yield from read_build(store, record).training_data()
    for role in gate.roles(f"{_roles(rival)}declared"):
        yield gate.input(role, DatasetOutputs)


def sources(gate: AnyResource, pool: Pool) -> list[str]:
    """Return the digests of the rows that a rival is sent, and of its weights, for a purge."""
    rival = pool.check.rival
    assert rival is not None
    shown = (
        (*pool.trained, *pool.declared, *pool.attested) if rival.examples or rival.optimize else ()
    )
    adapters = (gate.upstream[f"{_roles(ref)}adapter"] for ref in rival.models if ref.adapter)
    return [*(data.digest for data in (*pool.scored, *shown)), *(str(a.digest) for a in adapters)]


@dataclass
class Prompted(Responder):
    """A rival behind its own prompt. No request that the store has a reply to is made again."""

    gate: AnyResource
    pool: Pool
    context: Context
    kept: Answers[Reply]
    examples: Sequence[Row]
    system: str | None
    used: dict[str, Reply] = field(default_factory=dict)
    """The replies that it has given, paid for now or before."""

    @classmethod
    def of(cls, gate: AnyResource, pool: Pool, context: Context) -> "Prompted":
        rival = pool.check.rival
        assert rival is not None
        kept = Answers(Reply, answers_key(gate, rival), context, sources(gate, pool))
        examples = _varied(_lowest(pool, context), rival.examples) if rival.examples else []
        if len(examples) < rival.examples:
            message = f"the rival is to be shown {count(rival.examples, 'training row')}"
            raise SoupError(f"{message}, and {len(examples):,} are at hand", "lower `examples`")
        return cls(gate, pool, context, kept, examples, rival.system)

    @property
    def rival(self) -> Rival:
        assert self.pool.check.rival is not None
        return self.pool.check.rival

    def under(self, system: str | None) -> "Prompted":
        return replace(self, system=system, used={})

    @cached_property
    def practice(self) -> list[Row]:
        """Return the training rows on which a prompt may be tried, which are not its examples."""
        return [row for row in _lowest(self.pool, self.context) if row not in self.examples]

    def answers(self, rows: Sequence[Row], max_tokens: int, to_think: int = 0) -> list[Answer]:
        """An endpoint's refusal is no answer, and nor is a reply that broke off unasked."""
        if not self.rival.url:
            return super().answers(
                rows, max_tokens, to_think if self._encoder().chat.markers.native else 0
            )
        is_limited = self.pool.check.max_new_tokens is not None
        return [
            replace(each, unfinished=not (each.reply and (each.stopped or is_limited)))
            for each in super().answers(rows, max_tokens)
        ]

    def replies(
        self, prompts: Sequence[Record], max_tokens: int | None
    ) -> Iterator[dict[int, Reply]]:
        """An endpoint may reason unseen, so only `maxNewTokens` cuts it off."""
        asked = [(digest_json(prompt), prompt) for prompt in map(self._prompted, prompts)]
        limit = self.pool.check.max_new_tokens if self.rival.url else max_tokens
        self.used |= self._ask(self.rival, dict(asked), limit)
        yield {at: self.used[name] for at, (name, _) in enumerate(asked)}

    def score(self, task: Task) -> Scored:
        """Raise if it leaves so many rows unanswered that beating it would show nothing."""
        score, rows = METRICS[task.check.metric].score_answers, count(len(task.rows), "row")
        assert score is not None
        task.progress.note(f"{task.check.name}: scoring the rival {self.rival.name} on {rows}")
        scored = score(task, self)
        if (left := sum(row.unfinished for row in scored.rows)) > _MOST_UNANSWERED * len(task.rows):
            raise SoupError(
                f"the rival refused or was cut off on {left:,} of {rows}, so it is no measure",
                "see why it does, and raise or remove any `maxNewTokens`",
            )
        return replace(scored, decoding=None, header={"system": self.system})

    def reflect(self, text: str, max_tokens: int) -> str:
        """Ask the reflector. Its reply quotes training rows, so it is kept with the rival's."""
        ref = self.rival.reflector or self.rival
        prompt = Record(messages=[Message(role="user", content=text)])
        name = digest_json([_who(ref, self.gate), prompt])
        return self._ask(ref, {name: prompt}, None if ref.url else max_tokens)[name].text

    def unasked(self, task: Task) -> set[str]:
        """Return the digests of the requests that scoring these rows would make of an endpoint."""
        questions = METRICS[task.check.metric].questions(task)
        names = (digest_json(self._prompted(prompt_of(record))) for _, record in questions)
        return {name for name in names if not self._said(name, task.check.max_new_tokens)}

    def require_room(self, task: Task) -> None:
        """Raise if a local rival's context cannot hold its prompt."""
        from soupctl_reconcilers.llm.data.encoder import encode_rows
        from soupctl_reconcilers.llm.model.loading import context_length

        encoder, questions = self._encoder(), METRICS[task.check.metric].questions(task)
        longest = max(questions, key=lambda row: len(str(row[1])))
        [(_, prompt)] = encode_rows([(longest[0], self._prompted(longest[1]))], encoder.prompt)
        if len(prompt.ids) >= (room := context_length(encoder.base)):
            message = f"the rival's prompt has {len(prompt.ids):,} tokens, and its context {room:,}"
            raise SoupError(message, "lower `examples`, or shorten `system`")

    def requests(self) -> Requests | None:
        """Sum up what the replies that it has given took."""
        if not (each := [reply.usage for reply in self.used.values() if reply.usage]):
            return None
        seconds = sorted(usage.seconds for usage in each)
        counted = [(u.input_tokens, u.output_tokens or 0) for u in each if u.input_tokens]
        means = [round(fmean(n), 2) for n in zip(*counted, strict=True)]
        asked, said = means if len(counted) == len(each) else (None, None)
        return Requests(
            count=len(each),
            median_seconds=seconds[len(each) // 2],
            p95_seconds=seconds[len(each) * 95 // 100],
            input_tokens=asked,
            output_tokens=said,
        )

    def _ask(
        self, ref: ModelRef, prompts: dict[str, Record], limit: int | None
    ) -> dict[str, Reply]:
        """A reply that was cut off is kept only for that limit, and an empty one not at all."""
        replies = {name: said for name in prompts if (said := self._said(name, limit))}
        if due := {name: prompt for name, prompt in prompts.items() if name not in replies}:
            model = responder(ref, self.gate, self.context, _roles(ref))
            for batch in ask(ref, model, due, limit, self.context.progress):
                replies |= batch
                if worth_keeping := {
                    f"{name} {limit}" if said.is_cut_off else name: said
                    for name, said in batch.items()
                    if (limit if said.is_cut_off else said.text or said.calls)
                }:
                    self.kept.add(worth_keeping)
        return replies

    def _said(self, name: str, limit: int | None) -> Reply | None:
        return self.kept.said.get(name) or self.kept.said.get(f"{name} {limit}")

    def _prompted(self, prompt: Record) -> Record:
        own, turns = _apart(prompt["messages"])
        system = [Message(role="system", content=self.system)] if self.system else own
        shown = (turn for _, record in self.examples for turn in _shown(record))
        asked = Record(messages=[*system, *shown, *turns])
        return asked | {"tools": prompt["tools"]} if "tools" in prompt else asked

    def _encoder(self) -> "Encoder":
        from soupctl_reconcilers.llm.data.encoder import encoder_for

        model = self.gate.input(f"{_roles(self.rival)}model", ModelOutputs)
        return encoder_for(open_base(model, self.context))


def _roles(ref: ModelRef) -> str:
    return f"{GROUP}/{'adapter' if ref.adapter else 'model'}/{ref.name}/"


def _who(ref: ModelRef, gate: AnyResource) -> str | None:
    if ref.url:
        return digest_json([GROUP, ref.url, ref.model])
    digests = [
        gate.upstream[role].digest
        for role in (_roles(ref) + r for r in ("adapter", "model"))
        if role in gate.upstream
    ]
    return digest_json([GROUP, *digests]) if all(digests) else None


def _apart(turns: list[Message]) -> tuple[list[Message], list[Message]]:
    """Return the system turns, and the others."""
    return [t for t in turns if t["role"] == "system"], [t for t in turns if t["role"] != "system"]


def _shown(example: Record) -> Iterator[Message]:
    """Yield its turns. An API takes no call that is left without a result."""
    yield from _apart(example["messages"])[1]
    if calls := example["messages"][-1].get("tool_calls"):
        yield from (Message(role="tool", content="ok") for _ in calls)
        yield Message(role="assistant", content="Done.")


def _lowest(pool: Pool, context: Context) -> list[Row]:
    """Return a stable sample of the training rows with a good answer, in which every label is."""
    rows = (
        (number, with_answer(record, record.get("chosen", [])))
        for number, record in pool.training_rows(context)
        if "messages" in record and record.get("label", True)
    )
    cut = ((n, r | {"messages": r["messages"][: last_answer(r) + 1]}) for n, r in rows)
    of_each = dict[str, Row]()

    def noted(row: Row) -> Row:
        answer = gist(row[1]["messages"][-1])
        if len(of_each) <= MOST_LABELS:
            of_each[answer] = min(of_each.get(answer, row), row, key=by_prompt)
        return row

    lowest = heapq.nsmallest(
        _CANDIDATES, (noted(r) for r in cut if r[1]["messages"]), key=by_prompt
    )
    rare = of_each.keys() - {gist(record["messages"][-1]) for _, record in lowest}
    return lowest + (
        [of_each[each] for each in sorted(rare)] if len(of_each) <= MOST_LABELS else []
    )


def _varied(rows: Iterable[Row], most: int) -> list[Row]:
    """Take one row for each answer before a second for any, so that every label is shown."""
    by_answer = defaultdict(list)
    for row in rows:
        by_answer[gist(row[1]["messages"][-1])].append(row)
    return list(islice(filter(None, chain(*zip_longest(*by_answer.values()))), most))
