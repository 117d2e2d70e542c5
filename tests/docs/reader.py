"""Follows a page as its reader would: types its commands, and makes its edits."""

import io
import json
import re
import shlex
import subprocess
from collections import deque
from pathlib import Path

from ruamel.yaml import YAML

from tests.docs.pages import FRAGMENT, OTHER_FILE, blocks, merged, nested
from tests.support.harness import Workspace, cli

SKIPPED = {
    "llama-server ": "the test starts it, on a free port",
    "ollama ": "it is not among the tests' programs",
    "python -m sglang.": "it needs a GPU, so the test starts a double",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True vllm serve ": "it needs a GPU, as SGLang does",
}
"""How each line that is not run begins, and why."""
_ELSEWHERE = re.compile(r"(?:git\+)?\b(?:https?|oci|s3|gs|az)://\S+")


class _Agreeing(io.StringIO):
    def isatty(self):
        return True


class Reader:
    """A command must exit 0, unless its comment says otherwise, as in `# Exits 4`."""

    def __init__(self, page, monkeypatch):
        self.stand_ins = {}
        """What to put in the place of some of the page's text, such as a server's address."""
        self.results = []
        """Each soupctl command so far, with its result."""
        self.steps, self._patch = deque(), monkeypatch
        for block in blocks(page):
            if block.language == "sh":
                lines = (line for line in block.commands if not line.startswith(tuple(SKIPPED)))
                self.steps += ((self._type, line) for line in lines)
            elif block.language == "diff":
                self.steps.append((self._replace, block.text))
            elif block.language == "yaml" and not OTHER_FILE.match(block.text):
                self.steps.append((self._declare, block.text))

    def follow(self, until=None):
        """Go on to the end, or to just before the next step that has this text."""
        while self.steps and not (until and until in self.steps[0][1]):
            self.step()
        assert self.steps or not until, f"the page no longer has `{until}`"

    def step(self):
        action, text = self.steps.popleft()
        for address in _ELSEWHERE.findall(text):
            assert any(map(address.startswith, self.stand_ins)), f"{address} needs a stand-in"
        if self.stand_ins:
            printed = "|".join(map(re.escape, self.stand_ins))
            text = re.sub(printed, lambda found: str(self.stand_ins[found[0]]), text)
        action(text)

    def outputs(self, command):
        """Return what was printed by each command that began like this."""
        return [result.text for line, result in self.results if line.startswith(command)]

    def _type(self, line):
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            self._patch.chdir(*arguments)
        elif program == "export":
            self._patch.setenv(*arguments[0].split("=", 1))
        elif program == "soupctl":
            self._patch.setattr("sys.stdin", _Agreeing("y\n"))
            result, exits = cli(*arguments), re.search(r"# Exits (\d)", line)
            assert result.code == (int(exits[1]) if exits else 0), f"{line}\n{result.text}"
            self.results.append((" ".join(arguments), result))
        else:
            subprocess.run(line, shell=True, check=True)

    def _replace(self, diff):
        before, after = (
            "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(other))
            for other in "+-"
        )
        [file] = (path for path in Path("manifests").glob("*.yaml") if before in path.read_text())
        file.write_text(file.read_text().replace(before, after))

    def _declare(self, text):
        one_file_each(Path.cwd())
        documents = list(YAML(typ="safe").load_all(text))
        if fragment := FRAGMENT.match(text):
            name = f"{fragment['kind'].lower()}-{fragment['name'] or '*'}.yaml"
            [file] = Path("manifests").glob(name)
            added = nested(fragment["place"], *documents)
            documents = [merged(json.loads(file.read_text()), added)]
        for manifest in documents:
            _write(Path.cwd(), manifest)


def one_file_each(root):
    """Lay a folder's manifests out as the tests' `Workspace` does, and return that."""
    for file in list(root.glob("manifests/*.yaml")):
        manifests = list(YAML(typ="safe").load_all(file.read_text()))
        file.unlink()
        for manifest in manifests:
            _write(root, manifest)
    return Workspace(root)


def _write(root, manifest):
    name = f"{manifest['kind'].lower()}-{manifest['metadata']['name']}.yaml"
    (root / "manifests" / name).write_text(json.dumps(manifest, indent=2) + "\n")
