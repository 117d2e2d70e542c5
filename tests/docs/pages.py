"""The manual's code blocks, and the convention that its YAML follows.

A block of whole manifests starts with `apiVersion`. A fragment starts with a comment that names its
kind and its place, such as `# Adapter spec.train`, and holds what to add there. Where a workspace
has several of that kind it also names one: `# Channel spec (prod)`. Any other YAML starts with a
comment that names its file.
"""

import re
from dataclasses import dataclass
from textwrap import dedent

from tests.support.harness import REPOSITORY

_PATTERNS = ("README.md", "docs/**/*.md", "examples/*/*.md")
PAGES = sorted(page for pattern in _PATTERNS for page in REPOSITORY.glob(pattern))
GUIDES = {
    path.stem.replace("-", "_"): path
    for path in (REPOSITORY / "docs/tutorial.md", *REPOSITORY.glob("docs/how-to/*.md"))
}
FRAGMENT = re.compile(r"# (?P<kind>[A-Z]\w+) (?P<place>spec[\w.]*)( \((?P<name>[\w-]+)\))?\n")
OTHER_FILE = re.compile(r"# \S+\.ya?ml\b")


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int

    @property
    def commands(self):
        """Return the lines of a shell block, with those that are continued joined up."""
        lines = map(str.strip, self.text.replace("\\\n", "").splitlines())
        return [line for line in lines if line and not line.startswith("#")]


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(found[2], dedent(found[3]), text.count("\n", 0, found.start()) + 1)
        for found in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL)
    ]


def nested(place, value):
    """Return the value under its dotted place, as a manifest has it."""
    for key in reversed(place.split(".")):
        value = {key: value}
    return value


def merged(old, new):
    """Add `new` to `old`. Items of lists are matched by `name`, and other lists are replaced."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    if (before := _by_name(old)) and (after := _by_name(new)):
        return list(merged(before, after).values())
    return new


def _by_name(items):
    if isinstance(items, list) and all(isinstance(i, dict) and "name" in i for i in items):
        return {item["name"]: item for item in items}
    return None
