"""From the ways in which a row gives an image or a clip to the digest of its bytes."""

import base64
import binascii
import os
import re
from pathlib import Path
from typing import Protocol

from soupctl_crds.diagnostics import count, some
from soupctl_crds.identity import digest_bytes
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.records.errors import ReadError
from soupctl_reconcilers.records.media import NOUNS, format_of, formats
from soupctl_reconcilers.records.record import MARK, Medium, Message, Modality
from soupctl_reconcilers.records.values import as_list, is_blank

LARGEST, MOST_IN_A_ROW = 100 << 20, 100
UNFILLED = ""
"""The digest of a part that only marks the place for a medium from the row's column."""
_HOLDERS = (
    "bytes",
    "data",
    "base64",
    "url",
    "path",
    "source",
    "image_url",
    "audio_url",
    "input_audio",
    "image",
    "audio",
)
_DATA_URL = re.compile(r"data:[^,]*;base64,")


class Keeper(Protocol):
    def put(self, data: bytes) -> str: ...

    def link(self, path: Path) -> str: ...


class Attachments:
    """Those of one dataset. Without a `keeper`, their bytes are only hashed."""

    def __init__(
        self, root: Path | None = None, keeper: Keeper | None = None, *, are_stored: bool = False
    ) -> None:
        """If they `are_stored`, the rows are soupctl's own, and name their media by digest."""
        self.files: dict[str, str] = {}
        """The digest of each file that a row has named, by its path."""
        self.are_stored, self._root, self._keeper = are_stored, root and root.resolve(), keeper
        self.has_places = False
        """Whether any part so far came without its medium."""
        self.has_absolute_paths = False
        self._folder: Path | None = None

    def read_beside(self, name: str, path: Path) -> None:
        self._folder = None if "://" in name else path.parent.resolve()

    def take(self, modality: Modality, value: object, field: str) -> Medium:
        key = None
        while isinstance(value, dict):
            key = next((key for key in _HOLDERS if not is_blank(value.get(key))), None)
            if key is None and "array" in value:
                raise ReadError(f"`{field}` holds samples, and no file", "save it as WAV or FLAC")
            value = value[key] if key else None
        if is_blank(value):
            self.has_places = True
            return _place(modality)
        if isinstance(value, str) and (key in _HOLDERS[:3] or _DATA_URL.match(value)):
            try:
                value = base64.b64decode(_DATA_URL.sub("", value, count=1))
            except (binascii.Error, ValueError):
                raise ReadError(f"`{field}` is not base64", "encode it again") from None
        if isinstance(value, bytes):
            _require(modality, value[:16], len(value), f"`{field}`")
            digest = self._keeper.put(value) if self._keeper else digest_bytes(value)
        elif isinstance(value, str):
            digest = self._file(modality, value.strip(), field)
        else:
            raise ReadError(f"`{field}` is no {NOUNS[modality]}", "give a file's path or its bytes")
        return Medium(type=modality, digest=digest)

    def fill(self, turns: list[Message], modality: Modality, cell: object, field: str) -> None:
        """Put a column's media where the turns have places for them, or else before the prompt."""
        is_listed = isinstance(cell, list) or (isinstance(cell, str) and cell.startswith("["))
        values = [] if is_blank(cell) else as_list(cell, field) if is_listed else [cell]
        if len(values) > MOST_IN_A_ROW:
            raise ReadError(f"`{field}` is over the limit of {MOST_IN_A_ROW} files", "list fewer")
        given = [self.take(modality, value, field) for value in values]
        asked = [turn for turn in turns if turn["role"] == "user"]
        for turn in asked:
            _mark_tags(turn, modality)
        places = [m for t in asked for m in t.get("media", ()) if m == _place(modality)]
        if asked and given and not places:
            first = asked[0]
            text = first["content"] if "media" in first else first["content"].replace(MARK, "")
            _set(first, MARK * len(given) + text, [*given, *first.get("media", ())])
        elif asked and len(places) != len(given):
            raise ReadError(
                f"`{field}` has {count(len(given), NOUNS[modality])}, and the prompt has "
                f"{count(len(places), 'place')} for one",
                "make the two agree",
            )
        for place, medium in zip(places, given, strict=False):
            place["digest"] = medium["digest"]

    def require_filled(self, turns: list[Message]) -> None:
        for medium in (medium for turn in turns for medium in turn.get("media", ())):
            if medium["digest"] == UNFILLED:
                remedy = "add it to the part, or name its column under `columns`"
                raise ReadError(
                    f"the prompt lacks one {NOUNS[medium['type']]} that it refers to", remedy
                )

    def _file(self, modality: Modality, name: str, field: str) -> str:
        if re.match(r"\w+://", name):
            raise ReadError(
                f"`{field}` is a URL, whose content could change unseen",
                "download the file, and give its path",
            )
        if self._folder is None:
            remedy = "put the bytes in the rows, as Parquet can, or copy the folder to this machine"
            raise ReadError(f"`{field}` is a path, and these rows are not in a local file", remedy)
        if "\0" in name or len(name) > 1000:
            raise ReadError(f"`{field}` is not a path", "write base64 as a `data:` URL")
        path, said = (
            Path(os.path.normpath(self._folder / name.replace("\\", "/"))),
            f"`{name[:200]}`",
        )
        self.has_absolute_paths |= Path(name).is_absolute()
        top, where = self._bounds(self._folder)
        if not _is_within(path, top):
            raise ReadError(f"{said} is outside {where}", "copy it in, and give that path")
        if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises on an overlong name.
            raise ReadError(
                f"{said} does not exist", "start it from this file's folder, or `ignore` the column"
            )
        with path.open("rb") as file:
            _require(modality, file.read(16), path.stat().st_size, said)
        if str(path) not in self.files:
            self.files[str(path)] = self._keeper.link(path) if self._keeper else hash_file(path)
        return self.files[str(path)]

    def _bounds(self, folder: Path) -> tuple[Path, str]:
        root = self._root
        if (
            root
            and folder.is_relative_to(root)
            and ".soupctl" not in folder.relative_to(root).parts
        ):
            return root, "the workspace"
        return folder, "the folder of this file"


