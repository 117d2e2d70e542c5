"""A Server's `gates`: its own answers, on the rows and against the scores that a gate has kept."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.gate import Check, GateSpec
from soupctl_crds.identity import digest_json, short
from soupctl_crds.refusals import CheckFailedError, DeployError
from soupctl_reconcilers.contract import AnyResource, Context
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.grading.turns import Markers
from soupctl_reconcilers.grading.workspace_files import read_text
from soupctl_reconcilers.kinds.server.deployment import Deployment, versioned
from soupctl_reconcilers.kinds.server.nodes import GATE
from soupctl_reconcilers.kinds.server.replicas.replica import ReplicaError
from soupctl_reconcilers.outputs import GateOutputs, Seal
from soupctl_reconcilers.outputs.gate import Readings
from soupctl_reconcilers.responders import served
from soupctl_reconcilers.responders.responder import Responder
from soupctl_reconcilers.sources import loaded
from soupctl_reconcilers.store.evidence import Evidence
from soupctl_reconcilers.store.store import BlobError


def failure_on_record(server: AnyResource, deployment: Deployment, seal: Seal) -> str | None:
    """A version that has failed is not scored again, until a check or the base changes."""
    with suppress(OSError, SoupError):
        if not server.replace and (words := _record(server, deployment, seal).read_text("utf-8")):
            return f"{words}; {_remedy(server)}"
    return None


def has_passed(deployment: Deployment, seal: Seal) -> bool | None:
    """Return whether it ever has on this base, or None if it was never asked to."""
    folder = deployment.directory.verdicts(seal)
    return any(not each.stat().st_size for each in folder.iterdir()) if folder.is_dir() else None


def require_pass(server: AnyResource, deployment: Deployment, seal: Seal) -> None:
    """Score a staged version on the first replica. The probe holds the others to that one."""
    record, replica = _record(server, deployment, seal), deployment.replicas[0]
    if server.replace or not record.exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        is_live = versioned(seal) in deployment.own(replica)
        name, failures = deployment.trial if is_live else versioned(seal), ["it was not scored"]
        spec, serving = server.spec, deployment.directory.serving(seal)
        try:
            deployment.serve(replica, name, seal)
            with replica.asking(replica.model(name), served.fields(spec.type, serving)) as endpoint:
                shown = serving.get("toolsInPrompts", "full")
                context = deployment.context
                model = served.Served(
                    replace(endpoint, blobs=context.store.path), shown, context.progress
                )
                failures = list(_failures(server, deployment, seal, model))
        except ReplicaError as error:
            raise DeployError.of(error.diagnostics) from None
        finally:
            if failures or is_live:
                with suppress(ReplicaError):
                    replica.unload(name)
        words = f"as it is served, {versioned(seal)} fails {', and '.join(failures)}"
        write_atomically(record, words.encode() if failures else b"")
    if words := record.read_text("utf-8"):
        raise CheckFailedError(words, _remedy(server))


def _remedy(server: AnyResource) -> str:
    return f"see to the server or its `quantization`; `--replace {server.node.address}` tries again"


def _checks(server: AnyResource, root: Path) -> Iterator[tuple[str, Check, str]]:
    """Yield each with its gate's name and the text of its file."""
    for name in server.spec.gates:
        if not isinstance(spec := server.node.manifests.get(f"{GATE}/{name}"), GateSpec):
            raise DeployError(f"gate/{name} cannot be read", "mend the manifests")
        yield from ((name, c, read_text(root, c.file[1]) if c.file else "") for c in spec.checks)


def _record(server: AnyResource, deployment: Deployment, seal: Seal) -> Path:
    checks = _checks(server, deployment.context.root)
    asked = digest_json(
        [[name, check.model_dump(mode="json"), file] for name, check, file in checks]
    )
    return deployment.directory.verdicts(seal) / short(asked)


def _failures(
    server: AnyResource, deployment: Deployment, seal: Seal, model: Responder
) -> Iterator[str]:
    from soupctl_reconcilers.scoring import verdict

    context = deployment.context
    for name, check, file in _checks(server, context.root):
        locked, attested = server.peers.get(f"{GATE}/{name}"), deployment.directory.gates(seal)
        gates = [*([locked] if isinstance(locked, GateOutputs) else []), *attested]
        gate, readings = _scored(check, file, seal, gates, model, context)
        status, detail = verdict.decide(check, readings, gate.baseline_in(check.against))
        context.progress.note(f"{name}/{check.name} as served: {status}: {detail}")
        if status in ("failed", "error"):
            yield f"`{name}/{check.name}`: {detail}"


def _scored(
    check: Check,
    file: str,
    seal: Seal,
    gates: list[GateOutputs],
    model: Responder,
    context: Context,
) -> tuple[GateOutputs, Readings]:
    """Return the verdict whose rows were used, and readings with the server as the adapter."""
    from soupctl_reconcilers.scoring import scores
    from soupctl_reconcilers.scoring.analysis import analyse
    from soupctl_reconcilers.scoring.metrics import METRICS
    from soupctl_reconcilers.scoring.metrics.metric import Task

    for gate, result in ((each, result) for each in gates for result in each.checks):
        if result.name != check.name or seal.adapter not in result.adapter_score.derived_from:
            continue
        with suppress(BlobError):
            kept = Evidence.read(context.store, result.adapter_score.evidence)
            if kept.header["check"] != scores.method(check, file):
                continue
            rows = [(row["row"], row["record"]) for row in kept.rows]
            context.progress.note(f"{check.name}: scoring the server on {count(len(rows), 'row')}")
            markers, limit = Markers(**kept.header.get("markers", {})), kept.header["decoding"]
            loads = loaded.watch(context)
            task = Task(
                check,
                rows,
                None,
                file,
                context.progress,
                markers,
                loads,
                limit=limit["maxNewTokens"],
                blobs=context.store.path,
            )
            score = METRICS[check.metric].score_answers
            assert score is not None
            invocation = {"device": "server", "precision": "unknown"}
            sources = {"derivedFrom": result.adapter_score.derived_from}
            ours = scores.summed_up(
                context.store, task, score(task, model), {}, invocation | sources
            )
            return gate, analyse(check, context.store, {**result.scores, "adapter": ours})
    raise DeployError(
        f"this store has no rows on which {versioned(seal)} was scored by check `{check.name}`",
        "share the store that it was gated into, or release a new version",
    )
