import logging
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from soupctl.cli.options import Exclude, Selectors, Targets
from soupctl_reconcilers.extras import require_extra


def controller(
    url: Annotated[str, typer.Argument(metavar="URL", help="The git repository to follow.")],
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Omitted: its default branch.")
    ] = None,
    path: Annotated[str, typer.Option(metavar="DIR", help="The workspace within it.")] = ".",
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.01, max=86_400, help="Between rounds.")
    ] = 60,
    once: Annotated[
        bool, typer.Option("--once", help="Apply the branch, and exit as `apply` does.")
    ] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For /healthz, /readyz and /metrics.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Hold a Lease there, and write Events.")
    ] = None,
    work_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For its clone. Omitted: in ~/.cache.")
    ] = None,
    stuck_after: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", min=1, help="With no progress for so long, it is not healthy."
        ),
    ] = 1800,
    targets: Targets = None,
    selectors: Selectors = None,
    exclude: Exclude = None,
) -> int:
    """Follow a branch: apply each commit, push the lockfile, and put servers back in between."""
    from soupctl.ci.runner import time_limit
    from soupctl.controller.clone import Clone
    from soupctl.controller.health import Health
    from soupctl.controller.loop import Controller
    from soupctl.controller.metrics import Metrics, listening
    from soupctl.engine.config.scope import Scope
    from soupctl.engine.state.hold import hold

    scope = Scope(*(tuple(words or ()) for words in (targets, selectors, exclude)))
    clone, metrics, lease = Clone(url, branch, path, work_dir), Metrics(), None
    log, handler = logging.getLogger("soupctl.controller"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    with ExitStack() as stack:
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        stack.enter_context(hold(clone.top / ".git"))
        stack.enter_context(time_limit(None, log.info))  # Checkpoints go to the store as well.
        if listen:
            stack.enter_context(listening(listen, metrics))
        if namespace:
            require_extra("cloud", "a Lease")
            from soupctl.executors.remote.kubernetes.lease import Leadership

            lease = stack.enter_context(Leadership(namespace, f"soupctl-{clone.id}"))
        running = Controller(
            clone, scope, interval, metrics, Health(metrics, lease, stuck_after), lease
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: running.stop()))
        running.run(once=once)
    return running.exit_code if once else 0
