"""What stands behind a score: a header, then a JSON line for each row. It stays in the store."""

import json
from dataclasses import dataclass
from typing import Any, Self

from soupctl_reconcilers.store.store import Store

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Evidence:
    header: dict[str, Any]
    """The check, the decoding settings, the environment, and what it is `derivedFrom`."""
    rows: list[dict[str, Any]]
    """Each has its `row` number, `record`, `score` and `weight`, and any `output`."""

    @classmethod
    def read(cls, store: Store, digest: str) -> Self:
        header, *rows = map(json.loads, store.read(digest).splitlines())
        return cls(header, rows)

    def encoded(self) -> bytes:
        lines = ({"format_version": FORMAT_VERSION} | self.header, *self.rows)
        return "".join(json.dumps(line) + "\n" for line in lines).encode()
