"""The rows that an adapter has seen, which therefore show nothing about it."""

from collections.abc import Iterable
from itertools import pairwise

from soupctl_reconcilers.records.media import media_of
from soupctl_reconcilers.records.prompts import exchange_keys, near_copy_key, prompt_keys
from soupctl_reconcilers.records.record import Record

_COMMON = 3
"""An exchange that is followed in this many ways is a greeting or an example, and so is not the
mark of any one conversation."""


class Seen:
    """Holds a record if its prompt, an earlier exchange, a medium or a near copy was trained on."""

    def __init__(self, trained: Iterable[Record]) -> None:
        self._keys: set[bytes] = set()
        self._sequels: dict[bytes, set[bytes]] = {}
        for record in trained:
            self._keys.update(prompt_keys(record), [near_copy_key(record)], _media(record))
            exchanges = list(exchange_keys(record))
            self._keys.update(exchanges)
            for exchange, sequel in pairwise(exchanges):
                if len(sequels := self._sequels.setdefault(exchange, set())) < _COMMON:
                    sequels.add(sequel)

    def __contains__(self, record: Record) -> bool:
        *_, prompt = prompt_keys(record)
        *earlier, _ = exchange_keys(record)
        own = (each for each in earlier if len(self._sequels.get(each, ())) < _COMMON)
        return not self._keys.isdisjoint([prompt, near_copy_key(record), *own, *_media(record)])


def _media(record: Record) -> list[bytes]:
    return [medium["digest"].encode() for medium in media_of(record)]
