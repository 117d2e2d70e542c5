"""One strict loader: types follow the schema, and every problem has a place and a remedy."""

import pytest

from soupctl.engine.config.manifests import SCHEMAS
from soupctl_crds.fields import Tier, declared
from soupctl_crds.manifest import Envelope

ADAPTER = """\
apiVersion: soupctl.dev/v1
kind: Adapter
metadata: {name: router}
spec:
  model: tiny
  gates: [quality]
  train:
    dataset: tickets
    learningRate: 1e-4
"""
FILE = "manifests/adapter-router.yaml"


def errors(workspace):
    result = workspace.run("validate", "-o", "json")
    assert result.code == 1, result.text
    return [(e["location"]["line"], e["message"], e["remedy"]) for e in result.json["errors"]]


def identity(workspace, text):
    workspace.write(FILE, text)
    return workspace.show("adapter/router")["identity"]


def test_a_misspelt_field_is_shown_at_its_line_by_every_command(declared):
    declared.write(FILE, ADAPTER.replace("learningRate", "learning_rate"))
    expected = f"""\
error: unknown field `learning_rate`
  {FILE}:9:5 (adapter/router)
  9 |     learning_rate: 1e-4
  did you mean `learningRate`?
"""
    for command in (
        ["validate"],
        ["plan"],
        ["apply"],
        ["drift"],
        ["status"],
        ["show", "adapter/router"],
    ):
        result = declared.run(*command)
        assert (result.code, result.err) == (1, expected)


def test_all_problems_are_reported_together(declared):
    declared.write(
        FILE, ADAPTER.replace("tiny", "tinny").replace("1e-4", "fast") + "    lora: {rank: 0}\n"
    )
    declared.write(
        "manifests/z.yml", "apiVersion: soupctl.dev/v1\nkind: Datset\nmetadata: {name: X}\n"
    )
    declared.write(
        "manifests/more/twin.yaml", (declared / "manifests/gate-quality.yaml").read_text()
    )
    (declared / "data/tickets.csv").unlink()
    (declared / "keys/release.pub").unlink()
    (declared / "models/tiny").rename(declared / "models/other")

    found = "\n".join(f"{line} {message}: {remedy}" for line, message, remedy in errors(declared))

    for expected in (
        "5 there is no model named `tinny`: did you mean `tiny`?",
        "9 `learningRate` cannot be `fast`: write a number",
        "10 `rank` cannot be `0`: it must be greater than or equal to 1",
        "2 unknown kind `Datset`: did you mean `Dataset`?",
        "3 `X` is not a valid name",
        "gate/quality is declared twice; the first is at manifests/gate-quality.yaml:5",
        "data/tickets.csv",
        "there is no public key at keys/release.pub",
        "there is no folder models/tiny",
    ):
        assert expected in found


def test_a_misspelt_required_field_is_one_problem_and_not_two(declared):
    declared.write(FILE, ADAPTER.replace("model:", "modle:"))
    assert errors(declared) == [(5, "unknown field `modle`", "did you mean `model`?")]


def test_a_cycle_is_named(declared):
    for name, other in ("ab", "ba"):
        declared.declare(
            f"adapter/{name}", {"model": "tiny", "merge": {"sources": [{"adapter": other}]}}
        )
    [(line, message, _)] = errors(declared)
    assert (line, "adapter/a needs adapter/b" in message) == (5, True)


def test_a_number_has_one_identity_however_it_is_spelt(declared):
    spellings = {
        identity(declared, ADAPTER.replace("1e-4", n)) for n in ("1e-4", "1.0e-4", "0.0001")
    }
    assert len(spellings) == 1
    assert identity(declared, ADAPTER.replace("1e-4", "2e-4")) not in spellings


@pytest.mark.parametrize("text", ["no", "off", "1234e56", "1.10", "010", "2026-01-01"])
def test_a_text_field_keeps_its_text_as_written(declared, text):
    release = "adapter: router, sign: {publicKey: keys/release.pub}"
    declared.write(
        "manifests/release-router.yaml",
        "apiVersion: soupctl.dev/v1\nkind: Release\nmetadata: {name: router}\n"
        f"spec: {{version: {text}, {release}}}",
    )
    assert declared.show("release/router")["spec"]["version"] == text


