"""How fast, and in how much memory, `soupctl plan` reads, checks and snapshots a JSONL file.

    python -m tests.benchmarks.datasets [MEGABYTES ...]

The rows are GSM8K's problems as OpenAI messages, numbered so that none repeats. It needs free
space in the temporary folder for twice the largest size.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKS = {
    "minRows": 1,
    "minCharacters": 1,
    "maxCharacters": 100_000,
    "maxEmptyAnswers": 0,
    "maxDuplicates": 0,
    "maxRefusals": 0,
}
PERSONAL_DATA = {"forbid": ["email", "phone", "cardNumber", "apiKey"]}


@dataclass(frozen=True)
class Case:
    name: str
    megabytes: int
    exchanges: int = 1
    personal_data: bool = False


def main() -> None:
    data = Path(os.environ.get("SOUPCTL_PUBLIC_DATA", "../shared/data"), "gsm8k/test.jsonl")
    if not data.is_file():
        print("skipped: set SOUPCTL_PUBLIC_DATA to a folder that holds gsm8k/test.jsonl")
        return
    problems = [json.loads(line) for line in data.read_text("utf-8").splitlines()]
    sizes = [int(size) for size in sys.argv[1:]] or [100, 1000]
    print(f"load average before: {os.getloadavg()[0]:.2f}")
    print("| Rows | File | Bytes a row | First plan | Rate | Peak memory | Next plan |")
    print("|---|---|---|---|---|---|---|")
    for case in (
        *(Case("one exchange", size) for size in sizes),
        Case("four exchanges", min(sizes), exchanges=4),
        Case("one exchange, with `forbid`", min(sizes), personal_data=True),
    ):
        with TemporaryDirectory() as folder:
            print(measure(case, problems, Path(folder)), flush=True)


def measure(case: Case, problems: list[dict[str, str]], root: Path) -> str:
    rows = write_rows(root / "rows.jsonl", problems, case)
    checks = CHECKS | (PERSONAL_DATA if case.personal_data else {})
    manifest = {
        "apiVersion": "soupctl.dev/v1",
        "kind": "Dataset",
        "metadata": {"name": "rows"},
        "spec": {"source": "rows.jsonl", "holdout": 0.1, "checks": checks},
    }
    (root / "manifests").mkdir()
    (root / "manifests/rows.yaml").write_text(json.dumps(manifest))
    seconds, peak = plan(root)
    again, _ = plan(root)
    return (
        f"| {case.name} | {case.megabytes:,} MB | {case.megabytes * 1e6 / rows:,.0f} "
        f"| {seconds:.1f} s | {case.megabytes / seconds:.0f} MB/s | {peak:.0f} MB | {again:.2f} s |"
    )


def write_rows(path: Path, problems: list[dict[str, str]], case: Case) -> int:
    supply = cycle(problems)
    with path.open("wb") as file:
        for number in count(1):
            messages = []
            for _, problem in zip(range(case.exchanges), supply, strict=False):
                messages.append({"role": "user", "content": f"{number}. {problem['question']}"})
                messages.append({"role": "assistant", "content": problem["answer"]})
            file.write(json.dumps({"id": number, "messages": messages}).encode() + b"\n")
            if file.tell() >= case.megabytes * 1e6:
                break
        os.fsync(file.fileno())
    return number


def plan(root: Path) -> tuple[float, float]:
    """The seconds that a whole process takes, and its peak memory in MB."""
    command = [Path(sys.executable).with_name("soupctl"), "-C", root, "plan"]
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


if __name__ == "__main__":
    main()
