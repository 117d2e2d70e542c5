"""An adapter that the user's own trainer makes is an adapter like any other."""

import base64
import json
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from tests.support import tiny
from tests.support.exam import ACCURACY, EXAM, declare_rows, results, set_checks
from tests.support.following import eventually
from tests.support.harness import WEIGHTS
from tests.support.releases import RELEASE, verify
from tests.support.tasks import ROUTER, details, planned, scorer
from tests.support.tiny import routing_rows

PLACES = ["{base}", "{data}", "{out}"]
TRAINER = Path(tiny.__file__).with_name("trainer.py").read_text()


def train_by(workspace, *command, address=ROUTER, **train):
    gates = {"gates": ["quality"]} if address == ROUTER else {}
    train = {"dataset": "tickets", "command": list(command), **train}
    workspace.declare(address, {"model": "tiny", "train": train, **gates})


@pytest.fixture
def own(declared, tmp_path, monkeypatch):
    """With `train.py` as the trainer. `runs()` gives what it saw each time."""
    monkeypatch.setenv("TRAINER_LOG", str(log := tmp_path / "runs.jsonl"))
    log.touch()
    declared.runs = lambda: [json.loads(line) for line in log.read_text().splitlines()]
    declared.write("train.py", TRAINER)
    train_by(declared, "python", "train.py", *PLACES, files=["train.py"], env=["TRAINER_LOG"])
    set_checks(declared, {"name": "fit", "metric": "loss", "max": 20})
    return declared


def script(workspace, code, *arguments):
    workspace.write("run.py", f"import os, subprocess, sys, time\nfrom pathlib import Path\n{code}")
    train_by(workspace, "python", "run.py", *PLACES, *arguments, files=["run.py", "train.py"])


def test_it_is_signed_with_its_command_and_its_files_and_nothing_unseen(own):
    assert (planned(own)["summary"].startswith("run `python train.py` on"), own.runs()) == (
        True,
        [],
    )
    own.apply()
    folder = own / "dist/router/1.0.0"
    assert verify(own, folder).code == 0
    bundle = json.loads((folder / "attestations/provenance.sigstore.json").read_text())
    definition = json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))["predicate"][
        "buildDefinition"
    ]
    assert definition["externalParameters"]["method"] == "command"
    assert definition["externalParameters"]["spec"] == {
        "train": {"command": ["python", "train.py", *PLACES], "env": ["TRAINER_LOG"]}
    }
    assert "command/train.py" in [each["name"] for each in definition["resolvedDependencies"]]
    assert definition["internalParameters"].keys() <= {
        "command",
        "files",
        "seconds",
        "givenRows",
        "energy",
    }
    published = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"An outside command made" in published
    assert not any(text in published for text in (b"learningRate", b"a pickle", bytes(own.root)))
    assert own.ok("reproduce", ROUTER, "-o", "json").json["identical"]


def test_it_gets_only_its_files_its_variables_and_the_rows_that_export_writes(own, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "planted")
    monkeypatch.setenv("COSIGN_PASSWORD", "planted")
    for name in ("lib/a.py", "lib/.env", "lib/__pycache__/a.pyc", "other.py"):
        own.write(name, "")
    hostile = '$(touch x); `id` {{name}} {"a": 1}'
    own.edit(
        ROUTER,
        {
            "train.files": ["train.py", "lib"],
            "train.command": ["python", "train.py", *PLACES, hostile],
        },
    )
    own.apply("--target", ROUTER)
    [run] = own.runs()
    assert run["here"] == ["lib", "lib/a.py", "train.py"]
    assert run["arguments"] == ['$(touch x); `id` {name} {"a": 1}']
    assert "planted" not in str(run["env"])
    for split in ("train", "holdout"):
        own.ok("export", "dataset/tickets", "--split", split, "--out", own / f"{split}.jsonl")
    assert run["rows"] == (own / "train.jsonl").read_text()
    held = (own / "holdout.jsonl").read_text().splitlines()
    assert len(held) + run["rows"].count("\n") == 200
    assert not any(row in run["rows"] for row in held)


def test_it_is_stale_when_its_files_or_rows_change_and_reused_when_they_come_back(own):
    own.apply("--target", ROUTER)
    own.write("README.md", "Not among its files.")
    assert ROUTER not in own.plan().work
    own.write("train.py", TRAINER + "# Another.\n")
    assert own.apply("--target", ROUTER).work[ROUTER] == "train"
    own.write_tickets(routing_rows(220))
    assert own.plan().work[ROUTER] == "train"
    own.write("train.py", TRAINER)
    own.write_tickets(routing_rows(200))
    assert own.apply("--target", ROUTER).work[ROUTER] == "reuse"
    assert len(own.runs()) == 2


