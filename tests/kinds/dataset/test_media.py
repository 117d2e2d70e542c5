"""Rows with images and audio: one identity in every layout, and a refusal for each bad file."""

import base64
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from soupctl_crds.identity import digest_bytes
from tests.support.exam import write_rows
from tests.support.media import QUESTION, picture, tone, write_pictures

SCANS = "dataset/scans"


@pytest.fixture
def scans(workspace):
    write_pictures(workspace, 12)
    workspace.declare(SCANS, {"source": "data/scans.csv"})
    return workspace


def digest(workspace, source, **spec):
    workspace.declare(SCANS, {"source": source, **spec})
    workspace.apply()
    return workspace.entries[SCANS]["outputs"]["digest"]


def chat(content, answer, **more):
    turns = [{"role": "user", "content": content}, {"role": "assistant", "content": answer}]
    return {"messages": turns, **more}


def test_every_layout_gives_one_identity_and_each_image_is_stored_once(scans):
    text = {"type": "text", "text": QUESTION}

    def as_openai(_, data, queue):
        url = f"data:image/png;base64,{base64.b64encode(data).decode()}"
        return chat([{"type": "image_url", "image_url": {"url": url}}, text], queue)

    def as_anthropic(_, data, queue):
        source = {
            "type": "base64",
            "media_type": "image/png",
            "data": base64.b64encode(data).decode(),
        }
        return chat([{"type": "image", "source": source}, text], queue)

    def as_llava(path, _, queue):
        turns = [{"from": "human", "value": f"<image>{QUESTION}"}, {"from": "gpt", "value": queue}]
        return {"image": path, "conversations": turns}

    layouts = [
        as_openai,
        as_anthropic,
        as_llava,
        lambda path, _, queue: chat([{"type": "image"}, text], queue, images=[path]),
        lambda path, _, queue: chat([{"type": "image", "image": path}, text], queue),
        lambda path, _, queue: chat(f"<image>{QUESTION}", queue, images=[path.replace("/", "\\")]),
    ]
    pictures = [(f"scans/{n}.png", *picture(n)) for n in range(12)]
    found = {digest(scans, "data/scans.csv")}
    for layout in layouts:
        write_rows(scans, "data/other.jsonl", [layout(*each) for each in pictures])
        found.add(digest(scans, "data/other.jsonl"))
    as_the_hub = [
        {"scan": {"bytes": data, "path": "gone.png"}, "question": QUESTION, "answer": queue}
        for _, data, queue in pictures
    ]
    pq.write_table(pa.Table.from_pylist(as_the_hub), scans / "data/hub.parquet")
    found.add(digest(scans, "data/hub.parquet", columns={"images": "scan"}))
    scans.ok("export", SCANS, "--out", scans / "data/exported.jsonl")
    found.add(digest(scans, "data/exported.jsonl"))
    assert len(found) == 1
    stored = [e for e in (scans / ".soupctl/store").rglob("*") if e.is_file()]
    assert sum(each.read_bytes().startswith(b"\x89PNG") for each in stored) == 12


def test_audio_has_one_identity_as_a_part_and_as_a_column(workspace):
    workspace.write("data/call.wav", clip := tone(440))
    part = {"data": base64.b64encode(clip).decode(), "format": "wav"}
    parts = [{"type": "input_audio", "input_audio": part}, {"type": "text", "text": "Who?"}]
    write_rows(workspace, "data/a.jsonl", [chat(parts, "Me.")])
    write_rows(workspace, "data/b.jsonl", [chat("<audio>Who?", "Me.", audios=["call.wav"])])
    assert digest(workspace, "data/a.jsonl") == digest(workspace, "data/b.jsonl")


def test_a_changed_image_is_a_change_and_a_moved_one_is_none(scans):
    before = digest(scans, "data/scans.csv")
    (scans / "data/scans").rename(scans / "data/moved")
    scans.write(
        "data/scans.csv", (scans / "data/scans.csv").read_text().replace("scans/", "moved/")
    )
    assert digest(scans, "data/scans.csv") == before
    scans.write("data/moved/3.png", picture(300)[0])
    assert digest(scans, "data/scans.csv") != before
    assert scans.blob(digest_bytes(picture(3)[0])).read_bytes() == picture(3)[0]


def test_a_changed_image_of_a_pinned_dataset_is_drift_and_so_is_a_lost_one(scans):
    digest(scans, "data/scans.csv", pinned=True)
    scans.write("data/scans/3.png", picture(300)[0])
    assert "the media of" in scans.apply(expect=3).text
    scans.ok("lock", "--update", SCANS, "--reason", "A better scan.")
    assert scans.drift().code == 0
    scans.blob(digest_bytes(picture(300)[0])).unlink()
    assert "1 of its media are gone" in scans.drift().text
    scans.apply("--replace", SCANS)
    assert scans.drift().code == 0


