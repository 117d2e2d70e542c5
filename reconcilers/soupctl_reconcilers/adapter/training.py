"""An adapter that is trained."""

from collections.abc import Iterator, Mapping
from math import ceil
from typing import Any

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.identity import digest_json, identity
from soupctl_crds.training import Train
from soupctl_reconcilers import host
from soupctl_reconcilers.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.bases import open_base
from soupctl_reconcilers.contract import (
    Built,
    Context,
    Proposal,
    Work,
)
from soupctl_reconcilers.outputs import (
    CONFIG,
    WEIGHTS,
    AdapterOutputs,
    DatasetOutputs,
    EnvironmentOutputs,
    ModelOutputs,
)
from soupctl_reconcilers.records.record import Row
from soupctl_reconcilers.records.snapshot import read_rows

_CURVE_POINTS = 500


class Training(Recipe[None]):
    def resolve(self, resource: Adapter, context: Context) -> None:
        """An adapter has no facts of its own: its spec and its inputs say everything."""

    def identify(self, resource: Adapter, facts: None) -> Mapping[str, str | None]:
        model = resource.known("model", ModelOutputs)
        dataset = resource.known("dataset", DatasetOutputs)
        return {
            "model": model.digest if model else None,
            "dataset": dataset.train.digest if dataset else None,
        }

    def propose(self, resource: Adapter, facts: None) -> Proposal:
        summary = ""
        if dataset := resource.known("dataset", DatasetOutputs):
            if not (rows := dataset.train.rows):
                message = f"{resource.node.inputs['dataset']} has no rows outside its holdout"
                raise SoupError(message, "lower its `holdout`", field=("spec", "train", "dataset"))
            summary = f"{count(_train(resource).steps(rows), 'step')} over {count(rows, 'row')}"
        return Proposal(Work.TRAIN, summary, needs=tuple(resource.upstream))

    def preflight(self, resource: Adapter, facts: None, context: Context) -> None:
        from soupctl_reconcilers.llm.training import preflight

        base = open_base(resource.input("model", ModelOutputs), context)
        preflight(base, _training_rows(resource, context), _train(resource))

    def build(self, resource: Adapter, facts: None, context: Context) -> Built:
        from soupctl_reconcilers.llm.training import train

        spec, model = resource.spec, resource.input("model", ModelOutputs)
        pinned = resource.input("environment", EnvironmentOutputs).pins.get(host.platform_name())
        pin = host.installed(pinned.packages if pinned else host.STACK)
        inputs = {role: str(digest) for role, digest in self.identify(resource, facts).items()}
        run = digest_json([identity(spec, inputs), pin.digest])
        checkpoints = context.cache.checkpoints(run, inputs.values())
        with context.cache.scratch() as folder:
            folder.mkdir()
            trained = train(
                open_base(model, context),
                _training_rows(resource, context),
                _train(resource),
                spec.execution,
                output=folder,
                checkpoints=checkpoints,
                base_name=model.public_name,
                base_revision=model.commit,
                progress=context.progress,
            )
            files = {name: context.store.put_file(folder / name) for name in (CONFIG, WEIGHTS)}
        outputs = AdapterOutputs(
            digest=digest_json(files),
            files=files,
            rank=_train(resource).lora.rank,
            steps=trained.steps,
            rows=trained.rows,
            dropped_rows=trained.dropped,
            loss=round(trained.final_loss, 6),
        )
        stride = ceil(len(trained.curve) / _CURVE_POINTS)
        details = {
            "environment": pin.plain(),
            "execution": spec.execution.model_dump(by_alias=True, exclude_none=True),
            "device": trained.device,
            "precision": trained.precision,
            "path": trained.path,
            "fallbackReason": trained.fallback_reason,
            "tokens": trained.tokens,
            "seconds": round(trained.seconds, 1),
            "resumedFromStep": trained.resumed_from,
            "curve": [[step, round(loss, 6)] for step, loss in trained.curve[::-stride][::-1]],
        }
        return Built(outputs, details, discard=(checkpoints,))

    def tokens(self, resource: Adapter, context: Context, rows: int) -> list[dict[str, Any]]:
        """The first training rows as the model sees them, in pieces that are trained or not."""
        host.require_training_stack()
        from soupctl_reconcilers.llm.tokens import marked

        if (model := resource.known("model", ModelOutputs)) is None:
            raise SoupError(
                "its model is not downloaded yet",
                f"run `soupctl apply --target {resource.node.inputs['model']}`",
            )
        base = open_base(model, context)
        return [
            {
                "row": number,
                "pieces": [{"text": text, "trained": on} for text, on in marked(base, record)],
            }
            for (number, record), _ in zip(
                _training_rows(resource, context), range(rows), strict=False
            )
        ]


def _train(resource: Adapter) -> Train:
    assert resource.spec.train is not None
    return resource.spec.train


def _training_rows(resource: Adapter, context: Context) -> Iterator[Row]:
    dataset = resource.input("dataset", DatasetOutputs)
    snapshot = context.store.path(dataset.digest, reread=True)
    return read_rows(snapshot, "train", dataset.holdout_share)
