"""Images and audio in records: where they stand in a turn, and what kind of file each is."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from soupctl_crds.identity import short
from soupctl_reconcilers.records.record import MARK, Medium, Message, Modality, Record

Blobs = Callable[[str], Path]
"""From a digest to a file with those bytes."""
NOUNS: dict[Modality, str] = {"image": "image", "audio": "clip"}
COLUMNS: dict[Modality, str] = {"image": "images", "audio": "audio"}
_SUFFIXES: dict[Modality, str] = {
    "image": r"(?i).*\.(png|jpe?g|gif|webp|bmp|tiff?)",
    "audio": r"(?i).*\.(wav|flac|ogg|opus|mp3)",
}


class Format(NamedTuple):
    modality: Modality
    name: str

    @property
    def mime(self) -> str:
        return f"{self.modality}/{self.name.replace('mp3', 'mpeg')}"


_SIGNATURES = {
    Format("image", "png"): rb"\x89PNG",
    Format("image", "jpeg"): rb"\xff\xd8\xff",
    Format("image", "gif"): rb"GIF8",
    Format("image", "webp"): rb"RIFF....WEBP",
    Format("image", "bmp"): rb"BM....\0\0",
    Format("image", "tiff"): rb"II\*\0|MM\0\*",
    Format("audio", "wav"): rb"RIFF....WAVE",
    Format("audio", "flac"): rb"fLaC",
    Format("audio", "ogg"): rb"OggS",
    Format("audio", "mp3"): rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}


def format_of(start: bytes) -> Format | None:
    """Go by its first 16 bytes, which needs no decoder."""
    return next((f for f, mark in _SIGNATURES.items() if re.match(mark, start, re.DOTALL)), None)


def modality_by_name(file: str) -> Modality | None:
    return next((each for each, suffix in _SUFFIXES.items() if re.fullmatch(suffix, file)), None)


def formats(modality: Modality) -> list[str]:
    return [each.name.upper() for each in _SIGNATURES if each.modality == modality]


def media_of(record: Record) -> list[Medium]:
    return [medium for turn in record.get("messages", ()) for medium in turn.get("media", ())]


def parts(turn: Message, spell: Callable[[Medium], Any]) -> Iterator[Any]:
    """Yield its content as typed parts, with each medium as `spell` has it."""
    first, *rest = turn["content"].split(MARK)
    yield from [{"type": "text", "text": first}] if first else ()
    for medium, text in zip(turn["media"], rest, strict=False):
        yield spell(medium)
        yield from [{"type": "text", "text": text}] if text else ()


def in_words(turn: Message) -> str:
    """Return its text for a reader, with the digest of each medium in its place."""
    text = turn["content"]
    for medium in turn.get("media", ()):
        text = text.replace(MARK, f"[{NOUNS[medium['type']]} {short(medium['digest'])}] ", 1)
    return text


def no_blobs(digest: str) -> Path:
    raise LookupError(f"{digest} was asked for where there is no store")
