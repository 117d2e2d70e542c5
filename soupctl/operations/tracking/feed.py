"""Feeds each tracker from a thread of its own, so that none can slow a build or fail it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

from soupctl.engine.results import Remark
from soupctl.operations.tracking.sinks import Sink, open_sink
from soupctl_crds.address import Address
from soupctl_crds.workspace import Tracker
from soupctl_reconcilers import events
from soupctl_reconcilers.contract import Work
from soupctl_reconcilers.outputs import Content, GateOutputs, Outputs, ReleaseOutputs

_TO_DRAIN = 60
_TRACKED = ("train", "merge", "import", "evaluate", "judge", "publish")


class Feed:
    def __init__(self, tracker: Tracker, root: Path) -> None:
        self._tracker, self._root = tracker, root
        self._name = next(name for name, spec in tracker if spec)
        self._open: dict[Address, Sink] = {}
        self._runs: dict[Address, events.Subject] = {}
        self._trouble: str | None = None
        self._queue: SimpleQueue[events.Event | None] = SimpleQueue()
        self._thread = Thread(target=self._drain, daemon=True)
        self._thread.start()

    def __call__(self, event: events.Event) -> None:
        self._queue.put(event)

    def close(self) -> Iterator[Remark]:
        self._queue.put(None)
        self._thread.join(_TO_DRAIN)
        trouble = (
            f"it was still busy after {_TO_DRAIN} s" if self._thread.is_alive() else self._trouble
        )
        if trouble:
            yield Remark(
                Address("workspace"), f"the tracker {self._name} missed some of this run: {trouble}"
            )

    def _drain(self) -> None:
        for event in iter(self._queue.get, None):
            try:
                if not self._trouble:
                    self._send(event)
            except ImportError:
                self._trouble = f"it needs `pip install 'soupctl[{self._name}]'`"
            except Exception as error:  # The trackers' errors share no base class.
                self._trouble = " ".join(str(error).split())[:200] or type(error).__name__
        for sink in self._open.values():
            with suppress(Exception):
                sink.close(failed=True)

    def _send(self, event: events.Event) -> None:
        """Gates that run side by side share their adapter's run."""
        address = event.address
        if isinstance(event, events.Started) and event.adapter and event.work in _TRACKED:
            twin = next((a for a, run in self._runs.items() if run == event.adapter), None)
            self._open[address] = (
                self._open[twin] if twin else open_sink(self._tracker, event.adapter, self._root)
            )
            self._runs[address] = event.adapter
            if Work(event.work).makes:
                self._open[address].describe(dict(flat(event.settings)))
        elif isinstance(event, events.Advanced) and event.values and address in self._open:
            self._open[address].measure(
                event.done, {f"train/{k}": v for k, v in event.values.items()}
            )
        elif isinstance(event, events.Finished | events.Failed) and address in self._open:
            sink, _ = self._open.pop(address), self._runs.pop(address)
            if isinstance(event, events.Finished):
                _report(address, event.outputs, sink)
            if sink not in self._open.values():
                sink.close(failed=isinstance(event, events.Failed))


def _report(address: Address, outputs: Outputs | None, sink: Sink) -> None:
    match outputs:
        case GateOutputs(checks=checks):
            gate = "/".join([address.name, *address.key.split("/")[1:]])
            for check in checks:
                name = f"gate/{gate}/{check.name}"
                sink.measure(0, {name: check.value, f"{name}/base": check.base_value})
        case ReleaseOutputs(seal=seal):
            sink.describe({f"release/{seal.name}/{seal.version}": seal.adapter})
        case Content(digest=digest):
            sink.describe({"digest": digest})


def flat(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if not isinstance(value, Mapping | list):
        yield path, str(value)
        return
    for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from flat(each, f"{path}.{key}" if path else str(key))
