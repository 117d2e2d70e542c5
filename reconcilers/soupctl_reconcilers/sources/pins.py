"""Pins against the spec's bounds, against this machine, and as a requirements file."""

from collections.abc import Iterator

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.environment import EnvironmentSpec, package_of
from soupctl_reconcilers.contract import Finding, State, repin_remedy
from soupctl_reconcilers.hardware import host
from soupctl_reconcilers.outputs import Pin


def wanted(spec: EnvironmentSpec) -> dict[str, str]:
    """The requirement for each package that is pinned."""
    return {name: name for name in host.STACK} | {package_of(r): r for r in spec.packages}


def is_outdated(pin: Pin, spec: EnvironmentSpec) -> bool:
    """The spec was edited after this pin was taken, on some other platform."""
    return not all(_satisfies(pin.packages.get(package_of(r)), r) for r in spec.packages)


def take(spec: EnvironmentSpec) -> Pin:
    pin = host.installed(wanted(spec))
    for index, requirement in enumerate(spec.packages):
        if not _satisfies(version := pin.packages[package_of(requirement)], requirement):
            raise SoupError(
                f"`{requirement}` is required, but {package_of(requirement)} here is {version}",
                "run `soupctl env export > requirements.txt`, then `pip install -r` that file",
                field=("spec", "packages", index),
            )
    return pin


def differences(address: str, pins: dict[str, Pin]) -> Iterator[Finding]:
    """Say how this machine differs from the pin for its platform."""
    remedy = repin_remedy(address)
    if (pin := pins.get(host.platform_name())) is None:
        detail = f"{host.platform_name()} has no pin; pinned: {', '.join(pins) or 'nothing'}"
        yield Finding(State.DRIFTED, detail, remedy.replace("undo the change, or accept", "pin"))
        return
    here = host.installed(pin.packages)
    compared = [
        ("Python", pin.python, here.python),
        ("the accelerator runtime", pin.runtime, here.runtime),
        *((name, version, here.packages[name]) for name, version in pin.packages.items()),
    ]
    for name, expected, found in compared:
        if expected != found:
            yield Finding(State.DRIFTED, f"{name}: expected {expected}, found {found}", remedy)


def requirements(spec: EnvironmentSpec, pin: Pin | None) -> str:
    """The pinned versions, except where the spec's bounds have moved away from them."""
    lines = [f"# {pin.platform}, Python {pin.python}"] if pin else []
    for name, requirement in sorted(wanted(spec).items()):
        version = pin.packages.get(name) if pin else None
        if version is None or not _satisfies(version, requirement):
            lines.append(requirement)
            continue
        if name == "torch" and (variant := version.partition("+")[2]):
            lines.append(f"--find-links https://download.pytorch.org/whl/{variant}/torch/")
        lines.append(f"{name}=={version}")
    return "\n".join(lines) + "\n"


def _satisfies(version: str | None, requirement: str) -> bool:
    from packaging.requirements import Requirement

    if version is None or version == host.ABSENT:
        return False
    return Requirement(requirement).specifier.contains(version, prereleases=True)