def test_no_image_is_on_both_sides_of_a_holdout(workspace):
    write_pictures(workspace, 40)
    shown = [[n] for n in range(40) for _ in range(2)] + [[n, n + 1] for n in range(0, 40, 2)]
    rows = [
        chat(
            f"question {'abcdefghij'[i % 10] * (i // 10 + 1)}",
            "yes",
            images=[f"scans/{n}.png" for n in each],
        )
        for i, each in enumerate(shown)
    ]
    write_rows(workspace, "data/rows.jsonl", rows)
    for holdout in (0.3, {"share": 0.3}):
        workspace.declare(SCANS, {"source": "data/rows.jsonl", "holdout": holdout})
        if (applied := workspace.run("apply", "--auto-approve")).code:
            assert (holdout, "of the media on both sides: write" in applied.text) == (0.3, True)
            continue
        train, held = (
            {
                m["digest"]
                for _, row in workspace.rows(SCANS, side)
                for m in row["messages"][0]["media"]
            }
            for side in ("train", "holdout")
        )
        assert (len(train | held), train & held, bool(held)) == (40, set(), True)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("scans/absent.png", "does not exist"),
        ("https://example.invalid/a.png", "is a URL"),
        ("../../outside.png", "is outside the workspace"),
        ("scans/link.png", "is outside the workspace"),
        ("scans.csv", "is no image that can be read"),
        ("scans/pointer.png", "git lfs pull"),
        ("scans/huge.png", "over the limit of 100 MiB"),
    ],
)
def test_a_bad_file_is_refused_with_its_row(scans, path, words):
    outside = shutil.copy(scans / "data/scans/0.png", scans.root.parent / "outside.png")
    (scans / "data/scans/link.png").symlink_to(outside)
    scans.write("data/scans/pointer.png", "version https://git-lfs.github.com/spec/v1")
    with (scans / "data/scans/huge.png").open("wb") as file:
        file.truncate(101 << 20)
    scans.write(
        "data/scans.csv", (scans / "data/scans.csv").read_text().replace("scans/4.png", path)
    )
    refused = scans.run("plan")
    assert (refused.code, "data/scans.csv:6" in refused.err, words in refused.err) == (
        1,
        True,
        True,
    ), refused.err


def test_a_purge_takes_the_images_that_no_other_rows_have(scans):
    old = digest(scans, "data/scans.csv")
    scans.write("data/scans/3.png", picture(300)[0])
    digest(scans, "data/scans.csv")
    scans.ok("gc", "--purge", old, "--auto-approve")
    left = {each.read_bytes() for each in (scans / ".soupctl").rglob("*") if each.is_file()}
    assert (picture(3)[0] in left, picture(4)[0] in left) == (False, True)
    scans.ok("gc", "--auto-approve")
    assert scans.drift().code == 0


@pytest.mark.parametrize(
    "use",
    [
        {"keep": "image"},
        {"holdout": {"share": 0.3, "groupBy": "image"}},
        {"where": {"image": {"not": ""}}},
    ],
)
def test_a_column_of_images_is_read_whatever_else_it_is_used_for(scans, use):
    digest(scans, "data/scans.csv", **use)
    assert scans.entries[SCANS]["outputs"]["media"]["counts"] == {"image": 12}
    digest(scans, "data/scans.csv", **use, ignore="image")
    assert "media" not in scans.entries[SCANS]["outputs"]


def test_rows_outside_the_workspace_bring_the_images_beside_them(scans):
    inside = digest(scans, "data/scans.csv")
    shutil.move(scans / "data", outside := scans.root.parent / "disk")
    (scans / "data").symlink_to(outside)
    assert {digest(scans, "../disk/scans.csv"), digest(scans, "data/scans.csv")} == {inside}


def test_an_edit_to_one_copy_of_an_image_does_not_break_the_rows_that_name_another(scans):
    shutil.copytree(scans / "data", scans / "v2")
    scans.declare("dataset/twin", {"source": "v2/scans.csv"})
    scans.plan()
    scans.write("data/scans/3.png", picture(300)[0])
    scans.apply()
    assert scans.blob(digest_bytes(picture(3)[0])).read_bytes() == picture(3)[0]


def test_a_tag_without_its_image_is_refused(scans):
    scans.write("data/scans.csv", (scans / "data/scans.csv").read_text() + ",<image>Read it,access")
    assert "the prompt has 1 place" in scans.run("plan").err


def test_an_image_that_comes_back_after_a_purge_is_watched_again(scans):
    scans.ok("gc", "--purge", digest(scans, "data/scans.csv"), "--auto-approve")
    scans.write("data/scans.csv", (scans / "data/scans.csv").read_text().replace("please", "do"))
    scans.apply()
    scans.blob(digest_bytes(picture(3)[0])).unlink()
    assert "1 of its media are gone" in scans.drift().text


def test_a_wav_that_was_cut_short_is_refused_and_one_that_was_streamed_is_not(workspace):
    clip = tone(440)
    write_rows(workspace, "data/a.jsonl", [chat("Who?", "Me.", audio="call.wav")])
    workspace.write("data/call.wav", b"RIFF\xff\xff\xff\xff" + clip[8:])
    digest(workspace, "data/a.jsonl")
    workspace.write("data/call.wav", clip[: len(clip) // 2])
    assert "`call.wav` is cut short" in workspace.run("plan").err
