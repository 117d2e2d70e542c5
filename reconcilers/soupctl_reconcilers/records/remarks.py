"""What reading leaves out, doubts or corrects. Nothing is dropped without being noted here."""

import re
from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import count, some
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.flaws import says_so, signal_in
from soupctl_reconcilers.records.values import is_blank, plain_name

_LISTED = 20
_MOST_NAMES = 1000
_HARMLESS = re.compile(
    r"""(?!(answer|correct|gold|label|target|choice)_i(dx|ndex)$)  # Which choice is right.
    (.*_)?(id|ids|uid|uuid|guid|idx|index|hash|timestamp) | unnamed:_\d+ | _*index_level_\d+_*
    | (created|updated)(_at)? | url | (finish|stop)_reason | schema_version
    | parallel_tool_calls | cache_control
    | (thought_)?signature | (generation|inference)_config | safety_settings | anthropic_version""",
    re.VERBOSE,
)
if TYPE_CHECKING:
    from soupctl_reconcilers.records.attachments import Attachments

_MEDIA = re.compile(
    r"""(input_)?(image|img|photo|picture|screenshot|audio|video)s?
    (_?(\d+|url|uri|path|file|filename|name|data|bytes|base64|b64)s?)?""",
    re.VERBOSE,
)
_MEDIA_VALUE = re.compile(
    r"data:(image|audio|video)/.* | \S{1,500}\.(png|jpe?g|gif|webp|wav|mp3|flac|ogg|mp4|webm)",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_MASK = re.compile(r"(.*_)?(train|learn|loss|weight|mask)\w*")


class RowNumbers:
    """How many rows have something in common, and the first few of them."""

    def __init__(self) -> None:
        self.total = 0
        self._latest = 0
        self._first: list[int] = []

    def add(self, number: int) -> None:
        if number == self._latest:
            return
        self.total += 1
        self._latest = number
        if self.total <= _LISTED or number < self._first[-1]:
            insort(self._first, number)
            del self._first[_LISTED:]

    def update(self, other: "RowNumbers") -> None:
        self.total += other.total
        self._first = sorted(self._first + other._first)[:_LISTED]

    def describe(self, fault: str) -> str:
        numbers = ", ".join(map(str, self._first))
        rest = f" and {self.total - _LISTED:,} more" if self.total > _LISTED else ""
        noun = "row" if self.total == 1 else "rows"
        return f"{count(self.total, 'row')} {fault} ({noun} {numbers}{rest})"


class Remarks:
    def __init__(self, ignore: Iterable[str] = ()) -> None:
        self.row = 0
        """The number of the row that is being read, from 1 over all files."""
        self.doubts: defaultdict[str, RowNumbers] = defaultdict(RowNumbers)
        self.signals: dict[str, str] = {}
        """What the row says is wrong with its answer, with the column or key that says so."""
        self.assumed_encoding = False
        self.attachments: Attachments | None = None
        """None where only text can be read."""
        self.keys: set[str] = set()
        """Those that were met, and not read, inside turns."""
        self._ignored = set(map(plain_name, ignore))
        self._unused: dict[str, dict[str, None]] = {"column": {}, "key": {}}

    def doubt(self, fault: str) -> None:
        self.doubts[fault].add(self.row)

    def heed(self, name: str, value: object) -> None:
        """Take a column or a key that `signal_in` knows."""
        if (signal := signal_in(name)) and says_so(name, value):
            self.signals[signal] = name

    def ignores(self, name: str) -> bool:
        return plain_name(name) in self._ignored

    def excuses(self, name: str) -> bool:
        return self.ignores(name) or bool(_HARMLESS.fullmatch(_words(name)))

    def is_settled(self, column: str) -> bool:
        """Whether no further value of an unused column could change what is said of it."""
        return column in self._unused["column"] or self.excuses(column)

    def unused(self, name: str, value: object, noun: str = "column") -> None:
        """Raises ReadError for an image, audio or video, and for a mask that would be lost."""
        if noun == "key":
            self.heed(name, value)
        if is_blank(value) or value in ({}, "[]") or self.excuses(name):
            return
        if _may_mask(_words(name), value, noun):
            raise ReadError(
                f"`{_shown(name)}` may keep text from being trained on, in a way that is not known",
                "mask a whole turn with `masked: true`, or list it under `ignore`",
            )
        if _is_media(name, value):
            raise ReadError(
                f"`{_shown(name)}` holds an image, audio or video, and is not read",
                "name it as `images` or `audio` under `columns`, or list it under `ignore`",
            )
        if len(self._unused[noun]) < _MOST_NAMES:
            self._unused[noun][name] = None

    def unused_keys(self, holder: Mapping[str, object], read: Collection[str]) -> None:
        for key, value in holder.items():
            if key not in read:
                if len(self.keys) < _MOST_NAMES:
                    self.keys.add(key)
                self.unused(key, value, "key")

    def left_out(self) -> list[str]:
        """Notices that `ignore` can put an end to."""
        ways = {
            "column": "read {0} through `columns`, `promptTemplate` or `keep`, or list {0} under",
            "key": "if that is meant, list {0} under",
        }
        notices = []
        for noun, names in self._unused.items():
            listed = some((f"`{_shown(name)}`" for name in names), 40)
            listed += " inside turns" if noun == "key" else ""
            s, verb, it = ("s", "are", "them") if len(names) > 1 else ("", "is", "it")
            if names:
                way = ways[noun].format(it)
                notices.append(f"the {noun}{s} {listed} {verb} left out: {way} `ignore`")
        return notices


@lru_cache(4096)
def _words(name: str) -> str:
    """`docId` and `Doc ID` are `doc_id`, and `paid` is no id."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s.-]+", "_", name.strip("\ufeff ")).lower()


def _is_media(name: str, value: object) -> bool:
    first = value[0] if isinstance(value, list) else value
    if isinstance(first, dict) and ({"bytes", "sampling_rate", "mimeType"} & first.keys()):
        return True  # As the `datasets` library and Gemini store them.
    if isinstance(first, str) and _MEDIA_VALUE.fullmatch(first) and "source" not in _words(name):
        return True
    return bool(_MEDIA.fullmatch(_words(name))) and isinstance(value, str | bytes | list | dict)


def _may_mask(name: str, value: object, noun: str) -> bool:
    """A column called `weight` may be a parcel's. Inside a turn it is not."""
    if noun == "column":
        return name.endswith("loss_mask")
    says_train = value == ("mask" not in name)
    return bool(_MASK.fullmatch(name)) and isinstance(value, int | float | list) and not says_train


def _shown(name: str) -> str:
    """A name that long may be a row's own text, which is not ours to print."""
    return name if len(name) <= 40 and name.isprintable() else "..."
