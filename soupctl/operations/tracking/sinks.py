"""One adapter's run in each kind of tracker. Its identity finds the same run again."""

import os
import secrets
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Protocol

from soupctl_crds.identity import short
from soupctl_crds.workspace import Mlflow, Tensorboard, Tracker, Wandb
from soupctl_reconcilers.events import Subject

_AT_ONCE, _LONGEST = 100, 500
"""MLflow's limits on the parameters of one request, and on each."""
_SUCCESSORS: dict[tuple[str, str], str] = {}
"""The ids that stand in for those that W&B has refused, so that a build's gates share its run."""


class Sink(Protocol):
    def describe(self, facts: Mapping[str, str]) -> None: ...

    def measure(self, step: int, values: Mapping[str, float]) -> None: ...

    def close(self, *, failed: bool) -> None: ...


def open_sink(tracker: Tracker, adapter: Subject, root: Path) -> Sink:
    if tracker.mlflow:
        return MlflowRun(tracker.mlflow, adapter)
    if tracker.tensorboard:
        return TensorboardRun(tracker.tensorboard, adapter, root)
    assert tracker.wandb is not None
    return WandbRun(tracker.wandb, adapter, root)


class MlflowRun:
    def __init__(self, spec: Mlflow, adapter: Subject) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # Its own take minutes.
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        client = self._client = MlflowClient(spec.uri)
        known = client.get_experiment_by_name(spec.experiment)
        experiment = known.experiment_id if known else client.create_experiment(spec.experiment)
        found = client.search_runs([experiment], f"tags.`soupctl.identity` = '{adapter.identity}'")
        tags = {"soupctl.identity": adapter.identity}
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name=adapter.name)
        self._id, self._known = run.info.run_id, run.data.params

    def describe(self, facts: Mapping[str, str]) -> None:
        """A parameter can never change, so one that does becomes a tag."""
        from mlflow.entities import Param, RunTag

        for key, value in facts.items():
            if key in self._known and self._known[key] != value[:_LONGEST]:
                self._client.log_batch(self._id, tags=[RunTag(key, value[:_LONGEST])])
        new = [
            Param(key, value[:_LONGEST]) for key, value in facts.items() if key not in self._known
        ]
        for at in range(0, len(new), _AT_ONCE):
            self._client.log_batch(self._id, params=new[at : at + _AT_ONCE])

    def measure(self, step: int, values: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        self._client.log_batch(self._id, [Metric(k, v, now, step) for k, v in values.items()])

    def close(self, *, failed: bool) -> None:
        self._client.set_terminated(self._id, "FAILED" if failed else "FINISHED")


class TensorboardRun:
    def __init__(self, spec: Tensorboard, adapter: Subject, root: Path) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        folder = root / spec.dir / adapter.name / short(adapter.identity)
        self._writer = EventFileWriter(str(folder), flush_secs=5)

    def describe(self, facts: Mapping[str, str]) -> None:
        from tensorboard.plugins.text.summary_v2 import text_pb

        for key, value in facts.items():
            self._add(
                0, text_pb(key, "    " + value.replace("\n", "\n    "))
            )  # As code, not Markdown.

    def measure(self, step: int, values: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        self._add(
            step, Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in values.items()])
        )

    def close(self, *, failed: bool) -> None:
        self._writer.close()

    def _add(self, step: int, summary: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


class WandbRun:
    def __init__(self, spec: Wandb, adapter: Subject, root: Path) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        start = partial(
            wandb.init,
            project=spec.project,
            name=adapter.name,
            resume="allow",
            reinit="create_new",
            dir=os.environ.get("WANDB_DIR") or root / ".soupctl",
            settings=wandb.Settings(silent=True, console="off", init_timeout=20, disable_git=True),
        )
        key = spec.project, adapter.identity
        try:
            self._run = start(id=_SUCCESSORS.get(key, short(adapter.identity)))
        except wandb.errors.CommError:  # The id of a deleted run is refused for good.
            self._run = start(id=f"{short(adapter.identity)}-{secrets.token_hex(4)}")
            _SUCCESSORS[key] = self._run.id
        self._run.define_metric("train/*", step_metric="step")

    def describe(self, facts: Mapping[str, str]) -> None:
        self._run.config.update(dict(facts), allow_val_change=True)  # type: ignore[no-untyped-call]

    def measure(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({**values, **({"step": step} if step else {})})

    def close(self, *, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
