"""A dataset of a teacher's answers. It is built once and stored, like an adapter."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from soupctl_crds.address import Address
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.generation import Generate
from soupctl_crds.identity import digest_json
from soupctl_reconcilers.answers import Answers, ask, inputs_of, responder
from soupctl_reconcilers.bases.model_files import cannot_take
from soupctl_reconcilers.contract import Built, Catalog, Context, Node, Proposal, Work
from soupctl_reconcilers.contract.resource import Persistence
from soupctl_reconcilers.grading.turns import Answer
from soupctl_reconcilers.kinds.dataset import stored
from soupctl_reconcilers.kinds.dataset.facts import Dataset
from soupctl_reconcilers.kinds.dataset.scan import Scan, scan
from soupctl_reconcilers.outputs import DatasetOutputs, ModelOutputs
from soupctl_reconcilers.records.record import Message, Record
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.responders.responder import Reply
from soupctl_reconcilers.sources import loaded, rewards
from soupctl_reconcilers.sources.resolver import Sources

_AT = ("spec", "generate")
_NEED_AN_ANSWER = ("exactMatch", "contains", "numeric")


@dataclass(frozen=True)
class Facts:
    code: dict[str, str]
    """The text of each file that `accept` names."""
    inputs: dict[str, str | None]
    to_ask: int | None = None
    scan: Scan | None = None
    """Of the rows that it has made before."""
    findings = ()


def node_for(address: Address, spec: DatasetSpec, catalog: Catalog) -> Node[DatasetSpec]:
    generate = _generate(spec)
    inputs = generate.inputs | inputs_of(generate.teacher, catalog, (*_AT, "teacher"))
    return Node(address, spec, inputs, persistence=Persistence.REUSABLE)


def gather(dataset: Dataset, context: Context) -> Facts:
    generate, store = _generate(dataset.spec), context.store
    code = rewards.read_sources(generate.accept, context.root, (*_AT, "accept"))
    inputs = {role: source.digest for role, source in dataset.upstream.items()}
    inputs |= {
        **rewards.code_digests(generate.accept, code),
        "system": digest_json(dataset.spec.system),
    }
    inputs |= loaded.revision(dataset, inputs, context) if code else {}
    prompts = dataset.known("prompts", DatasetOutputs)
    if prompts:
        _require_usable(generate, prompts)
        teacher = None if generate.teacher.url else dataset.known("model", ModelOutputs)
        if words := cannot_take(teacher, prompts, context):
            message = f"the prompts have {prompts.media}, and {words}"
            raise SoupError(message, "name a teacher that does", field=(*_AT, "teacher"))
    if not (prompts and all(inputs.values()) and store.is_at_hand(prompts.digest)):
        return Facts(code, inputs)
    if found := stored.checked_again(dataset, inputs, context):
        return Facts(code, inputs, 0, found)
    asked = Answers(Reply, _key(generate, inputs), context).said
    return Facts(
        code, inputs, len({key for key, _, _ in _prompts(dataset, context)} - asked.keys())
    )


def propose(dataset: Dataset, facts: Facts, identity: str | None) -> Proposal:
    if dataset.is_current(identity):
        return Proposal()
    teacher, prompts = _generate(dataset.spec).teacher, dataset.known("prompts", DatasetOutputs)
    if facts.to_ask is not None:
        size = count(facts.to_ask, "prompt")
    else:
        size = f"up to {count(prompts.rows, 'prompt')}" if prompts else "the prompts"
    return Proposal(
        Work.GENERATE,
        f"ask {teacher.name} {size}",
        needs=tuple(dataset.upstream),
        estimate={} if facts.to_ask is None else {"prompts": facts.to_ask},
    )


def build(dataset: Dataset, facts: Facts, context: Context) -> Built:
    spec, generate = dataset.spec, _generate(dataset.spec)
    answers, dropped = Answers(Reply, key := _key(generate, facts.inputs), context), Counter[str]()
    due = {p: asked for p, asked, _ in _prompts(dataset, context) if p not in answers.said}
    if due:
        teacher = responder(generate.teacher, dataset, context)
        for batch in ask(generate.teacher, teacher, due, generate.max_new_tokens, context.progress):
            answers.add(batch)
    reward = rewards.compiled(generate.accept, facts.code, loads := loaded.watch(context))
    with context.cache.scratch() as rows:
        with rows.open("w", encoding="utf-8") as file:
            for prompt, _, record in _prompts(dataset, context):
                said = answers.said[prompt]
                if said.is_cut_off:
                    dropped["cut off"] += 1
                elif not said.is_usable or (
                    generate.accept and reward(Answer(said.text, said.text), record) <= 0
                ):
                    dropped["not accepted"] += 1
                else:
                    print(json.dumps(_answered(record, said)), file=file)
        if not rows.stat().st_size:
            why = ", ".join(f"{rows:,} {why}" for why, rows in dropped.items())
            raise SoupError(
                f"no answer is left: {why}", "raise `maxNewTokens`, or change `accept`", field=_AT
            )
        found = _scan(spec, rows, context)
    stored.keep(spec, found, context, "the teacher's answers are kept")
    told = {
        "dropped": dict(sorted(dropped.items())) or None,
        "loaded": loads.files or None,
        "license": None,
    }
    return Built(found.outputs(spec, Sources()).model_copy(update=told), {"answers": key})


def _generate(spec: DatasetSpec) -> Generate:
    assert spec.generate is not None
    return spec.generate


def _key(generate: Generate, inputs: Mapping[str, str | None]) -> str:
    teacher = generate.teacher
    who = [teacher.url, teacher.model] if teacher.url else [inputs["model"], inputs.get("adapter")]
    return digest_json([who, generate.max_new_tokens])


def _require_usable(generate: Generate, prompts: DatasetOutputs) -> None:
    if prompts.layout == "text":
        message = f"dataset/{generate.prompts} is raw text, and has no prompts"
        raise SoupError(message, "give it `columns: {prompt: NAME}`", field=(*_AT, "prompts"))
    for index, reward in enumerate(generate.accept):
        if reward.builtin in _NEED_AN_ANSWER and prompts.layout in ("prompts", "preference"):
            message = f"`{reward.builtin}` compares with a row's own answer, and these have none"
            raise SoupError(message, "use `regex` or a function", field=(*_AT, "accept", index))


def _prompts(dataset: Dataset, context: Context) -> Iterator[tuple[str, Record, Record]]:
    """Pair each row with what the teacher is asked, and the digest of that."""
    system, prompts = _generate(dataset.spec).system, dataset.input("prompts", DatasetOutputs)
    for _, record in read_rows(context.store.path(prompts.digest), prompts, "all"):
        asked = _unanswered(record)
        if system:
            own = [turn["content"] for turn in asked["messages"] if turn["role"] == "system"]
            rest = (turn for turn in asked["messages"] if turn["role"] != "system")
            asked["messages"] = [Message(role="system", content="\n\n".join([system, *own])), *rest]
        yield digest_json(asked), asked, record


def _unanswered(record: Record) -> Record:
    turns = record["messages"]
    prompt = Record(messages=turns[:-1] if turns[-1]["role"] == "assistant" else turns)
    return prompt | {"tools": record["tools"]} if "tools" in record else prompt


def _answered(record: Record, said: Reply) -> Record:
    row, answer = _unanswered(record), Message(role="assistant", content=said.text)
    answer |= {"reasoning_content": said.reasoning} if said.reasoning else {}
    if said.calls:
        answer["tool_calls"] = [
            {"type": "function", "function": {"name": name, "arguments": json.loads(arguments)}}
            for name, arguments in said.calls
        ]
    return {**row, "messages": [*row["messages"], answer]}


def _scan(spec: DatasetSpec, rows: Path, context: Context) -> Scan:
    name = "answers.jsonl"
    return scan(
        spec, Sources({name: rows}, {name: context.cache.digest(rows)}, are_stored=True), context
    )
