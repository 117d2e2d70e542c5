"""Every manifest in the manual is valid, and every command in it is one that soupctl has."""

import re
import shlex
from itertools import takewhile

import pytest
import typer.main

from soupctl.cli import app
from soupctl.engine.config.manifests import SCHEMAS
from soupctl.engine.config.sets import instances
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.manifest import Envelope
from soupctl_crds.validation import validated
from soupctl_crds.yaml import YamlFile
from tests.docs import test_guides
from tests.docs.pages import FRAGMENT, GUIDES, OTHER_FILE, PAGES, blocks, merged, nested
from tests.docs.reader import SKIPPED
from tests.support.harness import REPOSITORY

_CHECKS = """
- {name: accuracy, metric: exactMatch, min: 0.5}
- {name: classes, metric: classification, maxDropFromRival: 0, rival: {model: base}}
"""
_SPECS = {
    "Adapter": "{model: base, train: {dataset: rows}}",
    "Channel": "{follow: router}",
    "Dataset": "{source: rows.csv}",
    "Gate": f"checks:{_CHECKS}",
    "ManifestSet": "{resources: [{}]}",
    "Model": "{source: base}",
    "Monitor": "{release: router, source: logs.jsonl}",
    "Release": "{adapter: router, sign: {publicKey: release.pub}}",
    "Server": "{channel: prod, type: vllm, urls: ['http://localhost'], dir: served}",
}
"""What a fragment is added to, unless it is valid on its own."""


def each_block(language):
    return pytest.mark.parametrize(
        "block",
        [
            pytest.param(block, id=f"{page.relative_to(REPOSITORY)}:{block.line}")
            for page in PAGES
            for block in blocks(page)
            if block.language == language
        ],
    )


def read(text):
    file = YamlFile("block", text.encode())
    assert not file.problems
    return [document.value for document in file.documents]


def check_manifest(manifest):
    envelope = validated(Envelope, {k: v for k, v in manifest.items() if k != "spec"}, ())
    spec = validated(SCHEMAS[envelope.kind], manifest.get("spec") or {}, ("spec",))
    for instance in instances(spec) if envelope.kind == "ManifestSet" else ():
        assert not instance.problems
        check_manifest(instance.manifest)


def check_fragment(kind, spec):
    """One field of the usual spec may give way to the fragment, as `train` does to `merge`."""
    [usual] = read(_SPECS.get(kind, "{}"))
    whole, errors = merged(usual, spec), []
    others = [{k: v for k, v in whole.items() if k != key} for key in usual.keys() - spec.keys()]
    for candidate in (whole, *others, usual | spec):
        try:
            return validated(SCHEMAS[kind], candidate, ("spec",))
        except SoupError as error:
            errors.append(error)
    raise errors[0]


def check_yaml(text):
    documents = read(text)
    if fragment := FRAGMENT.match(text):
        check_fragment(fragment["kind"], nested(fragment["place"], *documents)["spec"])
    elif text.startswith("apiVersion"):
        for manifest in documents:
            check_manifest(manifest)
    else:
        assert OTHER_FILE.match(text), "start it as tests/docs/pages.py says"


def check_command(line):
    """Parse each soupctl command in a line of shell, and run none."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    for word in words:
        if word == "soupctl":
            arguments = takewhile(lambda each: not re.fullmatch(r"[&|;<>()]+", each), words)
            parse(typer.main.get_command(app), list(arguments))


def parse(command, arguments):
    """A group's own options, such as `--install-completion`, would act if they were processed."""
    if not hasattr(command, "get_command"):
        command.make_context(command.name, arguments)
        return
    context = command.context_class(command)
    _, rest, _ = command.make_parser(context).parse_args(arguments)
    if rest:
        inner = command.get_command(context, rest[0])
        assert inner, f"there is no `{rest[0]}`"
        parse(inner, rest[1:])


@each_block("yaml")
def test_each_manifest_and_fragment_is_valid(block):
    check_yaml(block.text)


@each_block("sh")
def test_each_command_parses(block):
    for line in block.commands:
        check_command(line)


@pytest.mark.parametrize(
    ("check", "text"),
    [
        (check_yaml, "rank: 16\n"),
        (check_yaml, "# Adapter spec.train\nepoch: 2\n"),
        (check_yaml, "# Gate spec.checks\n- {name: new, min: 0.5}\n"),
        (check_yaml, "apiVersion: soupctl.dev/v1\nkind: Model\nmetadata: {name: base}\n"),
        (check_command, "cd router && soupctl aply"),
        (check_command, "soupctl -C router ci init --forge nowhere"),
        (check_command, "soupctl plan --fast"),
        (check_command, "soupctl drift everything"),
        (check_command, "soupctl show"),
    ],
)
def test_a_mistake_is_caught(check, text):
    with pytest.raises((AssertionError, SoupError, typer.TyperException)):
        check(text)


def test_manifests_and_commands_stand_only_in_blocks_that_are_checked():
    for page in PAGES:
        for block in blocks(page):
            if block.language not in ("yaml", "sh"):
                assert not re.match("apiVersion|soupctl ", block.text), f"{page}:{block.line}"


def test_every_guide_is_run_by_make_test_docs():
    assert [name for name in GUIDES if not hasattr(test_guides, f"test_{name}")] == []


def test_only_lines_that_a_guide_has_are_skipped():
    lines = [line for page in GUIDES.values() for each in blocks(page) for line in each.commands]
    assert [start for start in SKIPPED if not any(line.startswith(start) for line in lines)] == []
