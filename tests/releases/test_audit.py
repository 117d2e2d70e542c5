"""`report release/NAME`: the auditor's page."""

import html
import json
import re
import shutil

from tests.support.channels import pin
from tests.support.harness import flip_a_byte
from tests.support.releases import RELEASE


def page(workspace, *options):
    workspace.ok("report", RELEASE, "--out", out := workspace / "audit.html", *options)
    text = re.sub(r"<style>.*?</style>|<[^>]*>", " ", out.read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(text).split())


def test_a_past_version_has_its_own_data_compute_gates_and_time_in_each_channel(staged):
    pin(staged, "1.1.0")
    staged.write_tickets([("Only the working tree has this", "bug")], "data/other.csv")
    staged.apply()
    past, latest = page(staged, "--version", "1.0.0"), page(staged)
    assert ("3 steps" in past, "4 steps" in latest, "Left out" in past) == (True, True, False)
    assert all(words in past for words in ("data/tickets.csv", "200 rows", "quality", "Annex IV"))
    assert re.search(r"prod \S+Z \S+Z none is attested", past)
    assert re.search(r"prod \S+Z still", latest)

    details = staged.show("adapter/router")["provenance"]["details"]
    weights = (staged / "models/tiny/model.safetensors", staged.stored_weights())
    parameters = sum(file.stat().st_size for file in weights) / 4
    tokens = details["tokens"] * 4 * 16 / staged.show("adapter/router")["rows"]
    assert 0.9 < float(re.search(r"about (\S+) FLOP", latest)[1]) / (6 * parameters * tokens) < 1.1


def test_what_does_not_verify_is_left_out_and_with_no_copy_there_is_no_page(staged):
    for entry in staged.root.glob(".soupctl/store/journal/channel/prod/router/*"):
        forged = json.loads(entry.read_text())
        approval = {"pullRequest": "-", "commit": "-", "author": "-", "approvers": ["planted"]}
        forged["pointer"]["approval"], forged["bundle"] = approval, "{}"
        entry.write_text(json.dumps(forged))
    flip_a_byte(staged / "dist/router/1.0.0/README.md")
    found = page(staged, "--version", "1.0.0")
    assert ("planted" in found, "Verified in the store" in found) == (False, True)
    assert ("README.md is altered" in found, "pointers of prod" in found) == (True, True)

    shutil.rmtree(staged / ".soupctl")
    refused = staged.run("report", RELEASE, "--version", "1.0.0", "--out", staged / "none.html")
    assert (refused.code, (staged / "none.html").exists()) == (3, False)
    assert "is at hand" in staged.run("report", RELEASE, "--version", "9").err


def test_an_erased_version_and_one_of_an_earlier_key_still_have_a_page(staged):
    pin(staged, "1.1.0")
    staged.edit(RELEASE, {"withdrawn": [{"version": "1.0.0", "reason": "<b>Leaks", "erase": True}]})
    staged.apply()
    assert not (staged / "dist/router/1.0.0/adapter_model.safetensors").exists()
    erased = page(staged, "--version", "1.0.0")
    assert ("withdrawn: <b>Leaks" in erased, "without its weights" in erased) == (True, True)

    staged.ok("keygen", "keys/next.pub")
    staged.edit(RELEASE, {"sign.publicKey": "keys/next.pub"})
    assert "`--key`" in staged.run("report", RELEASE, "--out", staged / "none.html").err
    staged.remove(RELEASE)
    assert "router 1.1.0" in page(staged, "--key", staged / "keys/release.pub")
