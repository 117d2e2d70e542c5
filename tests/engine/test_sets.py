"""ManifestSets: fleets and sweeps."""

import json

import pytest

from tests.support.harness import REPOSITORY, ROUTER, Workspace, cli
from tests.support.tiny import routing_rows

HEAD = "apiVersion: soupctl.dev/v1\nkind: ManifestSet\nmetadata: {name: all}\nspec:\n"
DATASET = """\
  resources:
    - kind: Dataset
      metadata: {name: "${name}"}
      spec:
        source: data/tickets.csv
        columns: {prompt: text, completion: queue}
"""


def declare_set(workspace, **spec):
    manifest = {"apiVersion": "soupctl.dev/v1", "kind": "ManifestSet", "metadata": {"name": "all"}}
    workspace.write("manifests/set.yaml", json.dumps(manifest | {"spec": spec}, indent=1))


def template(kind, name, spec):
    return {"kind": kind, "metadata": {"name": name, "labels": {"tier": "customer"}}, "spec": spec}


def adapter(**train):
    return ROUTER["adapter/router"] | {"train": ROUTER["adapter/router"]["train"] | train}


def declare_fleet(workspace, inputs, **defaults):
    release = {"adapter": "${name}", "sign": {"publicKey": "keys/release.pub"}}
    resources = [
        template(
            "Dataset",
            "${name}",
            ROUTER["dataset/tickets"] | {"source": "data/${name}.csv", "system": "${name}"},
        ),
        template("Adapter", "${name}", adapter(dataset="${name}", learningRate="${rate}")),
        template("Release", "${name}", release),
    ]
    declare_set(workspace, defaults={"rate": 5e-3} | defaults, inputs=inputs, resources=resources)
    for index, given in enumerate(inputs):
        workspace.write_tickets(routing_rows(100 + index), f"data/{given['name']}.csv")


def test_folding_manifests_into_a_set_plans_nothing(applied):
    folded = ("dataset/tickets", "adapter/router", "release/router")
    resources = [
        {"kind": a.split("/")[0].title(), "metadata": {"name": a.split("/")[1]}, "spec": ROUTER[a]}
        for a in folded
    ]
    text = json.dumps(resources).replace('"router"', '"${name}"').replace(": 3,", ': "${steps}",')
    declare_set(applied, inputs=[{"name": "router", "steps": 3}], resources=json.loads(text))
    for address in folded:
        applied.remove(address)
    assert applied.is_settled()
    shown = applied.show("manifestset/all")["manifests"]
    assert [each["kind"] for each in shown] == ["Dataset", "Adapter", "Release"]
    assert "maxSteps: 3" in applied.ok("show", "manifestset/all").out


def test_one_customer_holds_up_no_other(applied):
    declare_fleet(applied, [{"name": "a"}, {"name": "b", "rate": 1e-5}, {"name": "c"}])
    applied.edit("gate/quality", {"checks.0.minGainOverBase": 0.3})
    applied.declare("channel/staging", {"follow": {"tier": "customer"}})
    done = applied.apply(expect=4)
    assert {a[-1] for a in done.work if a.startswith("channel/")} == {"a", "c"}

    applied.write_tickets(routing_rows(120), "data/a.csv")
    applied.write("data/c.csv", b"\0\1\2")
    applied.ok("lock", "--update", "dataset/a", "--reason", "More rows")
    done = applied.apply("--exclude", "dataset/c", expect=4)
    assert [a for a, work in done.work.items() if work == "train"] == ["adapter/a"]
    assert done.work["channel/staging/a"] == "promote"


def test_a_change_to_two_hundred_fits_on_one_screen(applied):
    declare_fleet(applied, [{"name": f"c{n}"} for n in range(200)])
    for output in ("text", "markdown"):
        text = applied.ok("plan", "-o", output).out
        assert len(text.splitlines()) < 40, text
        assert "200 alike" in text
    assert len(applied.plan().work) == 800
    status = applied.ok("status").out
    assert (len(status.splitlines()) < 20, status.count("200 alike")) == (True, 4), status


def test_a_customer_is_removed_as_the_how_to_says(applied):
    def declare(*inputs):
        declare_fleet(applied, list(inputs), withdrawn=[])
        manifest = json.loads((applied / "manifests/set.yaml").read_text())
        manifest["spec"]["resources"][2]["spec"] |= {"version": "1", "withdrawn": "${withdrawn}"}
        applied.write("manifests/set.yaml", json.dumps(manifest))

    declare({"name": "a"}, {"name": "b"})
    applied.declare("channel/staging", {"follow": {"tier": "customer"}})
    applied.apply()
    snapshot, weights = applied.show("dataset/b")["digest"], applied.stored_weights("adapter/b")
    declare(
        {"name": "a"}, {"name": "b", "withdrawn": [{"version": "1", "reason": "-", "erase": True}]}
    )
    applied.apply(expect=4)
    declare({"name": "a"})
    assert set(applied.apply().actions.values()) == {"delete"}
    applied.ok("gc", "--purge", snapshot, "--auto-approve")
    left = [path for path in (weights, applied.blob(snapshot)) if path.exists()]
    assert [*left, *applied.root.glob("dist/b/*/*.safetensors")] == []
    assert (applied.drift().code, applied.is_settled()) == (0, True)


