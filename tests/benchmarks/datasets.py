"""How fast, and in how much memory, `soupctl plan` reads, checks and snapshots a JSONL file.

    python -m tests.benchmarks.datasets [COMMIT]

It runs beside the source of another commit, by default the last release's. The rows are GSM8K's
problems as OpenAI messages, numbered so that none repeats. It needs 1 GB in the temporary folder.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

REPOSITORY = Path(__file__).parents[2]
RELEASED, ROUNDS = "c8fcc9e", 5
EVERY_CHECK = {
    "minRows": 1,
    "minCharacters": 1,
    "maxCharacters": 100_000,
    "maxEmptyAnswers": 0,
    "maxDuplicates": 0,
    "maxRefusals": 0,
    "forbid": ["email", "phone", "cardNumber", "apiKey"],
}


@dataclass(frozen=True)
class Case:
    name: str
    rows: int
    checks: dict[str, Any]


CASES = (
    Case("The defaults", 50_000, {}),
    Case("The defaults", 500_000, {}),
    Case("All", 50_000, EVERY_CHECK),
)


def main() -> None:
    data = Path(os.environ.get("SOUPCTL_PUBLIC_DATA", "../shared/data"), "gsm8k/test.jsonl")
    if not data.is_file():
        print("skipped: set SOUPCTL_PUBLIC_DATA to a folder that holds gsm8k/test.jsonl")
        return
    problems = [json.loads(line) for line in data.read_text("utf-8").splitlines()]
    commit = sys.argv[1] if sys.argv[1:] else RELEASED
    print(f"load average before: {os.getloadavg()[0]:.2f}")
    print(f"| Checks | Rows | File | First plan | Against {commit} | Peak memory | Next plan |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as peer:
        archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
        subprocess.run(["tar", "-x", "-C", peer], input=archive, check=True)
        for case in CASES:
            with TemporaryDirectory() as folder:
                print(measure(case, problems, Path(folder), Path(peer)), flush=True)


def measure(case: Case, problems: list[dict[str, str]], root: Path, peer: Path) -> str:
    write_rows(root / "rows.jsonl", problems, case.rows)
    spec = {"source": "rows.jsonl", "holdout": 0.1, "checks": case.checks}
    manifest = {"apiVersion": "soupctl.dev/v1", "kind": "Dataset", "metadata": {"name": "rows"}}
    (root / "manifests").mkdir()
    (root / "manifests/rows.yaml").write_text(json.dumps(manifest | {"spec": spec}))

    def first_plan(source: Path) -> tuple[float, float]:
        shutil.rmtree(root / ".soupctl", ignore_errors=True)
        return plan(root, source)

    rounds = [(first_plan(peer), first_plan(REPOSITORY)) for _ in range(ROUNDS)]
    (theirs, _), (ours, peak) = (min(side) for side in zip(*rounds, strict=True))
    megabytes, (again, _) = (root / "rows.jsonl").stat().st_size / 1e6, plan(root, REPOSITORY)
    return (
        f"| {case.name} | {case.rows:,} | {megabytes:.0f} MB | {ours:.1f} s "
        f"| {ours / theirs:.2f} times as long | {peak:.0f} MB | {again:.2f} s |"
    )


def write_rows(path: Path, problems: list[dict[str, str]], rows: int) -> None:
    with path.open("wb") as file:
        for number, problem in enumerate(islice(cycle(problems), rows), 1):
            messages = [
                {"role": "user", "content": f"{number}. {problem['question']}"},
                {"role": "assistant", "content": problem["answer"]},
            ]
            file.write(json.dumps({"id": number, "messages": messages}).encode() + b"\n")
        os.fsync(file.fileno())


def plan(root: Path, source: Path) -> tuple[float, float]:
    """The seconds that a whole process takes, and its peak memory in MB."""
    command = [sys.executable, "-c", "from soupctl.cli import main; exit(main())", "plan"]
    packages = os.pathsep.join(str(source / folder) for folder in ("", "crds", "reconcilers"))
    began = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=root, env=os.environ | {"PYTHONPATH": packages}, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


if __name__ == "__main__":
    main()
