"""A check's rival: who it is, how it is prompted, and what it is still to be asked."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, zip_longest
from statistics import fmean

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.endpoints import ModelRef
from soupctl_crds.gate import GateSpec
from soupctl_crds.identity import digest_json
from soupctl_crds.rival import Rival
from soupctl_reconcilers.answers import Answers, inputs_of, responder
from soupctl_reconcilers.contract import AnyResource, Catalog, Context
from soupctl_reconcilers.grading.turns import Answer, last_answer
from soupctl_reconcilers.kinds.gate.rows import Pool
from soupctl_reconcilers.outputs.gate import Requests
from soupctl_reconcilers.records.prompts import gist
from soupctl_reconcilers.records.record import Message, Record, Row
from soupctl_reconcilers.records.sample import by_prompt
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.responders.responder import Reply, Responder, prompt_of
from soupctl_reconcilers.scoring.metrics import METRICS
from soupctl_reconcilers.scoring.metrics.metric import Task, with_answer

GROUP = "rival"
_CANDIDATES = 2000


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
    return found


def key_of(gate: AnyResource, pool: Pool) -> str | None:
    """Return a digest of who the rival is and how it is prompted, once its inputs are built."""
    if not (rival := pool.check.rival):
        return None
    who = [_who(ref, gate) for ref in rival.models]
    shown = pool.training_digests if rival.examples or rival.optimize else []
    budget = rival.optimize.budget if rival.optimize else None
    return digest_json([who, rival.system, rival.examples, budget, shown]) if all(who) else None


def record_of(gate: AnyResource, rival: Rival) -> str | None:
    """Return the digest of its build's record, if it is an adapter."""
    return gate.upstream[f"{_roles(rival)}adapter"].build if rival.adapter else None


def weights_of(gate: AnyResource, rival: Rival) -> list[str]:
    adapters = (f"{_roles(ref)}adapter" for ref in rival.models if ref.adapter)
    return [str(gate.upstream[role].digest) for role in adapters]


@dataclass
class Prompted(Responder):
    """A rival behind its own prompt. No request that the store has a reply to is made again."""

    gate: AnyResource
    pool: Pool
    context: Context
    kept: Answers
    examples: Sequence[Row]
    system: str | None
    used: dict[str, Reply] = field(default_factory=dict)
    """The replies that it has given, paid for now or before."""

    @classmethod
    def of(cls, gate: AnyResource, pool: Pool, context: Context) -> "Prompted":
        rival = pool.check.rival
        assert rival is not None
        kept = Answers(_who(rival, gate) or digest_json(None), context)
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
        return super().answers(rows, max_tokens, to_think if self._thinks() else 0)

    def replies(
        self, prompts: Sequence[Record], max_tokens: int | None
    ) -> Iterator[dict[int, Reply]]:
        """An endpoint may reason unseen, so only `maxNewTokens` cuts it off."""
        asked = [(digest_json(prompt), prompt) for prompt in map(self._prompted, prompts)]
        self._ask(
            self.rival,
            dict(asked),
            self.pool.check.max_new_tokens if self.rival.url else max_tokens,
        )
        self.used |= {name: reply for name, _ in asked if (reply := self._said(name))}
        yield {at: self.used[name] for at, (name, _) in enumerate(asked)}

    def reflect(self, text: str, max_tokens: int) -> str:
        """Ask the reflector. Its reply quotes training rows, so it is kept with the rival's."""
        ref = self.rival.reflector or self.rival
        prompt = Record(messages=[Message(role="user", content=text)])
        name = digest_json([_who(ref, self.gate), prompt])
        self._ask(ref, {name: prompt}, None if ref.url else max_tokens)
        return said.text if (said := self._said(name)) else ""

    def unasked(self, task: Task) -> set[str]:
        """Return the digests of the requests that scoring these rows would make."""
        questions = METRICS[task.check.metric].questions(task)
        names = (digest_json(self._prompted(prompt_of(record))) for _, record in questions)
        return {name for name in names if not self._said(name)}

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

    def _ask(self, ref: ModelRef, prompts: dict[str, Record], max_tokens: int | None) -> None:
        if due := {name: prompt for name, prompt in prompts.items() if not self._said(name)}:
            model = responder(ref, self.gate, self.context, _roles(ref))
            self.kept.ask(ref, model, due, max_tokens, self._if_cut_off)

    def _said(self, name: str) -> Reply | None:
        return self.kept.said.get(name) or self.kept.said.get(name + self._if_cut_off)

    @property
    def _if_cut_off(self) -> str:
        """A reply that was cut off stands only until `maxNewTokens` changes."""
        return f" cut at {self.pool.check.max_new_tokens}"

    def _prompted(self, prompt: Record) -> Record:
        own, turns = _apart(prompt["messages"])
        system = [Message(role="system", content=self.system)] if self.system else own
        shown = (turn for _, record in self.examples for turn in _apart(record["messages"])[1])
        asked = Record(messages=[*system, *shown, *turns])
        return asked | {"tools": prompt["tools"]} if "tools" in prompt else asked

    def _thinks(self) -> bool:
        from soupctl_reconcilers.llm.data.encoder import encoder_for

        model = responder(self.rival, self.gate, self.context, _roles(self.rival))
        return isinstance(model, Local) and encoder_for(model.base).chat.markers.native


def _roles(ref: ModelRef) -> str:
    return f"{GROUP}/{'adapter' if ref.adapter else 'model'}/{ref.name}/"


def _who(ref: ModelRef, gate: AnyResource) -> str | None:
    if ref.url:
        return digest_json([GROUP, ref.url, ref.model])
    digests = [gate.upstream[role].digest for role in sorted(gate.roles(_roles(ref)[:-1]))]
    return digest_json([GROUP, *digests]) if all(digests) else None


def _apart(turns: list[Message]) -> tuple[list[Message], list[Message]]:
    """Return the system turns, and the others."""
    return [t for t in turns if t["role"] == "system"], [t for t in turns if t["role"] != "system"]


def _lowest(pool: Pool, context: Context) -> list[Row]:
    """Return a stable sample of the training rows that show a good answer, up to that answer."""
    rows = (
        (number, with_answer(record, record.get("chosen", [])))
        for number, record in pool.training_rows(context)
        if "messages" in record and record.get("label", True)
    )
    answered = ((n, r) for n, r in rows if last_answer(r) >= 0)
    lowest = heapq.nsmallest(_CANDIDATES, answered, key=by_prompt)
    return [(n, r | {"messages": r["messages"][: last_answer(r) + 1]}) for n, r in lowest]


def _varied(rows: Iterable[Row], most: int) -> list[Row]:
    """Take one row for each answer before a second for any, so that every label is shown."""
    by_answer = defaultdict(list)
    for row in rows:
        by_answer[gist(row[1]["messages"][-1])].append(row)
    return list(islice(filter(None, chain(*zip_longest(*by_answer.values()))), most))
