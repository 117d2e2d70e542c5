"""What `soupctl schema` prints."""

import json
import re

import pytest
from jsonschema import Draft7Validator

from soupctl.engine.config.manifests import SCHEMAS
from tests.reference import CRD_FOLDER
from tests.scaffold.reading import documents
from tests.schemas.samples import MISTAKES, SHORTHANDS, manifest
from tests.support.harness import REPOSITORY, cli


@pytest.fixture(scope="module")
def validator():
    schema = cli("schema").json
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def test_every_example_is_accepted(validator):
    paths = list(REPOSITORY.glob("examples/*/manifests/*.yaml"))
    assert paths
    for path in paths:
        for document in documents(path.read_text()):
            validator.validate(document)


@pytest.mark.parametrize("document", SHORTHANDS)
def test_shorthands_are_accepted(validator, document):
    validator.validate(document)


@pytest.mark.parametrize("document", [*MISTAKES, manifest("Modle", {"source": "m"})])
def test_mistakes_are_rejected(validator, document):
    assert not validator.is_valid(document)


def test_init_points_each_document_at_the_schema(here, validator):
    cli("init")
    for document in (here / "manifests/router.yaml").read_text().split("---\n"):
        name = re.match(r"# yaml-language-server: \$schema=(.+)", document)[1]
        assert json.loads((here / "manifests" / name).read_text()) == validator.schema


def test_the_policy_schema_accepts_the_manuals_policy_and_rejects_mistakes():
    schema = cli("schema", "--policy").json
    Draft7Validator.check_schema(schema)
    validator = Draft7Validator(schema)
    manual = (REPOSITORY / "docs/reference/release.md").read_text(encoding="utf-8")
    [policy] = documents(
        re.search(r"```yaml\n# policy.yaml\n(signers:.*?)```", manual, re.DOTALL)[1]
    )
    validator.validate(policy)
    for mistake in ({}, {"signer": []}, {"signers": []}, policy | {"source": {"clean": "very"}}):
        assert not validator.is_valid(mistake)


def test_the_printed_definitions_are_the_committed_ones():
    committed = [path.read_text(encoding="utf-8") for path in sorted(CRD_FOLDER.iterdir())]
    printed = documents(cli("schema", "--crds").out)
    printed.sort(key=lambda definition: definition["metadata"]["name"])
    assert printed == documents("---\n".join(committed)), "run `make docs`"
    assert {definition["spec"]["names"]["kind"] for definition in printed} == set(SCHEMAS)


def test_one_schema_is_printed_at_a_time():
    result = cli("schema", "--crds", "--policy")
    assert (result.code, result.out) == (1, "")
    assert "`--crds` or `--policy`" in result.err
