"""Salesforce's xLAM: a `query`, and the calls that are its `answers`.

https://huggingface.co/datasets/Salesforce/xlam-function-calling-60k
"""

from soupctl_reconcilers.records.errors import Cells
from soupctl_reconcilers.records.tools import json_schema
from soupctl_reconcilers.records.values import as_list, as_object, as_objects


def calls(row: Cells) -> Cells:
    plain = dict(row)
    made = as_list(plain.pop("answers"), "answers")
    plain["completion"] = {"role": "assistant", "content": "", "tool_calls": made}
    plain["tools"] = list(map(_function, as_objects(plain["tools"], "tools")))
    return plain


def _function(tool: Cells) -> Cells:
    parameters = as_object(tool.get("parameters", {}), "tools.parameters")
    if "function" in tool or parameters.get("type") == "object":
        return tool
    return tool | {"parameters": json_schema(parameters, "tools.parameters", required=True)}
