"""A file of rows, and its bytes as text."""

import gzip
import io
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TextIO

from soupctl_crds.dataset import DatasetSpec
from soupctl_reconcilers.records.errors import ROW_LIMIT, ReadError, too_long
from soupctl_reconcilers.records.remarks import Remarks

MAX_LINES = 50_000_000
_UNMARKED = ["utf_8", "cp1252"]
"""Left to guess freely, charset-normalizer takes French for Windows-1250."""


@dataclass
class File:
    name: str
    """As the manifest knows it. A downloaded file's path says nothing of its format."""
    path: Path
    spec: DatasetSpec
    remarks: Remarks = field(default_factory=Remarks)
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
        from charset_normalizer import from_bytes, utils

        with self._bytes() as file:
            stated = utils.identify_sig_or_bom(file.peek(4))[0] or self.spec.encoding
            is_small = not isinstance(file, gzip.GzipFile) and self.path.stat().st_size <= MAX_LINES
            blocks = (block for block in _blocks(file) if not block.isascii())
            block = b"" if stated else next(blocks, b"")
            deque(() if is_small else blocks, 0)
        if stated:
            return "utf_8_sig" if stated == "utf_8" else stated
        # The longest run is the sample, so that a stray byte does not speak for the whole file.
        sample = max(re.findall(rb"[\x80-\xff]+", block), key=len, default=b"")
        matches = from_bytes(sample, cp_isolation=_UNMARKED, threshold=math.inf)
        if any(match.encoding == "utf_8" for match in matches):
            return "utf_8"
        self.notices.append("is not UTF-8, and was read as Windows-1252; `encoding` names another")
        self.remarks.assumed_encoding = True
        return "cp1252"


def _blocks(file: io.BufferedIOBase) -> Iterator[bytes]:
    """It counts the lines ahead of any reader, and stops at a row that the reader will refuse."""
    lines = unbroken = 0
    while unbroken <= 4 * ROW_LIMIT and (block := file.read(2**20) + file.readline(2**20)):
        ends = block.count(b"\n") or block.count(b"\r")
        if (lines := lines + ends) > MAX_LINES:
            raise ReadError(
                f"the file is over the limit of {MAX_LINES:,} lines", "split it, or take a sample"
            )
        unbroken = 0 if ends or b"}" in block else unbroken + len(block)
        yield block
