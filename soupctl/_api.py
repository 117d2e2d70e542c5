"""The public functions. Each result has `to_json()`, which is what `-o json` prints."""

from collections.abc import Callable, Iterable
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from soupctl.engine.config.scope import Scope
from soupctl.engine.results import DriftReport, Outcome, Plan, Report
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.events import CancelToken as CancelToken
from soupctl_reconcilers.registry import PUBLISHING

if TYPE_CHECKING:
    from soupctl_reconcilers.releases.verification.verifier import Verification

StrPath = str | PathLike[str]
ReportT = TypeVar("ReportT", bound=Report)


def plan(
    directory: StrPath = ".",
    *,
    targets: Iterable[str] = (),
    selectors: Iterable[str] = (),
    exclude: Iterable[str] = (),
    replace: Iterable[str] = (),
    refresh: bool = True,
    out: StrPath | None = None,
    since: str | None = None,
) -> Plan:
    """What `apply` would do. Drift and refusals are in the result; errors raise `SoupError`."""
    from soupctl.operations.plan import plan

    scope = Scope(tuple(targets), tuple(selectors), tuple(exclude), tuple(replace))
    return _sound(
        plan(Path(directory), scope, refresh=refresh, out=Path(out) if out else None, since=since)
    )


def apply(
    directory: StrPath = ".",
    *,
    saved_plan: StrPath | None = None,
    targets: Iterable[str] = (),
    selectors: Iterable[str] = (),
    exclude: Iterable[str] = (),
    replace: Iterable[str] = (),
    release: bool = True,
    repair: bool = False,
    lock_timeout: float = 0,
    parallelism: int | None = None,
    approve: Callable[[Plan], bool] = lambda plan: True,
    cancel: CancelToken | None = None,
) -> Outcome:
    """Builds what is pending. A resource that fails is among the result's `errors`."""
    from soupctl.operations.apply import apply

    excluded = (*exclude, *(() if release else PUBLISHING))
    return apply(
        Path(directory),
        Scope(tuple(targets), tuple(selectors), excluded, tuple(replace)),
        approve=approve,
        cancel=cancel,
        saved=Path(saved_plan) if saved_plan else None,
        repair=repair,
        lock_timeout=lock_timeout,
        parallelism=parallelism,
    )


def drift(
    directory: StrPath = ".",
    *,
    targets: Iterable[str] = (),
    selectors: Iterable[str] = (),
    exclude: Iterable[str] = (),
    skip: Iterable[str] = (),
) -> DriftReport:
    """Reads every byte again. All is well only if the result's `exit_code` is 0."""
    from soupctl.operations.drift import drift

    scope = Scope(tuple(targets), tuple(selectors), tuple(exclude))
    return _sound(drift(Path(directory), scope, skip))


def verify(
    release: StrPath,
    *,
    key: StrPath | Iterable[StrPath] | None = None,
    identity: str | None = None,
    issuer: str | None = None,
    trust_config: StrPath | None = None,
    policy: StrPath | None = None,
    base: StrPath | None = None,
    dest: StrPath | None = None,
    channel: str | None = None,
    name: str | None = None,
    version: str | None = None,
    update: bool = False,
) -> "Verification":
    """Check a release in a folder, registry, bucket or the Hub. See the result's `verified`."""
    from soupctl.operations.verify import dest_of, expectations, named_signers
    from soupctl_reconcilers.releases.verification import verifier

    keys = [key] if isinstance(key, str | PathLike) else key or ()
    signer = named_signers(list(map(Path, keys)), identity, issuer, _path(trust_config))
    expected = expectations(signer, _path(policy), _path(base), name, version, channel)
    return verifier.verify(fspath(release), expected, dest_of(_path(dest), update))


def _path(given: StrPath | None) -> Path | None:
    return None if given is None else Path(given)


def _sound(report: ReportT) -> ReportT:
    if report.errors and not report.resource_drift:
        raise SoupError.of(report.errors)
    return report
