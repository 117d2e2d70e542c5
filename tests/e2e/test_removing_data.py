import re
import shlex
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.channels import held

PAGE = Path(__file__).parents[2] / "docs/how-to/remove-data.md"
SECRET = "order 48151623"


def test_the_how_to_leaves_neither_rows_nor_weights_outside_git(declared):
    data = declared / "data/tickets.csv"
    clean = data.read_text()
    header, first, *rest = clean.splitlines(keepends=True)
    theirs = [re.sub(r"[A-Za-z]{3,} ", f"{SECRET} no. {n} ", first, count=1) for n in range(30)]
    data.write_text("".join([header, first, *theirs, *rest]))
    declared.declare("channel/staging", {"follow": ["router"]})
    after = {"channel": "staging"}
    declared.declare("channel/prod", {"versions": {"router": "1.0.0"}, "after": after})
    declared.apply()
    declared.commit()
    weights = declared.stored_weights().read_bytes()
    rows = declared.ok("trace", "--text", SECRET, "-o", "json").json["rows"]
    assert {row["use"] for row in rows} == {"trained", "held out"}

    for language, block in re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        if language == "yaml":
            data.write_text(clean)
            declared.edit(block.split()[1], YAML(typ="safe").load(block))
        for line in block.splitlines() if language == "sh" else ():
            declared.ok(*shlex.split(line.replace("SNAPSHOT", rows[0]["snapshot"]))[1:])

    assert held(declared) == "1.1.0"
    files = (p for p in declared.root.rglob("*") if p.is_file() and ".git" not in p.parts)
    left = [p for p in files if p.read_bytes() == weights or SECRET.encode() in p.read_bytes()]
    assert left == []