@pytest.mark.parametrize(
    ("spec", "words", "line"),
    [
        ("  inputs: [{name: a}, {name: b}]\n" + DATASET + "        holdot: 0.1\n", "holdout", 12),
        ("  inputs: [{name: a}, {name: B_}]\n" + DATASET, "`B_`", 8),
        ("  inputs: [{name: a, rnak: 8}]\n" + DATASET, "no template uses `rnak`", 5),
        ("  inputs: [{name: a}]\n" + DATASET + "        system: ${hello}\n", "nothing defines", 12),
        ("  inputs: [{name: a}, {name: a}]\n" + DATASET, "dataset/a", 8),
        (
            "  inputs: [{name: a}]\n" + DATASET + "        system: ${name.upper()}\n",
            "no reference",
            12,
        ),
        ("  inputs: [{name: a}]\n" + DATASET.replace("Dataset", "ManifestSet"), "ManifestSet", 7),
    ],
)
def test_an_error_names_its_line_once(declared, spec, words, line):
    declared.write("manifests/set.yaml", HEAD + spec)
    [error] = declared.run("validate", "-o", "json").json["errors"]
    assert words in f"{error['message']} {error['remedy']}"
    assert error["location"]["line"] == line


def test_a_set_past_its_limit_is_refused_before_it_is_expanded(declared):
    matrix = {key: list(range(1000)) for key in "abcd"}
    declare_set(declared, matrix=matrix, resources=[template("Model", "${a}${b}${c}${d}", {})])
    assert "10,000" in declared.run("validate").text


def test_a_doubled_dollar_stays_text(declared):
    declared.write(
        "manifests/set.yaml",
        HEAD + "  inputs: [{name: a}]\n" + DATASET + "        system: Pay $${sum} to ${name}\n",
    )
    [shown] = declared.show("manifestset/all")["manifests"]
    assert shown["spec"]["system"] == "Pay ${sum} to a"


def test_a_sweep_is_ranked_and_keeping_the_winner_costs_nothing(applied):
    trial = adapter(learningRate="${rate}") | {"trial": True}
    rates = [1e-5, 0.005, 0.0050001]
    declare_set(applied, matrix={"rate": rates}, resources=[template("Adapter", "t-${id}", trial)])
    applied.edit("gate/quality", {"checks.0.minGainOverBase": 0.3})
    assert "in a trial" in applied.apply().text
    ranking = applied.ok("compare", "-l", "tier=customer", "-o", "json").json["ranking"]
    assert [each["tied_with_best"] for each in ranking][::2] == [True, False]
    assert ranking[-1]["address"] == "adapter/t-1e-05"
    assert ranking[0]["value"] < ranking[-1]["value"]
    twins = applied.ok("compare", "router", "t-0p005", "--check", "quality/fit").out
    assert "tied" in twins

    applied.edit("release/router", {"adapter": "t-0p0050001", "version": "2"})
    assert "is a trial" in applied.run("plan").text
    (applied / "manifests/set.yaml").unlink()
    applied.edit("adapter/router", {"train.learningRate": rates[-1]})
    applied.edit("release/router", {"adapter": "router"})
    assert not {"train", "evaluate"} & set(applied.apply().work.values())


def test_the_fleet_template_has_twelve_customers_in_under_eighty_lines(here, tiny_model):
    assert (REPOSITORY / "examples/fleet/manifests/fleet.yaml").read_text().count("\n") < 80
    assert cli("init", "--template", "fleet", "--model", tiny_model).code == 0
    work = Workspace(here).plan().work
    assert sum(address.startswith("channel/staging/") for address in work) == 12


def test_a_member_that_was_removed_is_still_in_its_sets_scope(declared):
    member = template("Dataset", "of-${name}", ROUTER["dataset/tickets"])
    declare_set(declared, inputs=[{"name": "a"}, {"name": "b"}], resources=[member])
    declared.apply("--target", "manifestset/all")
    declare_set(declared, inputs=[{"name": "a"}], resources=[member])
    assert declared.plan("--target", "manifestset/all").actions == {"dataset/of-b": "delete"}
    assert "dataset/of-b" not in declared.plan("--exclude", "manifestset/all").actions