def test_it_is_chained_merged_traced_and_withdrawn(own):
    given = {"files": ["train.py"], "from": "router", "seed": 3}
    own.write(
        "train.py",
        TRAINER + "assert len(sys.argv) < 6 or Path(sys.argv[5], weights.name).exists()\n",
    )
    train_by(
        own, "python", "train.py", *PLACES, "{seed}", "{parent}", address="adapter/next", **given
    )
    own.declare(
        "adapter/ours",
        {"model": "tiny", "train": {"dataset": "tickets", "from": "next", "maxSteps": 2}},
    )
    own.declare(
        "adapter/soup",
        {"model": "tiny", "merge": {"sources": [{"adapter": "router"}, {"adapter": "ours"}]}},
    )
    own.apply()
    assert own.show("adapter/soup")["rank"] == 4
    reached = own.ok("trace", "dataset/tickets").out
    assert all(name in reached for name in ("adapter/next", "adapter/soup", "1.0.0"))
    own.edit(RELEASE, {"withdrawn": [{"version": "1.0.0", "reason": "No", "erase": True}]})
    own.run("apply", "--auto-approve")
    assert verify(own, own / "dist/router/1.0.0").code == 3
    assert not (own / "dist/router/1.0.0" / WEIGHTS).exists()


def test_it_trains_with_the_template_that_gates_use(own):
    own.edit(
        "model/tiny",
        {"chatTemplate": tiny.CHAT_TEMPLATE + "{{ tone }}", "templateArgs": {"tone": "dry"}},
    )
    own.write("train.py", TRAINER + "assert 'tone' in (base / 'chat_template.jinja').read_text()\n")
    own.apply("--target", ROUTER)
    assert json.loads(own.runs()[0]["rows"].partition("\n")[0])["chat_template_kwargs"] == {
        "tone": "dry"
    }


def test_no_file_with_scored_rows_may_be_among_its_files(own):
    own.edit(ROUTER, {"train.files": ["train.py", "data"]})
    assert "data/tickets.csv has the held-out rows" in own.run("plan").text
    declare_rows(own, "exam", EXAM, keep=["region"])
    set_checks(own, ACCURACY | {"min": 0.01})
    own.edit(ROUTER, {"train.files": ["train.py", "data/*.jsonl"]})
    assert "was given data/exam.jsonl, which this check scores" in own.apply(expect=1).err
    assert not (own / "dist/router").exists()


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("pickle", "soupctl loads no pickle"),
        ("link", "as a link"),
        ("nested", "final/adapter_model.safetensors"),
        ("nan", "is not finite"),
        ("zero", "changes nothing"),
        ("narrow", "does not fit the base"),
        ("other", "another base: acme/other"),
        ("base", "the command changed config.json in `{base}`"),
    ],
)
def test_what_is_no_adapter_for_this_base_is_refused_and_left_to_look_at(own, fault, complaint):
    own.edit(ROUTER, {"train.command": ["python", "train.py", *PLACES, fault]})
    said = own.apply(expect=1).err
    assert complaint in said
    assert ROUTER not in own.entries
    [left] = own.root.glob(".soupctl/cache/checkpoints/*/out/adapter_config.json")
    assert str(left.parent) in said
    assert own.drift("--target", "model/tiny").code == 0


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        (
            "print('loading')\nsys.exit('no such layer')",
            "`python` exited with 1, and said last: no such layer",
        ),
        ("os.kill(os.getpid(), 9)", "it may have run out of memory"),
        ("pass", "wrote nothing into `{out}`"),
        (
            "for n in range(10**6): print(n, 'x' * 99)\nprint('y' * 10**8)\nsys.exit('done')",
            "said last: done",
        ),
    ],
    ids=["fails", "is killed", "writes nothing", "floods"],
)
def test_a_command_that_fails_says_why_in_few_words(own, code, complaint):
    script(own, code)
    said = own.apply(expect=1).err
    assert (complaint in said, len(said) < 100_000) == (True, True)


def test_a_missing_program_or_variable_is_found_before_anything_trains(own, monkeypatch):
    train_by(own, "no-such-trainer", *PLACES, address="adapter/zeta")
    assert "there is no program `no-such-trainer`" in own.apply(expect=1).err
    own.remove("adapter/zeta")
    monkeypatch.delenv("TRAINER_LOG")
    assert "TRAINER_LOG is not set" in own.apply(expect=1).err
    assert own.runs() == []


