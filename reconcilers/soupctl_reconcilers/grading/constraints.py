"""What an adapter's answers must be, in the form that `serving.json` gives it."""

import json
from pathlib import Path
from typing import Any

from soupctl_crds.adapter import AdapterSpec
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.grading.workspace_files import read_text

Constraint = dict[str, Any]
"""Either `schema` or `choices`. A schema's properties are written in their order."""


def constraint_of(spec: AdapterSpec, root: Path) -> Constraint | None:
    if spec.output is None:
        return None
    if not (name := spec.output.schema_file):
        return {"choices": list(spec.output.choices)}
    from soupctl_reconcilers.grading.json_answers import schema_test

    try:
        schema_test(text := read_text(root, name), name)
    except SoupError as error:
        raise error.at(("spec", "output", "schemaFile")) from None
    return {"schema": json.loads(text)}
