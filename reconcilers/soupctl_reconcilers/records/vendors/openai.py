"""OpenAI's preference pairs, whose `input` is a whole request.

https://platform.openai.com/docs/guides/direct-preference-optimization
"""

import re

from soupctl_reconcilers.records.errors import Cells
from soupctl_reconcilers.records.values import as_object

_REQUEST_IN_A_CELL = re.compile(r"""\{\s*["'](messages|tools|parallel_tool_calls)["']""")


def preference(row: Cells) -> Cells | None:
    request = row["input"]
    if isinstance(request, dict) or (
        isinstance(request, str) and _REQUEST_IN_A_CELL.match(request)
    ):
        return {key: row[key] for key in row if key != "input"} | as_object(request, "input")
    return None
