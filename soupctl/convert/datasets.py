"""A converted Dataset. Trainers read some columns only if they exist, so it looks at the rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from soupctl.convert.places import folders
from soupctl.scaffold.drafts import Draft
from soupctl_crds.dataset import HUB, DatasetSpec, is_bare_hub
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.rows import pieces
from soupctl_crds.validation import validated
from soupctl_reconcilers.records.columns import recognise
from soupctl_reconcilers.records.errors import Cells, ReadError
from soupctl_reconcilers.records.formats.dispatch import format_of, read_cells
from soupctl_reconcilers.records.formats.file import File
from soupctl_reconcilers.records.reader import Reader
from soupctl_reconcilers.records.record import Record
from soupctl_reconcilers.sources.resolver import Resolver, on_disk
from soupctl_reconcilers.store.cache import Cache

_SAMPLE = 2000
_BYTES_A_TOKEN, _TOKENS_AROUND_A_TURN = 4, 5


class Dataset:
    def __init__(self, draft: Draft, config: Path, notes: list[str], *, fetch: bool) -> None:
        self.draft = draft
        self._config, self._notes, self._fetch = config, notes, fetch

    @property
    def is_bare_hub(self) -> bool:
        return is_bare_hub(str(self.draft.spec["source"]))

    def column_names(self, **settings: Any) -> list[str] | None:
        """None if the rows are not at hand. A table's header is found by the `columns` given."""
        names = dict.fromkeys(name for row in islice(self._rows(settings), _SAMPLE) for name in row)
        return list(names) or None

    def lay_out(
        self, needed: Mapping[str, str], optional: Mapping[str, str], prompts: Sequence[str] = ()
    ) -> None:
        """Names the columns, by part, unless they would be recognised as they are."""
        columns = dict(needed)
        names = self.column_names(columns=columns)
        if names:
            optional = {part: column for part, column in optional.items() if column in names}
            prompts = [p for p in prompts if set(pieces(p)[1::2]) <= set(names)] or prompts[-1:]
        if prompts and list(prompts) != [f"{{{columns['prompt']}}}"]:
            self.draft.put("promptTemplate", list(prompts) if len(prompts) > 1 else prompts[0])
            del columns["prompt"]
        whole = columns | dict(optional)
        filled_in = {column for prompt in prompts for column in pieces(prompt)[1::2]}
        assumed = sorted({*whole.values(), *filled_in}) if optional else []
        if self._recognised(names or assumed) == whole:
            return
        self.draft.put("columns", whole if names else columns)
        if optional and not names:
            listed = some(f"`{part}: {column}`" for part, column in optional.items())
            self._notes.append(f"Add {listed} to the `columns` of {self}, where it has them.")

    def cap(self, amount: int | str, what: str, *, always: bool = False) -> None:
        """`what` says which rows the trainer takes. Unless `always`, a cap may prove idle."""
        if isinstance(amount, int) and amount > 0 and not always:
            rows = sum(1 for _ in islice(self._rows({}), amount + 1))
            if 0 < rows <= amount:
                return
        self.draft.put("take", amount)
        self._notes.append(f"For {self}, {what}. `take` is a sample of as many, so other rows.")

    def row_tokens(self) -> list[float]:
        """Estimates for the first rows, made with no tokenizer. Empty if they cannot be read."""
        with suppress(SoupError):
            batches = Reader(self._spec()).read(self._files)
            records = (record for batch in batches for record in batch.records)
            return list(map(_tokens, islice(records, _SAMPLE)))
        return []

    def __str__(self) -> str:
        return f"dataset/{self.draft.name}"

    def _spec(self, **settings: Any) -> DatasetSpec:
        return validated(DatasetSpec, self.draft.spec | settings, ())

    def _recognised(self, names: list[str]) -> dict[str, str] | None:
        with suppress(ReadError, SoupError):
            return recognise(names, self._spec()).parts
        return None

    def _rows(self, settings: dict[str, Any]) -> Iterator[Cells]:
        """What cannot be read is passed over: `validate` explains it."""
        for name, path in self._files.items():
            with suppress(ReadError, SoupError, OSError, EOFError, UnicodeError):
                file = File(name, path, self._spec(**settings))
                rows = read_cells(file, format_of(file))
                yield from (cells for _, cells in rows if not isinstance(cells, ReadError))

    @cached_property
    def _files(self) -> dict[str, Path]:
        given = self.draft.spec["source"]
        sources = [given] if isinstance(given, str) else given
        if self._fetch and all(source.startswith(HUB) for source in sources):
            with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                return Resolver(Path(), Cache(Path(scratch))).find(self._spec(), {}).paths
        for folder in folders(self._config):
            with suppress(SoupError):
                found = {name: folder / name for s in sources for name in on_disk(s, folder)}
                if found:
                    return found
        return {}


def instruction_and_input(instruction: str, extra: str) -> list[str]:
    """Soup and LLaMA-Factory join them by one line break, and `columns.input` by two."""
    return [f"{{{instruction}}}\n{{{extra}}}", f"{{{extra}}}", f"{{{instruction}}}"]


def _tokens(record: Record) -> float:
    texts = [str(record["tools"])] if "tools" in record else []
    for turn in record.get("messages", ()):
        calls = str(turn.get("tool_calls", ""))
        texts.append(turn["content"] + turn.get("reasoning_content", "") + calls)
    sizes = (len(text.encode()) for text in texts or [record["text"]])
    return sum(size / _BYTES_A_TOKEN + _TOKENS_AROUND_A_TURN for size in sizes)
