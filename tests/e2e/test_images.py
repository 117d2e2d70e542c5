"""From a table of pictures to a release, on a tiny model that sees."""

import base64
import json
import shutil

import pytest

from tests.support.exam import set_checks
from tests.support.harness import Workspace, cli
from tests.support.media import QUESTION, picture, tone, write_pictures, write_tiny_multimodal
from tests.support.releases import FIRST, RELEASE, verify

ROUTER = "adapter/router"
SEES = {"name": "sees", "metric": "exactMatch", "minGainOverBase": 0.5, "maxNewTokens": 4}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tiny_multimodal(tmp_path_factory.mktemp("seeing") / "model")


@pytest.fixture
def seeing(declared, model):
    shutil.copytree(model, declared / "models/seeing")
    declared.declare(
        "model/tiny", {"source": "models/seeing", "processorArgs": {"do_image_splitting": False}}
    )
    write_pictures(declared, 90)
    declared.declare("dataset/tickets", {"source": "data/scans.csv", "holdout": {"share": 0.3}})
    declared.edit(ROUTER, {"train.maxSteps": 60, "train.batchSize": 8})
    set_checks(declared, SEES)
    return declared


def images_in(body):
    parts = (p for t in body["messages"] if isinstance(t["content"], list) for p in t["content"])
    urls = (part["image_url"]["url"] for part in parts if part["type"] == "image_url")
    return [base64.b64decode(url.removeprefix("data:image/png;base64,")) for url in urls]


def test_pictures_go_through_the_whole_chain(seeing, endpoint, tmp_path):
    queues, asked = dict(map(picture, range(90))), []

    def reply(body):
        asked.append(body)
        text = queues[images_in(body)[-1]] if body["model"] == "rival" else "Score: 1"
        return {"choices": [{"message": {"content": text}}]}

    endpoint.reply, url = reply, f"{endpoint.url}/v1"
    judge = {"url": url, "model": "judge", "prompt": "Is it right?"}
    set_checks(
        seeing,
        SEES | {"rival": {"url": url, "model": "rival", "examples": 2}},
        {"name": "judged", "metric": "judge", "judge": judge, "min": 0.5, "maxNewTokens": 4},
    )
    seeing.apply()
    checks = {each["name"]: each for each in seeing.show("gate/quality/router")["checks"]}
    assert (checks["sees"]["value"] > 0.9, checks["sees"]["rivalScore"]["value"]) == (True, 1)
    assert {(body["model"], len(images_in(body))) for body in asked} == {("rival", 3), ("judge", 1)}
    assert (verify(seeing, seeing / FIRST).code, seeing.is_settled(), seeing.drift().code) == (
        0,
        True,
        0,
    )

    for number in (900, 901, 902):
        (new := tmp_path / "new.png").write_bytes(picture(number)[0])
        assert (
            seeing.ok("try", "router", QUESTION, "--image", new).out.strip() == picture(number)[1]
        )
    assert "router" not in seeing.run("trace", "--file", new).out
    assert "router 1.0.0" in seeing.ok("trace", "--file", seeing / "data/scans/1.png").out
    assert "<image>" in seeing.ok("show", ROUTER, "--tokens").out
    assert seeing.run("reproduce", ROUTER).code == 0
    seeing.ok("report", "--out", tmp_path / "report.html")
    release = seeing / FIRST
    assert json.loads((release / "serving.json").read_text())["processorArgs"] == {
        "do_image_splitting": False
    }
    assert "90 images" in (release / "README.md").read_text()
    assert not any(b"PNG" in each.read_bytes() for each in release.glob("*.json"))


def test_a_check_on_an_image_that_was_trained_on_does_not_count_it(seeing):
    seeing.edit("dataset/tickets", {"holdout": None})
    lines = (seeing / "data/scans.csv").read_text().replace(QUESTION, "another question entirely")
    seeing.write("data/exam.csv", lines)
    seeing.declare("dataset/exam", {"source": "data/exam.csv"})
    set_checks(seeing, SEES | {"dataset": "exam"})
    assert "has seen" in seeing.run("plan").text


def test_a_damaged_image_is_refused_with_its_row_before_training(seeing):
    for number in range(90):
        seeing.write(f"data/scans/{number}.png", picture(number)[0][: 100 if number == 7 else None])
    refused = seeing.apply(expect=1)
    assert ("damaged or cut short" in refused.err, ROUTER in refused.work) == (True, False)
    assert "row 8" in refused.err


@pytest.mark.parametrize(
    ("address", "changes", "words"),
    [
        ("model/tiny", {"source": "models/tiny", "processorArgs": None}, "takes no image"),
        ("model/tiny", {"source": "models/tiny"}, "has no processor"),
        (RELEASE, {"format": "gguf"}, "no place for the encoder"),
    ],
)
def test_what_cannot_take_images_is_refused_by_the_plan(seeing, address, changes, words):
    seeing.edit(address, changes)
    refused = seeing.run("plan")
    assert (refused.code in (1, 4), words in refused.text) == (True, True), refused.text


