"""`plan --since`, Markdown, `graph` and `report`."""

import json
from html.parser import HTMLParser

from markdown_it import MarkdownIt

from tests.support.harness import flip_a_byte
from tests.support.tiny import routing_rows

HOSTILE = "<script>x</script> [a](http://b) ![c](d) @all #1 `|` *e* \x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_since_tells_a_branchs_changes_from_those_that_were_pending(applied):
    applied.duplicate("adapter/router", "adapter/earlier", {"train.seed": 1})
    applied.edit("gate/quality", {"checks.0.max": 0.001})
    applied.commit()
    applied.git("switch", "--create", "branch")
    assert applied.plan().code == 4
    assert applied.plan("--since", "main", "--detailed-exitcode").code == 0

    applied.duplicate("adapter/router", "adapter/new", {"train.seed": 2, "gates": None})
    result = applied.plan("--since", "main", "--detailed-exitcode")
    assert (result.code, result.work) == (2, {"adapter/new": "train"})
    assert "adapter/earlier" in {
        c["address"] for c in result.json["already_pending"]["resource_changes"]
    }
    assert "Before this branch:" in applied.ok("plan", "--since", "main").out

    applied.write_tickets(routing_rows(220))
    assert "adapter/earlier" in applied.plan("--since", "main").work
    flip_a_byte(applied / "models/tiny/model.safetensors")
    assert applied.plan("--since", "main").code == 3
    assert applied.plan("--since", "nope").code == 1


def test_since_blames_a_branch_for_a_licence_that_blocks_a_release(applied):
    applied.edit("dataset/tickets", {"license": "mit"})
    applied.edit("release/router", {"use": {"commercial": True}})
    applied.commit()
    applied.edit("dataset/tickets", {"license": "cc-by-nc-4.0"})
    result = applied.plan("--since", "main")
    assert (result.code, result.addresses("blocked")) == (4, {"release/router"})


def test_apply_says_once_what_is_blocked(applied):
    applied.edit("gate/quality", {"checks.0.max": 0.001})
    for _ in ("with a verdict to record", "with nothing to do"):
        result = applied.run("apply", "--auto-approve")
        assert (result.code, result.out.count("is above the maximum")) == (4, 1)
        assert "2 blocked" in result.out.splitlines()[-1]


def test_markdown_has_a_verdict_changes_scores_and_a_graph(applied):
    applied.edit("gate/quality", {"checks.0.maxDropFromRelease": 9})
    applied.edit("adapter/router", {"train.seed": 1})
    applied.edit("release/router", {"version": "2"})
    planned = applied.ok("plan", "-o", "markdown").out
    assert planned.startswith("**Plan: 0 to add, 3 to change")
    for part in ("train: 3 steps", "to be scored", "```mermaid", "<details>"):
        assert part in planned
    done = applied.ok("apply", "--auto-approve", "-o", "markdown").out
    [check] = applied.show("gate/quality/router")["checks"]
    assert f"| {check['baseValue']:.4g} | {check['releaseScore']['value']:.4g} | passed |" in done


def test_values_stay_text_in_markdown_and_on_the_terminal(applied):
    applied.edit("dataset/tickets", {"system": HOSTILE})
    markdown = applied.ok("plan", "--no-release", "-o", "markdown").out
    page = Page(MarkdownIt().enable("table").render(markdown))
    assert not {"script", "a", "img", "em"} & set(page.tags)
    assert "<script>x</script>" in page.text
    assert "@all" not in markdown
    assert "\x1b" not in markdown + applied.ok("plan", "--no-release").out


def test_markdown_fits_in_a_comment_at_1000_resources(declared):
    spec = {"model": "tiny", "gates": "quality", "train": {"dataset": "tickets", "maxSteps": "%d"}}
    head = {"apiVersion": "soupctl.dev/v1", "kind": "Adapter", "metadata": {"name": "%s"}}
    adapter = json.dumps(head | {"spec": spec}).replace('"%d"', "%d")
    declared.write(
        "manifests/many.yaml",
        "\n---\n".join(adapter % (f"{'long-' * 11}{n}", n + 1) for n in range(500)),
    )
    markdown = declared.ok("plan", "--no-refresh", "-o", "markdown").out
    assert "1,006 to add" in markdown
    assert len(markdown.encode()) < 65_536


def test_graph_draws_a_tree_mermaid_and_dot(applied):
    assert applied.ok("graph").out.splitlines() == [
        "release/router  (ready)",
        "└── gate/quality/router  (ready)",
        "    └── adapter/router  (ready)",
        "        ├── dataset/tickets  (ready)",
        "        ├── environment/default  (ready)",
        "        └── model/tiny  (ready)",
    ]
    assert applied.ok("graph", "-o", "mermaid").out.count("-->") == 5
    assert '"model/tiny" -> "adapter/router";' in applied.ok("graph", "-o", "dot").out


def test_the_report_is_one_page_of_text_and_drawings(applied, tmp_path):
    applied.write_tickets([(f"{text} {HOSTILE}", queue) for text, queue in routing_rows(200)])
    applied.edit("adapter/router", {"train.learningRate": 1e-6})
    applied.edit(
        "gate/quality", {"checks": [{"name": "fit", "metric": "loss", "maxDropFromRelease": 99}]}
    )
    applied.edit("release/router", {"version": "2.0.0"})
    applied.apply()

    def report(*options):
        applied.ok("report", "--out", tmp_path / "report.html", *options)
        return Page((tmp_path / "report.html").read_text())

    assert "<script>x" not in report().text
    page = report("--rows")
    for part in (
        "Loss by step",
        "Scores by version",
        "1.0.0",
        "worse than release 1.0.0",
        "Lineage",
        "verified",
        "<script>x",
    ):
        assert part in page.text
    assert "script" not in page.tags
    assert all(link.startswith("#") for link in page.links)
    flip_a_byte(applied / "dist/router/2.0.0/model.sig")
    assert "verified" not in report().text
