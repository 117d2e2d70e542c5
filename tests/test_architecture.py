"""Rules of the source that import-linter cannot see."""

import re

import pytest

from soupctl_reconcilers.registry import KINDS
from tests.support.harness import REPOSITORY

A_KIND = f'"({"|".join(KINDS)})"'
RULES = {
    "reads outputs without their type": r"\.outputs(\[\"|\.get\()|getattr\([\w.]*outputs",
    "compares a kind with its name": rf"\bkind (==|!=|(not )?in \(?) ?{A_KIND}",
    "goes by the words of a refusal": r"(detail|message|remedy)\.(startswith|endswith)\(",
    "asks the store what is withdrawn": r"store\.withdrawn\b",
}
OWNERS = {"releases/versions.py": "asks the store what is withdrawn"}


def breaches(text, owned=None):
    return [rule for rule, pattern in RULES.items() if rule != owned and re.search(pattern, text)]


@pytest.mark.parametrize("package", ["soupctl", "reconcilers/soupctl_reconcilers"])
def test_each_question_is_asked_in_one_way(package):
    top = REPOSITORY / package
    files = {path.relative_to(top).as_posix(): path.read_text() for path in top.rglob("*.py")}
    assert len(files) > 100
    assert not {name: r for name, text in files.items() if (r := breaches(text, OWNERS.get(name)))}


def test_each_rule_can_be_broken():
    lines = [
        'entry.outputs["digest"]',
        'if address.kind in ("gate", "release"):',
        'remark.detail.endswith("raise the version")',
        "for mark in context.store.withdrawn:",
    ]
    assert [breaches(line) for line in lines] == [[rule] for rule in RULES]