def test_a_key_given_twice_names_both_lines(declared):
    declared.write(FILE, ADAPTER + "    learningRate: 1e-3\n")
    assert errors(declared)[0][1] == "`learningRate` is given twice, on lines 9 and 10"


def test_a_merge_key_may_be_overridden(declared):
    merged = ADAPTER + "    <<: {learningRate: 0.5, seed: 3}\n"
    assert identity(declared, merged) == identity(declared, ADAPTER + "    seed: 3\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_manifest_saved_on_windows_means_the_same(declared, encoding):
    saved = ("---\n" + ADAPTER + "---\n").replace("\n", "\r\n").encode(encoding)
    assert identity(declared, saved) == identity(declared, ADAPTER)


LAUGHS = "a: &a [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 10)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (2**20 + 1), "limit of 1 MiB"),
        ("[" * 5000, "limit of 100 levels"),
        (LAUGHS, "limit of 10,000 nodes"),
        ("a: &a [*a]", "names no anchor"),
        ("a:\n\tb: 1", "indent with spaces"),
        ("a: !!python/object/apply:os.getcwd []", "has no meaning here"),
        ("just: notes", "not a manifest"),
        ("- 1", "not a manifest"),
        ("? [a]\n: b", "a key must be text"),
        ("a: \x07", "control character"),
        ('a: "\\ud83d"', "not valid YAML"),
        (b"# caf\xe9", "save it as UTF-8"),
        ("kind: [Model]\nmetadata: 3\napiVersion: v2", "soupctl.dev/v1"),
        (ADAPTER.replace("router", "b") + "    epochs: 2\n    maxSteps: 5\n", "keep one"),
        (ADAPTER.replace("router", "b").replace("1e-4", ".nan"), "learningRate"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_a_message_that_names_it(declared, text, message):
    declared.write("manifests/bad.yaml", text)
    result = declared.run("plan")
    assert result.code == 1
    assert message in result.err
    assert "manifests/bad.yaml" in result.err


@pytest.mark.parametrize(
    ("address", "changes", "message"),
    [
        ("gate/quality", {"checks": []}, "`checks` is empty"),
        ("gate/quality", {"checks.0.minGainOverBase": None}, "could never fail"),
        ("gate/quality", {"checks.0.maxNewTokens": 5}, "has no effect on"),
        ("adapter/router", {"gates": None}, "ungated: true"),
        ("release/router", {"ungated": True}, "remove `ungated`"),
        ("release/router", {"version": "../1"}, "cannot be a version"),
        ("model/tiny", {"revision": "main"}, "a folder has no revisions"),
    ],
)
def test_a_field_that_could_have_no_effect_is_refused(declared, address, changes, message):
    declared.edit(address, changes)
    assert message in declared.run("validate").err


def test_a_password_in_a_url_is_refused_and_not_repeated(declared):
    declared.declare("workspace/main", {"store": "s3://user:planted@bucket/x"})
    result = declared.run("validate", "-o", "json")
    assert result.code == 1
    assert "planted" not in result.text


def test_every_field_of_every_kind_has_a_tier_and_a_description():
    pending, seen = [Envelope, *SCHEMAS.values()], 0
    while pending:
        schema = pending.pop()
        for field in declared(schema).values():
            assert field.tag.tier in Tier
            assert schema.model_fields[field.attribute].description
            pending += [field.nested] if field.nested else []
            seen += 1
    assert seen > 50


def test_validate_misses_a_file_outside_the_workspace_that_a_bare_checkout_may_lack(declared):
    declared.edit("dataset/tickets", {"source": "../exports/tickets.csv"})
    assert "../exports/tickets.csv" in errors(declared)[0][1]
    assert declared.plan("--no-refresh").work["dataset/tickets"] == "fetch"
