"""The public functions. Each result has `to_json()`, which is what `-o json` prints."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from soupctl.engine import operations
from soupctl.engine.reporting import Unwatched
from soupctl.engine.results import DriftReport, Outcome, Plan, Report
from soupctl.engine.scope import Scope
from soupctl_crds.diagnostics import SoupError

if TYPE_CHECKING:
    from soupctl_reconcilers.release.verification import Verification

StrPath = str | PathLike[str]
ReportT = TypeVar("ReportT", bound=Report)


def plan(
    directory: StrPath = ".",
    *,
    targets: Iterable[str] = (),
    selectors: Iterable[str] = (),
    replace: Iterable[str] = (),
    refresh: bool = True,
    out: StrPath | None = None,
) -> Plan:
    """What `apply` would do. Drift and refusals are in the result; errors raise `SoupError`."""
    scope = Scope(tuple(targets), tuple(selectors), replace=tuple(replace))
    return _sound(
        operations.plan(Path(directory), scope, refresh=refresh, out=Path(out) if out else None)
    )


def apply(
    directory: StrPath = ".",
    *,
    saved_plan: StrPath | None = None,
    targets: Iterable[str] = (),
    selectors: Iterable[str] = (),
    replace: Iterable[str] = (),
    release: bool = True,
    repair: bool = False,
    lock_timeout: float = 0,
    approve: Callable[[Plan], bool] = lambda plan: True,
) -> Outcome:
    """Builds what is pending. A resource that fails is among the result's `errors`."""
    without = () if release else ("release",)
    return operations.apply(
        Path(directory),
        Scope(tuple(targets), tuple(selectors), without, tuple(replace)),
        approve=approve,
        reporter=Unwatched(),
        saved=Path(saved_plan) if saved_plan else None,
        repair=repair,
        lock_timeout=lock_timeout,
    )


def drift(
    directory: StrPath = ".",
    *,
    targets: Iterable[str] = (),
    selectors: Iterable[str] = (),
    skip: Iterable[str] = (),
) -> DriftReport:
    """Reads every byte again. All is well only if the result's `exit_code` is 0."""
    return _sound(operations.drift(Path(directory), Scope(tuple(targets), tuple(selectors)), skip))


def verify(release: StrPath, *, key: StrPath) -> "Verification":
    """Checks a release's folder against a public key. See the result's `verified`."""
    from soupctl_reconcilers.release import keys
    from soupctl_reconcilers.release.verification import verify_folder

    if not Path(release).is_dir():
        raise SoupError(
            f"there is no folder {release}", "name a release, such as dist/router/1.0.0"
        )
    if not Path(key).is_file():
        raise SoupError(f"there is no public key at {key}", "ask the publisher for theirs")
    return verify_folder(Path(release), keys.read_public(Path(key), str(key)))


def _sound(report: ReportT) -> ReportT:
    if report.errors and not report.resource_drift:
        raise SoupError.of(report.errors)
    return report