def _place(modality: Modality) -> Medium:
    return Medium(type=modality, digest=UNFILLED)


def _mark_tags(turn: Message, modality: Modality) -> None:
    """LLaMA-Factory and LLaVA write `<image>` or `<audio>` in the text."""
    if (tag := f"<{modality}>") in turn["content"]:
        text = turn["content"] if "media" in turn else turn["content"].replace(MARK, "")
        earlier, marks = iter(turn.get("media", ())), re.findall(f"{MARK}|{tag}", text)
        media = [_place(modality) if mark == tag else next(earlier) for mark in marks]
        _set(turn, text.replace(tag, MARK), media)


def _set(turn: Message, text: str, media: list[Medium]) -> None:
    """The order of a turn's keys is part of the digest."""
    rest = {key: held for key, held in turn.items() if key not in ("role", "content", "media")}
    whole = {"role": turn["role"], "content": text, "media": media, **rest}
    turn.clear()  # type: ignore[attr-defined]
    turn.update(whole)  # type: ignore[typeddict-item]


def _is_within(path: Path, top: Path) -> bool:
    real, top = Path(os.path.realpath(path)), top.resolve()
    return real.is_relative_to(top) and ".git" not in real.relative_to(top).parts


def _require(modality: Modality, start: bytes, size: int, what: str) -> None:
    if size > LARGEST:
        raise ReadError(f"{what} is over the limit of {LARGEST >> 20} MiB", "make it smaller")
    if start.startswith(b"version https://"):
        raise ReadError(f"{what} is only a pointer of Git LFS", "run `git lfs pull`")
    if (found := format_of(start)) is None or found.modality != modality:
        remedy = f"save it as one of {some(formats(modality), 6)}"
        raise ReadError(f"{what} is no {NOUNS[modality]} that can be read", remedy)
    # A recorder that streams declares more than any file could hold, and decoders pass over both.
    if start.startswith(b"RIFF") and size < int.from_bytes(start[4:8], "little") <= LARGEST:
        raise ReadError(f"{what} is cut short", "copy it again")
