"""`try`: asks an adapter as its gates do."""

import csv
import io
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from math import exp
from pathlib import Path

from soupctl.operations.built import BuiltAdapter
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.records.attachments import Attachments
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.formats.labelling import HEADER, as_text
from soupctl_reconcilers.records.media import media_of
from soupctl_reconcilers.records.reader import Reader
from soupctl_reconcilers.records.record import MARK, Medium, Message, Modality, Record
from soupctl_reconcilers.responders.local import Local
from soupctl_reconcilers.store.store import BlobError
from soupctl_reconcilers.store.training_rows import shared_prompt


class Conversation:
    def __init__(self, given: str, system: str | None, limit: int, context: Context) -> None:
        self._adapter, self._limit, self._context = (
            BuiltAdapter.named(given, context),
            limit,
            context,
        )
        try:
            shared, self._tools = shared_prompt(self._adapter.build, context.store)
        except BlobError:
            context.progress.note(
                "its training rows are not at hand, so it gets no prompt of theirs"
            )
            shared, self._tools = None, None
        self._system = shared if system is None else system
        self._media: list[Medium] = []

    def attach(self, modality: Modality, files: Iterable[Path]) -> None:
        """They go before the first prompt, as a dataset's column would."""
        attachments = Attachments(keeper=self._context.cache)
        for file in map(Path.resolve, files):
            attachments.read_beside(file.name, file)
            try:
                self._media.append(attachments.take(modality, file.name, f"--{modality}"))
            except ReadError as error:
                raise SoupError(error.message, f"check `--{modality}`") from None

    def chat(
        self, prompts: Iterable[str], write: Callable[[str], object], *, with_base: bool
    ) -> None:
        """One conversation. The base, if it is asked too, has one of its own."""
        ours = self._model()
        bare = replace(ours, base=replace(ours.base, tools=None), adapter=None)
        models = {"adapter": ours, **({"base": bare} if with_base else {})}
        histories: dict[str, list[Message]] = {who: [] for who in models}
        with ExitStack() as stack:
            scorers = {who: stack.enter_context(model.scorer) for who, model in models.items()}
            for prompt in prompts:
                for who, turns in histories.items():
                    asked = Message(role="user", content=prompt)
                    if self._media and not turns:
                        marked = MARK * len(self._media) + prompt.replace(MARK, "")
                        asked |= {"content": marked, "media": self._media}
                    turns.append(asked)
                    write(f"{who}: " * with_base)
                    answer = scorers[who].stream(self._asking(turns), self._limit, write)
                    write("\n")
                    turns.append(Message(role="assistant", content=answer.reply.strip()))
                    if not answer.stopped:
                        self._context.progress.note(
                            "the answer was cut off: raise `--max-new-tokens`"
                        )

    def least_sure(self, file: Path, column: str | None, count: int | None, out: Path) -> int:
        """By the probability that it gives its own whole answer. Returns how many it wrote."""
        if out.exists():
            raise SoupError(f"{out} exists, and may hold labels", "name a new file")
        prompts, model = _prompts(file, column), self._model()
        turns = [[Message(role="user", content=prompt)] for prompt in prompts]
        given = model.answers(list(enumerate(map(self._asking, turns), 1)), self._limit)
        answers = [answer.reply.strip() for answer in given]
        losses = model.losses(list(enumerate(map(self._asking, turns, answers), 1)))
        ranked = sorted(zip((exp(-loss) for loss, _ in losses), prompts, answers, strict=True))[
            :count
        ]
        writer = csv.writer(text := io.StringIO())
        writer.writerow(HEADER)
        writer.writerows(
            (as_text(prompt), as_text(answer), f"{sure:.4f}") for sure, prompt, answer in ranked
        )
        write_atomically(out, text.getvalue().encode("utf-8-sig"))
        return len(ranked)

    def _model(self) -> Local:
        built = self._adapter
        return Local(built.base, built.folder, self._context.progress, constraint=built.constraint)

    def _asking(self, turns: list[Message], answer: str = "-") -> Record:
        """The decoder writes in the place of a row's last answer."""
        system = [Message(role="system", content=self._system)] if self._system else []
        record = Record(messages=[*system, *turns, Message(role="assistant", content=answer)])
        return {**record, "tools": self._tools} if self._tools else record


def _prompts(file: Path, column: str | None) -> list[str]:
    """Each once. It reads whatever a Dataset does, and a row of raw text counts as a prompt."""
    if not file.is_file():
        raise SoupError(f"there is no file {file}", "name one that a Dataset could read")
    spec = DatasetSpec.model_validate(
        {"source": file.name, **({"columns": {"prompt": column}} if column else {})}
    )
    records = [record for batch in Reader(spec).read({str(file): file}) for record in batch.records]
    if any(map(media_of, records)):
        raise SoupError(
            "`--file` takes only text", "give one row's media as `--image` or `--audio`"
        )
    asked = (
        [r["text"]] if "text" in r else [t["content"] for t in r["messages"] if t["role"] == "user"]
        for r in records
    )
    return list(dict.fromkeys(texts[-1] for texts in asked if texts))
