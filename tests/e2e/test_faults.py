import errno
import os
import shutil
import threading

import pytest
from markdown_it import MarkdownIt
from ruamel.yaml import YAML

from soupctl.engine.config.scope import Scope
from soupctl.operations.apply import apply
from soupctl.views.html.markup import tag
from soupctl_reconcilers.events import Finished
from tests.support.channels import release_anew
from tests.support.fixtures.servers import base_of
from tests.support.harness import Workspace
from tests.support.releases import RELEASE, verify

RACES = int(os.environ.get("SOUPCTL_TEST_RACES", "1"))


def share_store(workspace, folder):
    workspace.declare(
        "workspace/main",
        {"store": str(shutil.move(workspace / ".soupctl/store", folder / "store"))},
    )
    return Workspace(shutil.copytree(workspace.root, folder / "other"))


def race(first, second, destination, at):
    for number in range(RACES):
        version, outcomes = f"2.{number}.0", []
        for clone in (first, second):
            clone.edit(RELEASE, {"version": version, "publish": [destination]})
        threads = [
            threading.Thread(
                target=lambda c=clone, o=outcomes: o.append(apply(c.root, Scope(), approve=bool))
            )
            for clone in (first, second)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (len(outcomes), min(outcome.exit_code for outcome in outcomes)) == (2, 0)
        assert verify(first, at).json["version"] == version
        for clone in (first, second):
            clone.apply()


def test_two_clones_publish_one_version_to_one_folder(applied, tmp_path):
    race(applied, share_store(applied, tmp_path), str(tmp_path / "out"), tmp_path / "out/router")


def test_two_clones_publish_one_version_to_one_remote(applied, remote, tmp_path):
    race(applied, share_store(applied, tmp_path), remote.destination, remote.current)


def test_gc_in_another_clone_leaves_a_running_apply_its_blobs(applied, tmp_path):
    other = share_store(applied, tmp_path)
    release_anew(applied, "1.1.0")

    def collect(event):
        if isinstance(event, Finished):
            assert other.run_without([], "gc", "--keep-days", "0", "--auto-approve").code == 0

    assert apply(applied.root, Scope(), approve=bool, listener=collect).exit_code == 0
    assert applied.drift().code == 0


def test_gc_removes_what_runs_leave_behind(applied):
    left = [
        applied / each / ".staging-0"
        for each in (".soupctl/store/tmp", "dist/router", ".soupctl/cache/scratch")
    ]
    for folder in (*left, empty := applied / ".soupctl/store/lists/builds/00"):
        folder.mkdir(parents=True)
    applied.ok("gc", "--auto-approve")
    assert not any(path.exists() for path in (*left, empty))
    assert not list(applied.root.glob(".soupctl/store/leases/*"))


def test_a_lost_store_gets_its_weights_back_from_a_release(applied):
    weights = applied.stored_weights().read_bytes()
    shutil.rmtree(applied / ".soupctl")
    repaired = applied.apply("--repair")
    assert applied.stored_weights().read_bytes() == weights
    assert "--replace gate/quality/router" in repaired.text
    applied.apply("--replace", "gate/quality/router")
    assert applied.drift().code == 0


@pytest.mark.parametrize("full", ["dist/router", ".soupctl/store/tmp"])
def test_a_full_disk_is_named_in_one_line(applied, monkeypatch, full):
    copy = shutil.copyfile

    def without_room(source, target, **options):
        if str(applied / full) in str(target):
            raise OSError(errno.ENOSPC, "No space left on device", str(source), None, str(target))
        return copy(source, target, **options)

    release_anew(applied, "1.1.0")
    applied.write_tickets([(f"ticket {n}", "billing") for n in range(120)])
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", without_room)
        [error] = applied.apply(expect=1).json["errors"]
    assert error["message"] == f"the disk is full: {applied / full}"
    applied.apply()
    assert applied.drift().code == 0


def test_names_and_reasons_stay_text_in_the_card_and_the_report(declared):
    shutil.copytree(base_of(declared), declared / "a`b|c")
    declared.edit("model/tiny", {"source": "a`b|c"})
    waiver = {"resource": "dataset/tickets", "license": "unknown", "reason": "5% of $9 <b>\x1b[2J"}
    declared.edit(RELEASE, {"use": {"commercial": True}, "licenses": {"waivers": [waiver]}})
    declared.apply()
    page = (
        MarkdownIt().enable("table").render((declared / "dist/router/1.0.0/README.md").read_text())
    )
    assert "<td><code>a`b|c</code></td>" in page
    assert "5% of $9 &lt;b&gt;" in page
    assert "\\x1b" in tag("p", "\x1b[2J")


@pytest.mark.parametrize("option", ["--branch", "--runner", "--source"])
def test_ci_init_writes_no_expression(declared, option):
    declared.commit()
    options = {"--source": "https://example.com/a", option: "https://example.com/${{secrets.A}}"}
    refused = declared.run("ci", "init", *(word for pair in options.items() for word in pair))
    assert (refused.code, (declared / ".github").exists()) == (1, False)


def test_a_branch_is_no_filter_pattern(declared):
    declared.commit()
    declared.ok("ci", "init", "--source", "https://example.com/a", "--branch", "!c++")
    workflow = YAML(typ="safe").load(declared / ".github/workflows/soupctl-apply.yml")
    assert workflow["on"]["push"]["branches"] == [r"\!c\+\+"]
