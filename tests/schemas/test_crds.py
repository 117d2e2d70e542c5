"""The CustomResourceDefinitions, as a real API server applies them."""

import json
from typing import Any, Literal

import pytest

from soupctl.schemas.kubernetes import definition
from soupctl_crds.fields import OneOrMore, Schema, provenance
from soupctl_crds.manifest import Spec
from tests.schemas.samples import MISTAKES, SHORTHANDS, manifest
from tests.support.harness import REPOSITORY, cli
from tests.support.tiny import routing_rows


class Part(Schema):
    mode: Literal["on", "off"] = provenance("Words that YAML 1.1 takes for booleans.")


class ShapesSpec(Spec):
    """Types that the generator must know for any kind."""

    kind = "Shape"

    amounts: dict[str, str] = provenance("A mapping of text.", dict)
    count: int | Literal["auto"] = provenance("A number or a word.", "auto")
    parts: OneOrMore[Part] = provenance("Mappings in a list that has a shorthand.", ())
    extra: dict[str, Any] = provenance("Anything.", dict)


@pytest.fixture(scope="module")
def dry_run(cluster):
    definitions = f"{cli('schema', '--crds').out}---\n{definition(ShapesSpec)}"
    installed = cluster.kubectl("apply", "--filename=-", input=definitions)
    assert not installed.stderr
    cluster.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")
    command = ("apply", "--dry-run=server", f"--namespace={cluster.new_namespace()}")
    return lambda *arguments, **options: cluster.kubectl(*command, *arguments, **options)


def accepted(dry_run, documents):
    """Those that the server takes. Each gets a number in front of its name, to tell it by."""
    names = [f"{index}-{document['metadata']['name']}" for index, document in enumerate(documents)]
    text = "\n".join(
        json.dumps(document | {"metadata": {"name": name}})
        for document, name in zip(documents, names, strict=True)
    )
    done = dry_run("--filename=-", "--output=name", input=text, check=False)
    taken = {line.partition("/")[2] for line in done.stdout.split()}
    return [document for document, name in zip(documents, names, strict=True) if name in taken]


def test_every_example_is_accepted(dry_run):
    paths = list(REPOSITORY.glob("examples/*/manifests/*.yaml"))
    done = dry_run(*(f"--filename={path}" for path in paths), "--output=name")
    declared = sum(path.read_text(encoding="utf-8").count("\nkind: ") for path in paths)
    assert len(done.stdout.split()) == declared > 0


def test_what_init_writes_is_accepted(dry_run, workspace, tmp_path):
    data = workspace.write_tickets(routing_rows(160))
    starts = [("--template", name) for name in ("chat", "classification", "preference")]
    starts += [("--template", "tool-calling"), ("--data", data)]
    for index, start in enumerate(starts):
        assert cli("init", tmp_path / str(index), *start).code == 0
    paths = list(tmp_path.glob("?/manifests/*.yaml"))
    assert len(paths) >= len(starts)
    assert not dry_run(*(f"--filename={path}" for path in paths)).stderr


def test_shorthands_are_accepted_and_mistakes_rejected(dry_run):
    assert accepted(dry_run, [*SHORTHANDS, *MISTAKES]) == SHORTHANDS


def test_mappings_unions_and_nested_lists_are_checked_in_any_kind(dry_run):
    right = [
        {"amounts": {"cpu": 4, "memory": "8Gi", "share": 0.5}, "extra": {"a": [{"b": 1}]}},
        {"count": 2, "parts": [{"mode": "off"}]},
        {"count": "auto"},
    ]
    wrong = [
        {"amounts": {"cpu": [4]}},
        {"amounts": "4"},
        {"count": 2.5},
        {"count": "all"},
        {"parts": [{"mode": False}]},
        {"parts": [{"mode": "on", "mood": "on"}]},
    ]
    taken = accepted(dry_run, [manifest("Shape", spec) for spec in right + wrong])
    assert [document["spec"] for document in taken] == right


def test_the_server_adds_no_defaults_and_reads_an_exponent_as_a_number(dry_run):
    text = """
        apiVersion: soupctl.dev/v1
        kind: Adapter
        metadata: {name: router}
        spec: {model: smol, train: {dataset: tickets, learningRate: 1e-3}}
    """
    stored = json.loads(dry_run("--filename=-", "--output=json", input=text).stdout)
    assert stored["spec"]["train"] == {"dataset": "tickets", "learningRate": 0.001}
    refused = dry_run("--filename=-", input=text.replace("Rate", "_rate"), check=False)
    assert 'unknown field "spec.train.learning_rate"' in refused.stderr
