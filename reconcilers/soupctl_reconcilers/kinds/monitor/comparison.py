"""One look at production: the latest window beside the reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.monitor import MonitorSpec
from soupctl_reconcilers.contract import Context, Finding, Resource, State
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.kinds.monitor import reference, signals
from soupctl_reconcilers.kinds.monitor.signals import Signal
from soupctl_reconcilers.kinds.monitor.window import Window
from soupctl_reconcilers.outputs import DatasetOutputs, ReleaseOutputs
from soupctl_reconcilers.outputs.monitor import MonitorOutputs
from soupctl_reconcilers.records.logs import Output

Monitor = Resource[MonitorSpec, MonitorOutputs]

_UNCAPTURED = (
    "answers are logged without their text: OpenTelemetry's content capture is off, as it is by "
    "default",
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT where the answers are made, and export "
    "the spans or log records that it fills",
)
_REDACTED = (
    "answers are logged without their text: LiteLLM has redacted them",
    "switch off its `turn_off_message_logging`",
)


@dataclass(frozen=True)
class Comparison:
    subject: str
    signals: list[Signal]
    notices: list[str]

    def findings(self) -> Iterator[Finding]:
        remedy = "look at those outputs; if the shift is wanted, name a newer `dataset`"
        alarms = [signal for signal in self.signals if signal.alarm]
        for each in alarms:
            past = f"distance {each.distance:.3g}, past {each.threshold:.3g}"
            detail = f"{each.name} shifted in {self.subject}: {each.detail} ({past})"
            yield Finding(State.DRIFTED, detail, remedy)
        if not alarms:
            yield Finding(State.NOTICE, f"no shift in {self.subject}")
        yield from (Finding(State.NOTICE, notice) for notice in self.notices)


def compare(monitor: Monitor, is_valid: Callable[[str], bool], context: Context) -> Comparison:
    """Raise if there is not enough to go by."""
    spec, window = monitor.spec, Window(monitor.spec)
    if not isinstance(release := monitor.peers.get("release"), ReleaseOutputs):
        raise SoupError(f"release/{spec.release} is not published yet", "run `soupctl apply`")
    usual, named = _reference(monitor, release, context)
    _require_enough(usual, named, spec)
    window.fill(context)
    if len(window.outputs) < min(spec.min_rows, window.uncaptured):
        raise SoupError(*(_REDACTED if window.is_redacted else _UNCAPTURED))
    filters = {"`model`": spec.model, "`maxAgeHours`": spec.max_age_hours}
    passing = " and ".join(key for key, given in filters.items() if given)
    _require_enough(window.outputs, "production" + (passing and f" that pass {passing}"), spec)
    markers = reference.markers_of(release.seal, context.store)
    usual, latest = (
        [_without_reasoning(o, markers) for o in side] for side in (usual, window.outputs)
    )
    tallies = {
        "ended while still thinking": sum(output.unfinished for output in latest),
        "had no text in the log, and could not be compared": window.uncaptured,
    }
    counted = [f"{count(number, 'output')} {what}" for what, number in tallies.items() if number]
    return Comparison(
        f"the latest {len(window.outputs):,} outputs, against {len(usual):,} from {named}",
        signals.compare(usual, latest, is_valid, spec.false_alarm_rate),
        list(filter(None, [window.skipped, *counted])),
    )


def _reference(
    monitor: Monitor, release: ReleaseOutputs, context: Context
) -> tuple[list[Output], str]:
    spec = monitor.spec
    if spec.dataset is None:
        return reference.of_gate(release.seal, context.store), f"the gate of {release.seal.version}"
    if dataset := monitor.known("dataset", DatasetOutputs):
        return reference.of_dataset(dataset, context.store), f"dataset/{spec.dataset}"
    raise SoupError(f"dataset/{spec.dataset} is not at hand", "run `soupctl apply`")


def _require_enough(outputs: list[Output], where: str, spec: MonitorSpec) -> None:
    if len(outputs) < spec.min_rows:
        raise SoupError(
            f"too few outputs in {where}: {len(outputs):,}, and `minRows` is {spec.min_rows:,}",
            "supply more, or lower `minRows`",
        )


def _without_reasoning(output: Output, markers: Markers) -> Output:
    """Cut out the reasoning that some servers leave in the text."""
    answer = markers.parse(output.text)
    return replace(output, text=answer.text, unfinished=output.unfinished or answer.unfinished)
