"""`init`, from a template and from the user's own rows."""

import json

import pytest

from tests.records.reading import workbook
from tests.scaffold.reading import specs
from tests.support.harness import cli
from tests.support.tiny import routing_rows

ROWS = routing_rows(160)
LAYOUTS = {
    "labels": (
        lambda text, queue: {"id": text[::-1].replace(" ", ""), "body": text, "team": queue}
    ),
    "raw": (lambda text, queue: {"text": text}),
}


def write(path, layout, rows=ROWS):
    path.write_text("".join(json.dumps(LAYOUTS[layout](*row)) + "\n" for row in rows))
    return path


def written(root):
    return specs(next(root.glob("manifests/*.yaml")).read_text())


@pytest.mark.parametrize(
    "template", ["chat", "classification", "extraction", "tool-calling", "preference", "fleet"]
)
def test_a_template_is_valid_and_says_that_a_model_wrote_its_data(here, template):
    assert cli("init", "--template", template).code == 0
    assert cli("validate").code == 0
    assert "A language model wrote" in " ".join((here / "data/README.md").read_text().split())


def test_the_tool_calling_template_signs_no_adapter_that_makes_no_call(here, tiny_model):
    cli("init", "--template", "tool-calling", "--model", tiny_model)
    manifest = here / "manifests/clerk.yaml"
    quick = manifest.read_text().replace("epochs: 3", "maxSteps: 1")
    manifest.write_text(quick.replace("toolCall", "toolCall\n      maxNewTokens: 4"))
    result = cli("apply", "--auto-approve")
    assert (result.code, "is no gain" in result.out) == (4, True), result.text


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_a_table_of_prose_and_labels_needs_no_known_names(here, delimiter):
    lines = (delimiter.join(row) + "\n" for row in [("Betreff", "Team"), *ROWS])
    (here / "t.csv").write_text("".join(lines))
    assert cli("init", "--data", "t.csv").code == 0
    assert written(here)["Dataset"]["columns"] == {"prompt": "Betreff", "completion": "Team"}
    assert cli("validate").code == 0


def test_a_file_from_elsewhere_is_copied_in_and_a_hub_id_may_have_a_dot(here):
    data = write(here / "rows.jsonl", "labels")
    assert "`body` for the prompt" in cli("init", "new", "--data", data, "--model", "a/b-1.5").out
    assert (here / "new/data/rows.jsonl").read_bytes() == data.read_bytes()
    found = written(here / "new")
    assert found["Model"]["source"] == "hf://a/b-1.5"
    assert found["Gate"]["checks"][0]["minGainOverBase"] > 0
    assert cli("-C", "new", "validate").code == 0


def test_columns_that_could_go_either_way_are_asked_for(here):
    (here / "t.csv").write_text("en,fr\n" + "".join(f"{t},le {t}\n" for t, _ in ROWS))
    asked = cli("init", "new", "--data", "t.csv")
    assert (asked.code, (here / "new").exists()) == (1, False)
    assert "--column prompt=NAME" in asked.err
    columns = ("--column", "prompt=en", "--column", "completion=fr")
    assert cli("init", "new", "--data", "t.csv", *columns, "--system", "To: French").code == 0
    dataset = written(here / "new")["Dataset"]
    assert dataset["columns"] == {"prompt": "en", "completion": "fr"}
    assert dataset["system"] == "To: French"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("".join(f"{t},{q}\n" for t, q in ROWS), [], "no header row"),
        ("Export,June\na,b\n" + "".join(f"{t},{q}\n" for t, q in ROWS), [], "--column prompt="),
        ("Export\na,b\n1,2\n", [], "--column prompt=NAME --column completion=NAME"),
        ("prompt,completion\nhello,there\n", [], "it needs about 60 rows"),
        ("prompt\n" + "".join(f"{t}\n" for t, _ in ROWS), [], "have no answers"),
        ("prompt,completion\n", [], "no rows"),
        ("a,b\n1,2\n", ["--column", "prompt"], "`--column` cannot be"),
        ("a,b\n1,2\n", ["--column", "promt=a"], "did you mean `prompt`"),
        ("a,b\n1,2\n", ["--model", "./absent"], "neither a folder"),
        ("a,b\n1,2\n", ["--template", "chat"], "leave out one"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_explained_and_writes_nothing(here, content, options, message):
    (here / "t.csv").write_text(content)
    result = cli("init", "new", "--data", "t.csv", *options)
    assert (result.code, (here / "new").exists()) == (1, False)
    assert message in result.err


@pytest.mark.parametrize(
    "taken", ["data/rows.jsonl", "data", "keys/release.pub", "manifests/a.yml"]
)
def test_nothing_is_overwritten(here, taken):
    (here / "new" / taken).parent.mkdir(parents=True)
    (here / "new" / taken).write_text("mine")
    assert taken in cli("init", "new", "--data", write(here / "rows.jsonl", "raw")).err
    assert [p.read_text() for p in (here / "new").rglob("*") if p.is_file()] == ["mine"]


def test_the_columns_of_a_spreadsheet_are_guessed_below_its_title(here):
    workbook(Tickets=[["Export"], [], ["body", "team"], *map(list, ROWS)]).save(here / "rows.xlsx")
    result = cli("init", "--data", "rows.xlsx")
    assert result.code == 0, result.text
    assert written(here)["Dataset"]["columns"] == {"prompt": "body", "completion": "team"}


@pytest.mark.parametrize("title", ["Tickets, June;;;\n;;;", "Tickets, June", "Exported;1.7.2026;;"])
def test_the_columns_of_a_csv_are_guessed_below_its_title_and_beside_its_dates(here, title):
    rows = (f"{n};{n % 28 + 1}.06.2026;{text};{team}\n" for n, (text, team) in enumerate(ROWS))
    (here / "rows.csv").write_text(f"{title}\nNo;Created;Body;Team\n{''.join(rows)}")
    result = cli("init", "--data", "rows.csv")
    assert result.code == 0, result.text
    assert written(here)["Dataset"]["columns"] == {"prompt": "Body", "completion": "Team"}
