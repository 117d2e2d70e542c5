"""docs/tutorial.md, run as printed, with the tiny model behind the name of the real one."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.support.harness import REPOSITORY, cli


def edit(diff):
    before, after = (line[1:] for line in diff.splitlines())
    manifest = Path("manifests/gardener.yaml")
    assert before in manifest.read_text()
    manifest.write_text(manifest.read_text().replace(before, after))


def train_harder(manifest):
    """The stand-in knows no English, and has to learn the answers letter by letter.

    How far it gets is luck, so one version is not held against another, nor need an answer suit
    its question.
    """
    text = re.sub(r" *maxDropFromRelease.*\n", "", manifest.read_text())
    text = text.replace("minGainOverBase: 0.01", "min: 0.01")
    text = text.replace("epochs: 3", "maxSteps: 200\n    precision: fp32")
    manifest.write_text(text.replace("learningRate: 1e-3", "learningRate: 5e-3"))


def test_the_tutorial_does_what_it_says(hub, tiny_model, tmp_path, monkeypatch):
    hub.push("HuggingFaceTB/SmolLM2-135M-Instruct", tiny_model)
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    applies = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "diff":
            edit(block)
            continue
        for line in block.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if program == "cd":
                monkeypatch.chdir(*arguments)
            elif program == "soupctl":
                result, exits = cli(*arguments), re.search(r"# Exits (\d)", line)
                assert result.code == (int(exits[1]) if exits else 0), f"{line}\n{result.text}"
                if arguments[:2] == ["init", "garden"]:
                    train_harder(Path("garden/manifests/gardener.yaml"))
                if arguments[0] == "apply":
                    current = Path("dist/gardener/current").read_text()
                    applies.append(("1 trained" in result.out, current))
            else:
                subprocess.run(line, shell=True, check=True)

    trained, versions = zip(*applies, strict=True)
    assert trained == (True, True, False, False, False, False)
    assert versions[0] != versions[1]
    assert set(versions[2:]) == {versions[0]}