def test_a_variables_value_is_kept_out_of_the_log(own, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_planted_token")
    own.write("run.sh", '#!/bin/sh\necho "token: $HF_TOKEN"; exit 3\n')
    train_by(own, "./run.sh", *PLACES, files=["run.sh"], env=["HF_TOKEN"])
    said = own.apply(expect=1).text
    assert ("token: [hidden]" in said, "planted" in said) == (True, False)


def is_running(pid_file):
    pid = int(pid_file.read_text())
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only its process group is known")
@pytest.mark.parametrize("detached", [False, True])
def test_no_child_outlives_it(own, tmp_path, detached):
    child = f"subprocess.Popen(['sleep', '600'], start_new_session={detached}).pid"
    script(own, f"Path({str(tmp_path / 'pid')!r}).write_text(str({child}))\nimport train")
    own.apply("--target", ROUTER)
    assert not is_running(tmp_path / "pid")


RESUMING = """
saved, pid = Path(sys.argv.pop(4), "step"), Path(sys.argv.pop(4))
if not saved.exists():
    try:
        saved.write_text("killed")
        pid.write_text(str(os.getpid()))
        time.sleep(600)
    except KeyboardInterrupt:
        saved.write_text("interrupted")
print("resuming:", saved.read_text())
import train
"""


@pytest.mark.parametrize(
    ("stop", "how"), [(signal.SIGINT, "interrupted"), (signal.SIGKILL, "killed")]
)
def test_it_ends_with_soupctl_and_finds_its_checkpoints_next_time(own, tmp_path, stop, how):
    script(own, RESUMING, "{checkpoints}", str(pid := tmp_path / "pid"))
    run = own.spawn(
        "apply", "--auto-approve", "--target", ROUTER, env={"SOUPCTL_LEASE_SECONDS": "2"}
    )
    eventually(lambda: pid.exists() and pid.read_text())
    run.send_signal(stop)
    run.communicate()
    eventually(lambda: not is_running(pid))
    assert ROUTER not in own.entries
    assert f"resuming: {how}" in own.apply("--target", ROUTER).err
    assert not list(own.root.glob(".soupctl/cache/checkpoints/*"))


def test_a_machine_that_vanishes_leaves_its_checkpoints_in_the_store(own, monkeypatch):
    monkeypatch.setenv("SOUPCTL_MIRROR_CHECKPOINTS", "1")
    saving = "saved = Path(sys.argv.pop(4), 'step-1/state')\nif not saved.exists():\n"
    script(
        own,
        saving + "    saved.parent.mkdir(); saved.touch(); sys.exit(1)\nimport train",
        "{checkpoints}",
    )
    own.apply("--target", ROUTER, expect=1)
    shutil.rmtree(own / ".soupctl/cache")
    own.apply("--target", ROUTER)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"train.learningRate": 1}, "`learningRate` is for soupctl's own trainer"),
        ({"execution.processes": 2}, "`processes` is for soupctl's own trainer"),
        ({"train.command": "python train.py"}, "no shell reads a command"),
        ({"train.command": ["x", "{base}", "{data}"]}, "not told where to write"),
        ({"train.command": ["x", *PLACES, "{bsae}"]}, "did you mean `base`"),
        ({"train.command": ["x", {"out": None}]}, "put it in quotes"),
        ({"train.seed": 1}, "not told the `seed`"),
        ({"train.command": None}, "is for a trainer of your own"),
        ({"train.files": ["../x"]}, "outside the workspace"),
        ({"train.files": ["*.lua"]}, "matches no file"),
        ({"train.env": ["SOUPCTL_SIGNING_KEY"]}, "may sign"),
    ],
)
def test_a_command_that_makes_no_sense_is_refused(own, change, complaint):
    own.edit(ROUTER, change)
    assert complaint in own.run("validate").text


def test_the_real_trl_trains_a_verified_release(own):
    settings = (
        "--use_peft --use_cpu --max_steps 30 --learning_rate 2e-2 --lora_target_modules all-linear"
    )
    places = ["--model_name_or_path", "{base}", "--dataset_name", "{data}", "--output_dir", "{out}"]
    train_by(own, "trl", "sft", *places, *settings.split(), "--bf16", "false")
    set_checks(own, {"name": "fit", "metric": "loss", "minGainOverBase": 1})
    own.apply()
    assert verify(own, own / "dist/router/1.0.0").code == 0
    assert details(own)["givenRows"] == own.show("dataset/tickets")["train"]["rows"]


