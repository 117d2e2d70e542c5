"""A command makes a dataset's rows, once, and they meet the checks of a file's."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.releases import verify
from tests.support.tasks import LAYOUTS, add_dataset, planned
from tests.support.tiny import routing_rows

TICKETS = "dataset/tickets"
QUERY = """\
import csv, os, sqlite3, sys
rows = sqlite3.connect(os.environ["DATABASE"]).execute("select text, queue from tickets")
with open(f"{sys.argv[1]}/rows.csv", "w", newline="") as file:
    csv.writer(file).writerows([("text", "queue"), *rows])
"""
UPPER = """\
import pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    pathlib.Path(sys.argv[2], path.name).write_text(path.read_text().replace("hello", "HELLO"))
    path.write_text("It may do as it likes with its copy.")
"""


@pytest.fixture
def queried(declared, tmp_path, monkeypatch):
    """With the tickets in SQLite. `insert` adds rows there."""
    monkeypatch.setenv("DATABASE", str(database := tmp_path / "tickets.db"))

    def insert(rows):
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("create table if not exists tickets (text, queue)")
            connection.executemany("insert into tickets values (?, ?)", rows)

    declared.insert, declared.database = insert, database
    insert(routing_rows(200))
    declared.write("query.py", QUERY)
    prepare = {
        "command": ["python", "query.py", "{out}"],
        "files": ["query.py"],
        "env": ["DATABASE"],
    }
    declared.edit(TICKETS, {"source": None, "prepare": prepare})
    return declared


@pytest.fixture
def cleaned(declared):
    declared.write("upper.py", UPPER)
    declared.edit(
        TICKETS,
        {"prepare": {"command": ["python", "upper.py", "{in}", "{out}"], "files": "upper.py"}},
    )
    return declared


def test_a_query_runs_once_feeds_a_release_and_runs_again_on_an_update(queried, applied):
    queried.database.rename(away := queried.database.with_suffix(".away"))
    assert planned(queried, address=TICKETS)["work"] == "prepare"
    assert not queried.database.exists(), "a plan runs none of it"
    away.rename(queried.database)
    queried.apply()
    assert queried.show(TICKETS)["digest"] == applied.show(TICKETS)["digest"]
    assert verify(queried, queried / "dist/router/1.0.0").code == 0
    assert queried.show(TICKETS)["provenance"]["details"]["command"][1] == "query.py"
    assert "dataset/tickets" in queried.ok("trace", "--text", routing_rows(1)[0][0]).out

    queried.insert(routing_rows(230)[200:])
    lock = queried.lock
    assert queried.is_settled()
    queried.ok("lock", "--update", TICKETS, "--reason", "June's tickets")
    queried.edit("release/router", {"version": "1.1.0"})
    assert (queried.show(TICKETS)["rows"], queried.plan().work["adapter/router"]) == (230, "train")
    queried.write("soupctl.lock", lock)
    queried.edit("release/router", {"version": "1.0.0"})
    assert queried.is_settled()


def test_a_script_is_run_again_when_it_or_its_source_changes(cleaned):
    source = (cleaned / "data/tickets.csv").read_bytes()
    cleaned.apply("--target", TICKETS)
    assert "HELLO" in str(cleaned.rows(TICKETS, "train"))
    assert (cleaned / "data/tickets.csv").read_bytes() == source
    assert not cleaned.plan("--no-refresh", "--target", TICKETS).work
    cleaned.write("upper.py", UPPER + "# Another.\n")
    assert cleaned.apply("--target", TICKETS).work == {TICKETS: "prepare"}
    cleaned.write_tickets(routing_rows(210))
    assert cleaned.plan().work[TICKETS] == "prepare"
    cleaned.write("data/tickets.csv", source)
    cleaned.write("upper.py", UPPER)
    assert cleaned.plan().work[TICKETS] == "reuse"


def test_a_pinned_source_that_changes_is_drift_until_it_is_accepted(cleaned):
    cleaned.edit(TICKETS, {"pinned": True})
    cleaned.apply("--target", TICKETS)
    cleaned.write_tickets(routing_rows(210))
    assert "data/tickets.csv changed" in cleaned.apply("--target", TICKETS, expect=3).text
    cleaned.ok("lock", "--update", TICKETS, "--reason", "More")
    assert (cleaned.show(TICKETS)["rows"], cleaned.drift().code) == (210, 0)


def test_a_secret_in_its_rows_reaches_neither_the_store_nor_a_trainer(queried):
    queried.insert([(f"my key is {(key := 'AKIA' + 'Q7RT2LMN5XZP4WBC')}", "access")])
    done = queried.apply(expect=4)
    assert done.json["blocked"][0]["code"] == "bad-data"
    assert "adapter/router" not in queried.entries
    queried.edit(TICKETS, {"redact": ["apiKey"]})
    queried.apply("--target", TICKETS)
    kept = (path.read_bytes() for path in (queried / ".soupctl").rglob("*") if path.is_file())
    assert not any(key.encode() in content for content in kept)


@pytest.mark.parametrize("has_a_lock", [True, False])
def test_stored_rows_are_held_to_new_checks_without_running_again(cleaned, has_a_lock):
    cleaned.apply("--target", TICKETS)
    if not has_a_lock:
        (cleaned / "soupctl.lock").unlink()
    cleaned.edit(TICKETS, {"checks": {"minRows": 1000}})
    assert "1,000" in cleaned.plan().json["blocked"][0]["detail"]
    cleaned.apply(expect=4)
    assert "adapter/router" not in cleaned.entries


def test_purged_rows_are_not_taken_in_again(queried):
    queried.apply("--target", TICKETS)
    queried.ok("gc", "--purge", queried.show(TICKETS)["digest"], "--auto-approve")
    assert "were purged" in queried.apply("--target", TICKETS, "--replace", TICKETS, expect=4).text


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("pass", "wrote nothing into `{out}`"),
        ("os.symlink(sys.executable, f'{sys.argv[1]}/rows.csv')", "rows.csv as a link"),
        ("open(f'{sys.argv[1]}/rows.csv', 'w').write('a,b\\n1,2')", "there is no column `text`"),
    ],
)
def test_what_is_no_file_of_rows_is_refused(queried, code, complaint):
    queried.write("query.py", f"import os, sys\n{code}")
    assert complaint in queried.apply(expect=1).err
    assert TICKETS not in queried.entries


def test_a_source_must_reach_the_command(queried):
    queried.edit(TICKETS, {"source": "data/tickets.csv"})
    assert "not told where the `source` is" in queried.run("validate").text


@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        ("answers", ["messages"]),
        ("pairs", ["prompt", "chosen", "rejected"]),
        ("labels", ["prompt", "completion", "label"]),
        ("prose", ["text"]),
    ],
)
def test_an_export_has_trls_layout_and_reads_back_as_the_same_rows(workspace, layout, keys):
    add_dataset(workspace, layout)
    done = workspace.ok(
        "export", f"dataset/{layout}", "--out", workspace / "rows.jsonl", "-o", "json"
    )
    rows = [json.loads(line) for line in (workspace / "rows.jsonl").read_text().splitlines()]
    assert (list(rows[0]), len(rows)) == (keys, done.json["rows"])
    assert len(rows) < len(LAYOUTS[layout])
    workspace.declare("dataset/again", {"source": "rows.jsonl"})
    assert workspace.show("dataset/again")["train"] == workspace.show(f"dataset/{layout}")["train"]


def test_an_export_overwrites_no_source_and_waits_for_rows_that_are_still_to_make(queried):
    assert "is not made yet" in queried.run("export", TICKETS, "--out", queried / "x").text
    add_dataset(queried, "answers")
    refused = queried.run("export", "dataset/answers", "--out", queried / "data/answers.jsonl")
    assert "answers.jsonl exists" in refused.text


def test_rows_that_a_query_gave_before_never_come_back(queried):
    queried.apply("--target", TICKETS)
    queried.write("query.py", QUERY + "# Another.\n")
    queried.apply("--target", TICKETS)
    queried.insert(routing_rows(230)[200:])
    queried.ok("lock", "--update", TICKETS, "--reason", "More")
    queried.write("query.py", QUERY)
    assert queried.apply("--target", TICKETS).work == {TICKETS: "prepare"}
    assert queried.show(TICKETS)["rows"] == 230


def test_two_queries_that_differ_only_in_their_variables_are_two(queried, monkeypatch):
    monkeypatch.setenv("REGION", "north")
    queried.duplicate(TICKETS, "dataset/north", {"prepare.env": ["DATABASE", "REGION"]})
    work = queried.plan().work
    assert (work[TICKETS], work["dataset/north"]) == ("prepare", "prepare")


@pytest.mark.parametrize("cleaning", ["prepare", "pinned", "where"])
@pytest.mark.parametrize("is_tracked", [True, False])
def test_what_is_cleaned_out_of_an_uncommitted_source_never_reaches_the_store(
    cleaned, cleaning, is_tracked
):
    cleaned.write("upper.py", UPPER.replace('"hello", "HELLO"', '"plan" "ted,private\\n", ""'))
    changes = {
        "pinned": {"pinned": True},
        "where": {"prepare": None, "where": {"text": {"not": "planted"}}},
    }
    cleaned.edit(TICKETS, changes.get(cleaning, {}))
    cleaned.commit()
    if not is_tracked:
        cleaned.git("rm", "--cached", "data/tickets.csv")
        cleaned.git("commit", "--message", "Untrack")
    cleaned.write_tickets([*routing_rows(200), ("planted", "private")])
    cleaned.apply("--target", "adapter/router")
    stored = (path for path in (cleaned / ".soupctl/store").rglob("*") if path.is_file())
    assert not any(b"planted,private" in path.read_bytes() for path in stored)
    origin = cleaned.show("adapter/router")["provenance"]["origin"]
    assert origin["dirty"] == (cleaning != "pinned")


def test_folders_keep_their_names_and_raw_text_keeps_its_columns(workspace):
    for folder, rows in (("a", LAYOUTS["prose"][:5]), ("b", LAYOUTS["prose"][5:9])):
        lines = (json.dumps(row | {"region": folder}) for row in rows)
        workspace.write(f"raw/{folder}/rows.jsonl", "\n".join(lines))
    prepare = {
        "command": ["sh", "-c", 'cp "$0/b/rows.jsonl" "$1"; touch "$1/_SUCCESS"', "{in}", "{out}"]
    }
    reading = {"columns": {"text": "text"}, "keep": ["region"]}
    workspace.declare("dataset/d", {"source": "raw/**/*.jsonl", "prepare": prepare, **reading})
    workspace.apply()
    assert workspace.show("dataset/d")["rows"] == 4
    assert workspace.is_settled()
