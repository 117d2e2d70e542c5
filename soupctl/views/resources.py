"""`status`, `show` and `history` on a terminal."""

import io
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from soupctl.views.scores import checks, failures, prompts, regressions, signals
from soupctl.views.text import paint, plain, table, value
from soupctl_crds.diagnostics import some

if TYPE_CHECKING:
    from soupctl.operations.history import Version
    from soupctl.operations.inspection import Status

__all__ = ["checks", "failures", "history", "show", "status", "tokens"]

_BAR = 30


def status(rows: "list[Status]") -> list[str]:
    from soupctl.views import grouping

    identities = {row.address: value(row.identity or "-") for row in rows}
    cells: list[tuple[object, ...]] = []
    for group in grouping.states(rows):
        address, detail, state = group.shown.address, group.shown.detail, group.shown.remedy
        cells.append((address, state, identities.get(address, ""), detail))
        cells += [("", "", "", group.names)] if group.names else []
    return table([("ADDRESS", "STATE", "IDENTITY", "DETAIL"), *cells])


def show(shown: dict[str, Any]) -> list[str]:
    blocks: dict[str, Callable[[Any], list[str]]] = {
        "checks": checks,
        "optimizedPrompts": prompts,
        "regressions": regressions,
        "advice": lambda found: list(map(plain, found)),
        "signals": signals,
        "lengths": _histogram,
        "labels": _labels,
        "spellings": _spellings,
        "conflicts": _conflicts,
    }
    hidden = {
        "curve",
        "validationCurve",
        "stoppingCurve",
        "shortcuts",
        "publicKey",
        "flaws",
        *blocks,
    }
    lines = table(_fields(shown, hidden))
    for key, block in blocks.items():
        lines += ["", *block(shown[key])] if shown.get(key) else []
    return lines


def manifests(documents: list[dict[str, Any]]) -> list[str]:
    from ruamel.yaml import YAML

    YAML().dump_all(documents, text := io.StringIO())
    return text.getvalue().splitlines()


def tokens(rows: list[dict[str, Any]]) -> list[str]:
    lines = ["Trained tokens are between ⟦ and ⟧."]
    for row in rows:
        text = "".join(_piece(**piece) for piece in row["pieces"])
        lines += ["", paint(f"row {row['row']}", bold=True), text]
    return lines


def history(versions: "list[Version]") -> list[str]:
    rows = [
        (
            version.commit.id[:8] if version.commit else "uncommitted",
            version.commit.date[:10] if version.commit else "",
            value(version.identity),
            value(version.digest or "-"),
            ", ".join(f"{c['name']} {c['value']:.4g} {c['status']}" for c in version.checks)
            or version.summary,
            version.reason or (version.commit.subject if version.commit else ""),
        )
        for version in versions
    ]
    return table([("COMMIT", "DATE", "IDENTITY", "DIGEST", "RESULT", "WHY"), *rows])


def _fields(
    fields: dict[str, Any], hidden: set[str], indent: str = ""
) -> Iterator[tuple[str, str]]:
    for key, held in fields.items():
        if key in hidden or held in (None, {}, []):
            continue
        if isinstance(held, dict):
            inner = list(_fields(held, hidden, indent + "  "))
            yield from [(indent + key, ""), *inner] if inner else ()
        else:
            yield indent + key, value(held)


def _histogram(bins: list[dict[str, int]]) -> list[str]:
    most = max(each["rows"] for each in bins) or 1
    rows = [
        (
            f"{each['from']:,}-{each['to']:,}",
            f"{each['rows']:,}",
            "#" * -(-_BAR * each["rows"] // most),
        )
        for each in bins
    ]
    return table([("CHARACTERS", "ROWS", ""), *rows])


def _labels(counts: dict[str, int]) -> list[str]:
    return table([("LABEL", "ROWS"), *((_quoted(label), f"{n:,}") for label, n in counts.items())])


def _spellings(usual: dict[str, str]) -> list[str]:
    pairs = (plain(f"  {_quoted(rare)}: {_quoted(label)}") for rare, label in usual.items())
    return ["These look like other spellings of one label. `replace` can join them:", *pairs]


def _conflicts(rows: list[int]) -> list[str]:
    found = f"{len(rows):,} rows ask the same as another, under a different label: {some(rows, 20)}"
    return [f"{found}. `drop: [conflicting]` leaves them out."]


def _quoted(label: str) -> str:
    is_plain = label and label == label.strip() and label.isprintable()
    return label if is_plain else json.dumps(label, ensure_ascii=False)


def _piece(text: str, trained: bool) -> str:
    lines = f"⟦{text}⟧".split("\n") if trained else text.split("\n")
    return "\n".join(paint(line, "green") if trained else plain(line) for line in lines)
