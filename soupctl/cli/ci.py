from collections.abc import Callable
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from soupctl.cli.options import HERE, Directory, Exclude, Format, Output, Parallelism, scope_of
from soupctl.cli.output import complain, emit, emit_report, errors_as, say
from soupctl.cli.signals import interruptible
from soupctl_crds.diagnostics import SoupError, suggest

if TYPE_CHECKING:
    from soupctl.engine.results import Report
    from soupctl.forges.forge import Forge

ReportT = TypeVar("ReportT", bound="Report")
Branch = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The branch that is applied. Omitted: the current one."),
]
ForgeName = StrEnum("ForgeName", ["github", "gitlab", "gitea"])
app = typer.Typer(
    help="Plan on pull requests, apply on merge, check drift in cron.", no_args_is_help=True
)


@app.command()
def init(
    source: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Where runners get soupctl. Omitted: where this one came from."
        ),
    ] = None,
    branch: Branch = None,
    forge: Annotated[
        ForgeName | None, typer.Option(help="Whose pipeline. Omitted: that of `origin`.")
    ] = None,
    runner: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="The runner that trains. Omitted: the usual one."),
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Add a weekly workflow for `ci update`.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite workflows that differ.")
    ] = False,
    directory: Directory = HERE,
    output: Output = Format.TEXT,
) -> None:
    """Write the pipeline that plans, applies and checks drift, and say what it needs."""
    from soupctl.ci.pipelines import write_pipeline
    from soupctl.operations.load import load

    with errors_as(output):
        setup = write_pipeline(
            load(directory), forge, source, branch, runner, force=force, update=update
        )
    lines = [*(f"wrote {name}" for name in setup.files), "", "A runner starts empty, so they need:"]
    emit(output, asdict(setup), lambda: [*lines, *(f"- {need}" for need in setup.needs)])


@app.command()
def plan(exclude: Exclude = None, directory: Directory = HERE) -> int:
    """Plan a pull request, into the job's summary and one comment."""
    from soupctl.ci.confinement import require_confined
    from soupctl.engine.results import Plan
    from soupctl.operations.plan import plan

    forge = _forge(directory)
    pull = forge.pull_request()

    def planned() -> Plan:
        if not pull.has_secrets:
            require_confined(directory)
        _merge_in(directory, pull.branch, fetch=False)
        scope = scope_of(None, None, exclude)
        return plan(directory, scope, refresh=pull.has_secrets, since=pull.base)

    found, markdown = _reported(planned, Plan, directory)
    if pull.has_secrets and pull.number:
        try:
            forge.keep_comment(f"plan {_prefix(directory)}", pull.number, markdown)
        except SoupError as error:  # A bot's pull request gets a read-only token.
            complain(error.diagnostics)
    return found.exit_code


@app.command()
def apply(
    branch: Branch = None,
    pin: Annotated[
        str,
        typer.Option(metavar="REASON", help="Pin the environment first.", show_default=False),
    ] = "",
    stop_after: Annotated[
        float | None,
        typer.Option(
            metavar="MINUTES", min=0, max=100_000, help="Stop then, with checkpoints in the store."
        ),
    ] = None,
    exclude: Exclude = None,
    parallelism: Parallelism = None,
    directory: Directory = HERE,
) -> int:
    """Apply without asking, and push the lockfile whatever came of it."""
    from soupctl.ci import proposals, runner
    from soupctl.engine.config.workspace import find_root
    from soupctl.engine.results import Outcome
    from soupctl.engine.state.lockfile import Lock
    from soupctl.operations.apply import apply
    from soupctl.operations.load import load
    from soupctl.operations.lock_branch import LockBranch
    from soupctl.operations.repin import repin
    from soupctl.views import plans, progress
    from soupctl_crds.environment import EnvironmentSpec

    root = find_root(directory)
    branch = _applied_branch(root, branch)
    _merge_in(root, branch)
    before = Lock.read(root).entries

    def applied() -> Outcome:
        with (
            interruptible(),
            runner.time_limit(stop_after, _aside) as cancel,
            progress.listener() as listener,
        ):
            if pin:
                repin(root, load(root).graph.of(EnvironmentSpec), pin, 0, listener)
            return apply(
                root,
                scope_of(None, None, exclude),
                approve=lambda _: True,
                listener=listener,
                cancel=cancel,
                parallelism=parallelism,
            )

    outcome, markdown = _reported(applied, Outcome, directory)
    if pushed := LockBranch(root, branch).push(before, plans.verdict(outcome)):
        say([f"Pushed the lockfile to {pushed.branch} as {pushed.commit[:12]}."])
        if pushed.branch != branch:
            say(
                [
                    proposals.propose_lock(
                        _forge(directory), pushed.branch, pushed.commit, branch, markdown
                    )
                ]
            )
    return outcome.exit_code


