"""What can be wrong with a file of rows. No message here or elsewhere quotes a row."""

from soupctl_crds.diagnostics import FieldPath

ROW_LIMIT = 16 * 2**20


class ReadError(Exception):
    """A fault in a row or a file. Whoever catches it knows which file, and often which line."""

    def __init__(
        self, message: str, remedy: str, line: int | None = None, *, field: FieldPath = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.line = line
        self.field = field
        """The manifest's field that is to blame instead, if no row at all can be read."""


def too_long(line: int | None = None) -> ReadError:
    return ReadError("this row is over the limit of 16 MiB", "split it, or remove it", line)


Cells = dict[str, object]
"""A row as its file has it, by column."""
SourceRow = tuple[int, Cells | ReadError]
"""The line on which a row starts, with the row or with what is wrong with it."""
