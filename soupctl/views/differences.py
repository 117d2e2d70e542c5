"""`diff` on a terminal."""

from typing import TYPE_CHECKING

from soupctl.views.text import paint, plain, table, transition
from soupctl_crds.diagnostics import count, some

if TYPE_CHECKING:
    from soupctl.operations.diff import Diff

_LAYERS_SHOWN = 20


def render(found: "Diff") -> list[str]:
    lines = []
    for title, changes in (("Spec:", found.spec), ("Scores:", found.scores)):
        rows = table(((each.path, transition(each.before, each.after)) for each in changes), "  ")
        lines += [paint(title, bold=True), *rows, ""] if rows else []
    changed = [layer for layer in found.layers if layer.change]
    shown = [
        (
            layer.layer,
            f"{layer.relative_change:.1%}",
            " -> ".join(f"{norm:.3g}" for norm in layer.norm),
            " -> ".join(f"{rank:.1f}" for rank in layer.effective_rank),
        )
        for layer in changed[:_LAYERS_SHOWN]
    ]
    lines += [*table([("LAYER", "CHANGE", "NORM", "EFFECTIVE RANK"), *shown]), ""] if shown else []
    if found.other_tensors:
        lines.append(plain(f"Other tensors differ: {some(found.other_tensors, 4)}."))
    more = " `-o json` lists them all." if len(changed) > len(shown) else ""
    return [*lines, f"{len(changed):,} of {count(len(found.layers), 'layer')} differ.{more}"]