@app.command()
def drift(
    skip: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Waive what cannot be checked here.")
    ] = None,
    exclude: Exclude = None,
    directory: Directory = HERE,
) -> int:
    """Check for drift, and keep one issue open for as long as there is any."""
    from soupctl.engine.config.git import Checkout
    from soupctl.engine.results import DriftReport
    from soupctl.operations.drift import drift
    from soupctl.views import plans

    def checked() -> DriftReport:
        _merge_in(directory, Checkout(directory.absolute()).branch)
        return drift(directory, scope_of(None, None, exclude), skip or ())

    found, markdown = _reported(checked, DriftReport, directory)
    forge, topic = _forge(directory), f"drift {_prefix(directory)}"
    try:
        if found.exit_code:
            forge.keep_issue(topic, f"soupctl: {plans.verdict(found)}", markdown)
        else:
            forge.close_issue(topic, markdown)
    except SoupError as error:
        complain(error.diagnostics)
        return found.exit_code or 1
    return found.exit_code


@app.command()
def update(branch: Branch = None, directory: Directory = HERE) -> None:
    """Keep a pull request open that takes in moved sources, and raises the versions that follow."""
    from soupctl.ci import proposals
    from soupctl.operations.update import BRANCH, update
    from soupctl.views import progress

    _merge_in(directory, branch := _applied_branch(directory, branch))
    with progress.listener() as listener:
        found = update(directory, listener)
    if found is None:
        say(["No source has moved."])
        return
    _, markdown = _reported(lambda: found.plan, type(found.plan), directory)
    told, passes = f"{found.summary}.\n\n{markdown}", not found.plan.exit_code
    say([f"{found.summary}: {'pushed to' if found.is_new else 'already on'} {BRANCH}."])
    say(
        [
            proposals.propose_update(
                _forge(directory), BRANCH, found.commit, branch, told, passes=passes
            )
        ]
    )


@app.command()
def lock(branch: Branch = None, directory: Directory = HERE) -> None:
    """Take in the builds on the branch `soupctl/lock`, as the other `ci` commands do themselves."""
    _merge_in(directory, _applied_branch(directory, branch))


@app.command()
def requirements(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write them.")],
    platform: Annotated[
        str,
        typer.Option(metavar="NAME", help="Whose pin. Omitted: this runner's.", show_default=False),
    ] = "",
    repin: Annotated[bool, typer.Option("--repin", help="Allow any patch of Python.")] = False,
    directory: Directory = HERE,
) -> None:
    """Write this runner's requirements for training, and print its Python and soupctl's extras."""
    from soupctl.ci import runner
    from soupctl.cli.env import locked_environment
    from soupctl.operations.load import load

    address, spec, pins = locked_environment(directory, None)
    if platform and platform not in pins:
        raise SoupError(f"{address} has no pin for {platform}", suggest(platform, pins))
    platform = platform or runner.platform_name()
    install = runner.install_for(load(directory), spec, pins, platform, repin=repin)
    file.write_text(install.requirements, "utf-8")
    say([f"python={install.python}", f"extras={install.extras}"])


def _applied_branch(directory: Path, named: str | None) -> str:
    from soupctl.engine.config.git import Checkout

    if branch := named or Checkout(directory.absolute()).branch:
        return branch
    raise SoupError("no branch is checked out", "name the one for the lockfile with `--branch`")


def _merge_in(directory: Path, branch: str | None, *, fetch: bool = True) -> None:
    from soupctl.engine.config.workspace import find_root
    from soupctl.operations.lock_branch import LockBranch

    if branch and (waiting := LockBranch(find_root(directory), branch)).merge_in(fetch=fetch):
        _aside(f"Merged in the lockfile that waits on {waiting.name}.")


def _aside(line: str) -> None:
    say([line], aside=True)


def _reported(
    work: Callable[[], ReportT], kind: type[ReportT], directory: Path
) -> tuple[ReportT, str]:
    """Whatever goes wrong becomes a report too. The log's text cannot command the runner."""
    from soupctl.views import markdown

    forge = _forge(directory)
    say(forge.before_report())
    try:
        report = work()
    except (SoupError, OSError) as error:
        report = kind(errors=SoupError.from_any(error).diagnostics)
    emit_report(Format.TEXT, report)
    say(forge.after_report(report.errors, _prefix(directory)))
    forge.summarise(text := "\n".join(markdown.render(report)))
    return report, text


def _forge(directory: Path) -> "Forge":
    from soupctl import forges
    from soupctl.engine.config.git import Checkout

    return forges.find(Checkout(directory.absolute()).remote)


def _prefix(directory: Path) -> str:
    from soupctl.engine.config.git import Checkout

    return Checkout(directory.absolute()).prefix
