import json

import pytest

from tests.support.releases import RELEASE


def trace(workspace, *arguments):
    return workspace.ok("trace", *arguments, "-o", "json").json


def versions(found):
    return [f"{each['name']} {each['version']}" for each in found["releases"]]


def question(workspace, use):
    """Of a row that is so used, and is like no other."""
    lines = workspace.blob(workspace.show("dataset/tickets")["digest"]).read_text().splitlines()
    for text in (json.loads(line)["messages"][-2]["content"] for line in lines):
        if [row["use"] for row in trace(workspace, "--text", text)["rows"]] == [use]:
            return text
    raise AssertionError(use)


def test_a_dataset_is_followed_through_merges_and_imports_to_channels(staged):
    merge = {"strategy": "svd", "rank": 2, "sources": [{"adapter": "router"}]}
    staged.declare("adapter/half", {"model": "tiny", "merge": merge})
    staged.declare("adapter/back", {"model": "tiny", "import": {"source": "dist/router/1.0.0"}})
    for name in ("half", "back"):
        staged.duplicate(RELEASE, f"release/{name}", {"adapter": name, "ungated": True})
    staged.apply()
    found = trace(staged, "dataset/tickets")
    assert versions(found) == ["back 1.1.0", "half 1.1.0", "router 1.0.0", "router 1.1.0"]
    assert [(c["channel"], c["version"], c["now"]) for c in found["channels"]] == [
        ("prod", "1.0.0", True),
        ("staging", "1.0.0", False),
        ("staging", "1.1.0", True),
    ]
    assert (found["gates"], found["complete"]) == (["gate/quality/router"], True)
    assert versions(trace(staged, "model/tiny")) == versions(found)
    assert versions(trace(staged, "adapter/half")) == ["half 1.1.0"]
    digest = staged.show("adapter/router")["digest"]
    assert versions(trace(staged, "--digest", digest[7:19])) == ["half 1.1.0", "router 1.1.0"]
    assert "prod has router 1.0.0" in staged.ok("trace", "dataset/tickets").text


def test_a_row_that_was_only_held_out_reached_no_release(applied):
    trained = trace(applied, "--text", f"  {question(applied, 'trained').upper()} ")
    held_out = trace(applied, "--text", question(applied, "held out"))
    assert (versions(trained), versions(held_out)) == (["router 1.0.0"], [])
    assert held_out["gates"] == ["gate/quality/router"]
    assert "reached nothing" in applied.ok("trace", "--text", "in no row at all").text


def test_a_clone_with_no_store_goes_by_past_commits_and_says_what_it_could_not_search(applied):
    text = question(applied, "trained")
    applied.commit()
    applied.remove(RELEASE)
    applied.apply()
    applied.commit()
    clone = applied.clone()
    assert versions(trace(clone, "dataset/tickets")) == ["router 1.0.0"]
    found = trace(clone, "--text", text)
    assert (found["complete"], found["rows"]) == (False, [])
    assert "dataset/tickets" in found["unsearched"][0]
    assert "reached nothing" not in clone.ok("trace", "--text", text).text
    assert applied.run_without(["torch"], "trace", "--text", text).code == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "give an address"),
        (("--text", " "), "give an address"),
        (("dataset/ticket",), "dataset/tickets"),
        (("--digest", "ab"), "too short"),
        (("--digest", "0" * 12), "neither the store nor any lock"),
    ],
)
def test_what_names_nothing_is_an_error(applied, arguments, words):
    refused = applied.run("trace", *arguments)
    assert (refused.code, words in refused.text) == (1, True)