def test_the_real_mlx_lm_trains_a_release_that_scores_as_it_does_there(own, tmp_path):
    pytest.importorskip("mlx_lm")
    settings = "--train --iters 20 --batch-size 8 --learning-rate 2e-3 --num-layers 2 --mask-prompt"
    own.write("run.sh", f'#!/bin/sh\nmlx_lm.lora "$@" && cp -r "$6" {tmp_path / "mlx"}\n')
    places = ["--model", "{base}", "--data", "{data}", "--adapter-path", "{out}"]
    train_by(own, "./run.sh", *places, *settings.split(), files=["run.sh"])
    set_checks(own, {"name": "fit", "metric": "loss", "minGainOverBase": 1})
    own.apply()
    assert verify(own, own / "dist/router/1.0.0").code == 0
    assert results(own)["fit"]["status"] == "passed"

    import mlx.core as mx
    import mlx_lm

    model, _ = mlx_lm.load(own / "models/tiny", adapter_path=tmp_path / "mlx")
    ids = [[5, 300, 290, 7]]
    with scorer(own) as ours:
        logits = ours.model(torch.tensor(ids)).logits.detach().numpy()
    np.testing.assert_allclose(np.array(model(mx.array(ids))), logits, atol=2e-3)


def test_the_held_out_rows_are_found_in_any_file_that_it_would_be_given(own):
    (own / "lib").mkdir()
    own.ok("export", "dataset/tickets", "--split", "holdout", "--out", own / "lib/valid.jsonl")
    own.edit(ROUTER, {"train.files": ["train.py", "lib"]})
    assert "lib/valid.jsonl has the held-out rows" in own.apply(expect=1).err
    assert own.runs() == []
    (own / "lib/valid.jsonl").unlink()
    own.ok("export", "dataset/tickets", "--out", own / "lib/train.jsonl")
    own.apply()
    assert "exists" in own.run("export", "dataset/tickets", "--out", own / "soupctl.lock").err


def test_an_exam_that_a_parent_was_given_cannot_gate_its_child(own):
    declare_rows(own, "exam", EXAM, keep=["region"])
    set_checks(own, {"name": "fit", "metric": "loss", "dataset": "exam", "max": 20})
    command = ("python", "train.py", *PLACES)
    train_by(own, *command, address="adapter/first", files=["train.py", "data/exam.jsonl"])
    train_by(own, *command, "x", "{parent}", files=["train.py"], **{"from": "first"})
    assert "the command of adapter/first was given data/exam.jsonl" in own.apply(expect=1).err


def test_no_path_that_it_notes_in_the_adapter_is_published(own):
    own.write(
        "train.py",
        TRAINER.replace("}, weights)", '}, weights, {"at": str(out)})').replace(
            '"r": 2,', '"r": 2, "corda_config": {"cache_file": str(data)},'
        ),
    )
    own.apply()
    published = (path.read_bytes() for path in (own / "dist").rglob("*") if path.is_file())
    assert not any(bytes(own.root) in content for content in published)


def test_an_alpha_that_is_no_number_is_refused_and_its_checkpoints_are_not_resumed(own):
    kept = 'assert not (state := Path(sys.argv[5], "state")).exists()\nstate.touch()\n'
    own.write("train.py", TRAINER.replace('"lora_alpha": 2', '"lora_alpha": np.nan') + kept)
    own.edit(ROUTER, {"train.command": ["python", "train.py", *PLACES, "x", "{checkpoints}"]})
    for _ in range(2):
        assert "is not finite" in own.apply(expect=1).err


@pytest.mark.parametrize("value", ["planted", "-----BEGIN-----\nplanted-line\n-----END-----\n"])
def test_a_short_value_and_one_of_several_lines_are_hidden_too(own, monkeypatch, value):
    monkeypatch.setenv("KEY", value)
    script(own, "sys.exit(os.environ['KEY'])")
    own.edit(ROUTER, {"train.env": ["KEY"]})
    said = own.apply(expect=1).text
    assert ("[hidden]" in said, "planted" in said) == (True, False)


def test_hidden_files_and_caches_in_its_folders_leave_the_tree_clean(own):
    own.write("lib/a.py", "")
    own.edit(ROUTER, {"train.files": ["train.py", "lib"]})
    own.commit()
    for name in ("lib/.env", "lib/__pycache__/a.pyc"):
        own.write(name, "planted")
    own.apply("--target", ROUTER)
    assert own.show(ROUTER)["provenance"]["origin"]["dirty"] is False
