"""`lock`, `gc` and `reproduce` on a terminal."""

from typing import TYPE_CHECKING

from soupctl.views.text import paint, plain, size, table, transition, value
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import count

if TYPE_CHECKING:
    from soupctl.engine.state.lockfile import Repin
    from soupctl.operations.gc import Garbage
    from soupctl.operations.reproduce import Reproduction

_LARGEST_SHOWN = 20


def repinned(pins: "dict[Address, Repin | None]") -> list[str]:
    lines = [
        f"{address}: {value(pin.old or 'no pin')} -> {value(pin.new)}"
        if pin
        else f"{address}: unchanged"
        for address, pin in pins.items()
    ]
    return lines + ["Run `soupctl plan` to see what follows from it."] * any(pins.values())


def resolved(kept: dict[Address, str] | None) -> list[str]:
    if kept is None:
        return ["The lockfile has no conflict."]
    return [
        *table((address, f"kept {side}") for address, side in kept.items()),
        "Resolved. Run `git add soupctl.lock`, then `soupctl plan`.",
    ]


def garbage(found: "Garbage") -> list[str]:
    largest = sorted(found.blobs, key=lambda digest: -found.blobs[digest])[:_LARGEST_SHOWN]
    lines = table((f"- {value(digest)}", size(found.blobs[digest])) for digest in largest)
    if rest := len(found.blobs) - len(largest):
        lines.append(f"  and {rest:,} smaller")
    total = f"{count(len(found.blobs), 'blob')} ({size(sum(found.blobs.values()))})"
    if found.checkpoints:
        total += f" and {count(len(found.checkpoints), 'checkpoint')}"
    lines.append(
        f"To delete: {total} from the store, and {count(len(found.cached), 'item')} from the cache."
    )
    if found.affected_releases:
        lines.append(
            paint("These releases derive from it. They are kept; withdraw them yourself:", "yellow")
        )
        lines += [f"  {plain(release)}" for release in found.affected_releases]
    return lines


def reproduction(found: "Reproduction") -> list[str]:
    if found.identical:
        lines = [paint(f"{found.address}: the same bytes ({value(found.rebuilt)})", "green")]
    else:
        lines = [paint(f"{found.address}: other bytes ({value(found.rebuilt)})", "red")]
        lines += table(
            ((name.replace("_", " "), f"{far:.3g}") for name, far in found.distance.items()), "  "
        )
    if not found.differences:
        return [*lines, "Nothing that is recorded of the environment differs."]
    changes = ((each.path, transition(each.before, each.after)) for each in found.differences)
    lines += ["What differed:", *table(changes, "  ")]
    if any(each.path == "code" for each in found.differences):
        lines.append(
            "Other code of soupctl's made the build, and may have rounded in another order."
        )
    return lines
