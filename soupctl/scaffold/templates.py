"""`init --template`: the examples, which a wheel carries inside the package."""

import json
import re
from pathlib import Path

from soupctl.scaffold.scaffold import Scaffold, base_model

_PACKAGE = Path(__file__).parents[1]
_HOMES = (_PACKAGE / "examples", _PACKAGE.parent / "examples")  # A wheel's, a clone's.
_FOLDERS = {"classification": "quickstart"}


def from_template(template: str, model: str | None, root: Path) -> Scaffold:
    example = next(filter(Path.is_dir, _HOMES)) / _FOLDERS.get(template, template)
    manifests = {
        f"manifests/{path.name}": path.read_text("utf-8") for path in example.glob("manifests/*")
    }
    if model is not None:
        line = f"source: {json.dumps(base_model(model, root).spec['source'])}"
        manifests = {
            name: re.sub(r"source: hf://.*", lambda _: line, text)
            for name, text in manifests.items()
        }
    return Scaffold(
        manifests,
        {f"data/{path.name}": path for path in example.glob("data/*")},
        ["A language model wrote the data, to show how soupctl works. Put your own in its place."],
    )
