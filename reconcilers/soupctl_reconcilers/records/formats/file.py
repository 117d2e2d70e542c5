"""A file of rows, and its bytes as text."""

import codecs
import gzip
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TextIO

from soupctl_crds.dataset import DatasetSpec
from soupctl_reconcilers.records.problems import ROW_LIMIT, too_long

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass
class File:
    name: str
    """As the manifest knows it. A downloaded file's path says nothing of its format."""
    path: Path
    spec: DatasetSpec
    notices: list[str] = field(default_factory=list)
    """Whatever was assumed or skipped in reading it."""

    def text(self) -> TextIO:
        """Line ends become LF. A stray byte is let through, to be refused with its row."""
        return io.TextIOWrapper(self._bytes(), self._encoding, "surrogateescape")

    def lines(self) -> Iterator[str]:
        with self.text() as text:
            number = 0
            while line := text.readline(ROW_LIMIT + 1):
                number += 1
                if len(line) > ROW_LIMIT:
                    raise too_long(number)
                yield line

    def start(self, size: int = 2**16) -> str:
        with self.text() as text:
            return text.read(size)

    def magic(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(4)

    def _bytes(self) -> gzip.GzipFile | io.BufferedReader:
        zipped = self.magic().startswith(b"\x1f\x8b")
        return gzip.GzipFile(self.path) if zipped else self.path.open("rb")

    @cached_property
    def _encoding(self) -> str:
        with self._bytes() as file:
            block = file.read(2**20)
            marked = (name for mark, name in _MARKS.items() if block.startswith(mark))
            if stated := next(marked, self.spec.encoding):
                return stated
            while block and block.isascii():
                block = file.read(2**20)
            if not block or not (block + file.read(3)).decode(errors="ignore").isascii():
                return "utf-8"
        self.notices.append("is not UTF-8, and was read as Windows-1252; `encoding` names another")
        return "cp1252"
