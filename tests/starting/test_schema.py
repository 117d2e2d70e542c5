"""The JSON Schema that editors read."""

import json
import re

import pytest
from jsonschema import Draft7Validator

from tests.harness import REPOSITORY, cli
from tests.starting.reading import documents


@pytest.fixture(scope="module")
def validator():
    schema = cli("schema").json
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def manifest(kind, spec):
    return {"apiVersion": "soupctl.dev/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}


def training(**fields):
    return manifest("Adapter", {"model": "m", "gates": "g", "train": {"dataset": "d"} | fields})


def test_every_example_is_accepted(validator):
    paths = list(REPOSITORY.glob("examples/*/manifests/*.yaml"))
    assert paths
    for path in paths:
        for document in documents(path.read_text()):
            validator.validate(document)


@pytest.mark.parametrize(
    "document",
    [
        training(dataset=["a", {"name": "b", "weight": 2}], lora={"targetModules": "q_proj"}),
        training(dataset={"name": "b"}, rewards="numeric", **{"from": "first"}),
        training(rewards=["exactMatch", "r.py:score", {"builtin": "regex", "pattern": "x"}]),
        manifest("Adapter", {"model": "m", "import": {"source": "old"}}),
        manifest("Dataset", {"source": ["a.csv"], "keep": "region", "checks": {"forbid": "email"}}),
        manifest("Release", {"adapter": "a", "version": 1.1, "sign": {"publicKey": "k"}}),
        manifest("Environment", None),
    ],
)
def test_shorthands_are_accepted(validator, document):
    assert validator.is_valid(document)


@pytest.mark.parametrize(
    "document",
    [
        training(learning_rate=0.1),
        training(lora={"rnak": 8}),
        training(lora={"rank": 0}),
        training(dataset=[{"name": "b", "wieght": 2}]),
        training(method="ppo"),
        training() | {"sepc": {}},
        manifest("Modle", {"source": "m"}),
        manifest("Model", {}),
    ],
)
def test_mistakes_are_rejected(validator, document):
    assert not validator.is_valid(document)


def test_init_points_each_document_at_the_schema(here, validator):
    cli("init")
    for document in (here / "manifests/router.yaml").read_text().split("---\n"):
        name = re.match(r"# yaml-language-server: \$schema=(.+)", document)[1]
        assert json.loads((here / "manifests" / name).read_text()) == validator.schema
