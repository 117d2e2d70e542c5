from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from soupctl.cli.options import HERE, Directory, Format, Output
from soupctl.cli.output import emit, emit_report, errors_as
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError, suggest

if TYPE_CHECKING:
    from soupctl_crds.environment import EnvironmentSpec
    from soupctl_reconcilers.outputs import Pin

app = typer.Typer(
    help="Compare this machine with the locked environment, or recreate it.", no_args_is_help=True
)
Name = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="Needed only if there are several.")
]


@app.command()
def check(name: Name = None, directory: Directory = HERE, output: Output = Format.TEXT) -> int:
    """Compare Python, the accelerator runtime and the packages with this platform's pin."""
    from soupctl.engine.results import DriftReport, Remark
    from soupctl_reconcilers.sources.pins import differences

    with errors_as(output):
        address, _, pins = locked_environment(directory, name)
        if not pins:
            raise SoupError(f"{address} has no pin yet", "the first `soupctl apply` makes one")
    drift = tuple(
        Remark(address, found.detail, found.remedy) for found in differences(address, pins)
    )
    report = DriftReport(resource_drift=drift, up_to_date=int(not drift))
    emit_report(output, report)
    return report.exit_code


@app.command()
def export(
    name: Name = None,
    platform: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose pin to print, as in `linux-x86_64-cuda`."),
    ] = None,
    python: Annotated[
        bool, typer.Option("--python", help="Print Python's version instead.")
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Print a requirements file that recreates the locked environment."""
    from soupctl_reconcilers.hardware import host
    from soupctl_reconcilers.sources.pins import requirements

    with errors_as(output):
        address, spec, pins = locked_environment(directory, name)
        chosen = platform or (next(iter(pins)) if len(pins) == 1 else host.platform_name())
        if (pins or platform) and chosen not in pins:
            raise SoupError(
                f"{address} has no pin for {chosen}", f"with `--platform`, {suggest(chosen, pins)}"
            )
    lines = requirements(spec, pins.get(chosen)).splitlines()
    version = (pins.get(chosen) or host.installed(())).python
    emit(output, {"requirements": lines, "python": version}, lambda: [version] if python else lines)


def locked_environment(
    directory: Path, name: str | None
) -> "tuple[Address, EnvironmentSpec, dict[str, Pin]]":
    from soupctl.engine.state.lockfile import Lock
    from soupctl.operations.load import load
    from soupctl_crds.environment import EnvironmentSpec
    from soupctl_reconcilers.contract import RESTORE_LOCK
    from soupctl_reconcilers.outputs import EnvironmentOutputs

    workspace = load(directory)
    nodes = {n.address.name: n for n in workspace.graph.of(EnvironmentSpec).values()}
    name = (name or (next(iter(nodes)) if len(nodes) == 1 else "default")).removeprefix(
        "environment/"
    )
    if name not in nodes:
        raise SoupError(f"there is no environment named `{name}`", suggest(name, nodes))
    entry = Lock.read(workspace.root).entries.get(nodes[name].address)
    if entry and not entry.is_intact:
        raise SoupError(
            f"the entry of {nodes[name].address} in the lockfile was edited", RESTORE_LOCK
        )
    pins = EnvironmentOutputs.model_validate(entry.outputs).pins if entry else {}
    return nodes[name].address, nodes[name].spec, pins