def test_a_check_with_audio_is_refused_by_the_plan_where_the_base_only_sees(seeing):
    seeing.write("data/call.wav", tone(440))
    seeing.write("data/exam.csv", "audio,prompt,completion\ncall.wav,Who?,billing\n")
    seeing.declare("dataset/exam", {"source": "data/exam.csv"})
    set_checks(seeing, {"name": "hears", "metric": "exactMatch", "dataset": "exam", "min": 1})
    assert "takes no audio" in seeing.run("plan").err


def test_a_rival_or_a_teacher_that_only_reads_is_refused_by_the_plan(seeing):
    seeing.declare("model/reading", {"source": "models/tiny"})
    set_checks(seeing, SEES | {"rival": {"model": "reading"}})
    assert "takes no image" in seeing.run("plan").err
    set_checks(seeing, SEES)
    taught = {"prompts": "tickets", "teacher": {"model": "reading"}}
    seeing.declare("dataset/taught", {"generate": taught})
    assert "takes no image" in seeing.run("plan").err


def test_a_command_is_not_given_a_table_that_has_the_held_out_answers(seeing):
    rows = (f"scans/{n}.png,{QUESTION},the total of receipt {n} is due" for n in range(90))
    seeing.write("data/scans.csv", table := "\n".join(["image,prompt,completion", *rows]))
    seeing.write("copy.csv", table.replace("\n", "\r\n"))
    command = {"command": ["false", "{base}", "{data}", "{out}"], "files": ["copy.csv"]}
    seeing.edit(ROUTER, {"train": {"dataset": "tickets", **command}})
    assert "copy.csv" in seeing.apply(expect=1).err


def test_an_image_that_is_not_committed_makes_the_tree_dirty_and_stays_out_of_the_patch(seeing):
    seeing.edit(RELEASE, {"requireCleanTree": True})
    seeing.commit()
    seeing.write("screenshot.png", picture(500)[0])
    assert seeing.run("plan").code == 0
    seeing.write("data/scans/3.png", picture(300)[0])
    assert "`requireCleanTree`" in seeing.run("plan").text
    seeing.edit(RELEASE, {"requireCleanTree": None})
    seeing.edit(ROUTER, {"train.maxSteps": 1})
    seeing.apply("--target", ROUTER)
    build = json.loads(seeing.blob(seeing.entries[ROUTER]["build"]["record"]).read_text())
    patch = seeing.blob(build["provenance"]["origin"]["patch"]).read_bytes()
    assert (b"scans/3.png" in patch, b"GIT binary patch" in patch) == (True, False)


def test_a_misspelt_setting_of_the_processor_is_refused_before_training(seeing):
    seeing.edit("model/tiny", {"processorArgs": {"do_image_spliting": False}})
    assert "`do_image_splitting`" in seeing.apply(expect=1).err


def test_pairs_with_audio_train_and_a_merged_model_still_hears(seeing):
    write_tiny_multimodal(seeing / "models/hearing", "qwen2_audio")
    seeing.declare("model/tiny", {"source": "models/hearing"})
    rows = ["audio,prompt,chosen,rejected"]
    for number in range(24):
        seeing.write(f"data/calls/{number}.flac", tone(200 + 50 * number, kind="FLAC"))
        rows.append(f"calls/{number}.flac,{QUESTION},billing,access")
    seeing.write("data/calls.csv", "\n".join(rows))
    seeing.edit("dataset/tickets", {"source": "data/calls.csv"})
    seeing.edit(ROUTER, {"train.method": "dpo", "train.maxSteps": 10})
    seeing.edit(RELEASE, {"format": "merged"})
    set_checks(seeing, {"name": "prefers", "metric": "preferenceAccuracy", "min": 0.9})
    assert seeing.apply().work["gate/quality/router/merged"] == "evaluate"


@pytest.mark.parametrize("header", ["image,label", "file;queue"])
def test_init_takes_a_table_of_paths_and_labels_and_copies_the_files(tmp_path, model, header):
    write_pictures(elsewhere := Workspace(tmp_path / "elsewhere"), 150)
    rows = (f"scans/{n}.png{header[-6]}{picture(n)[1]}" for n in range(150))
    elsewhere.write("data/labels.csv", "\n".join([header, *rows]))
    data, root = elsewhere / "data/labels.csv", tmp_path / "new"
    made = cli("init", root, "--data", data, "--model", model)
    assert made.code == 0, made.text
    shutil.rmtree(elsewhere.root)
    assert "150 images" in Workspace(root).run("plan").text
