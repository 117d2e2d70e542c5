"""What the provenance and the gate attestations say. They carry digests, never users' rows."""

import base64
from collections.abc import Iterator
from typing import Any

from soupctl_crds.identity import digest_bytes, hex_of, meaning_of
from soupctl_reconcilers.kinds.release.documents.contents import Contents
from soupctl_reconcilers.releases import layout

_CURVES = ("curve", "validationCurve", "stoppingCurve")


def provenance(contents: Contents) -> dict[str, Any]:
    """SLSA v1. The store's record rides along, so that a fresh clone can take the build over."""
    build, run = contents.adapter.build, contents.adapter.build.provenance
    record, declared = build.encoded(), contents.review.resting_on("declared")
    return {
        "buildDefinition": {
            "buildType": layout.BUILD_TYPE,
            "externalParameters": {
                "release": _release(contents),
                "method": contents.adapter.spec.method,
                "identity": build.identity,
                "spec": meaning_of(contents.adapter.spec),
                "inputs": build.inputs,
                "source": run.origin.plain(),
                **({"declared": declared} if declared else {}),
            },
            "internalParameters": {k: v for k, v in run.details.items() if k not in _CURVES},
            "resolvedDependencies": list(_dependencies(contents)),
        },
        "runDetails": {
            "builder": {"id": run.builder, "version": {"soupctl": run.soupctl}},
            "metadata": {
                "invocationId": contents.record,
                "startedOn": run.started,
                "finishedOn": run.finished,
            },
            "byproducts": [
                _descriptor(layout.BUILD_RECORD, digest_bytes(record))
                | {"mediaType": "application/json", "content": base64.b64encode(record).decode()}
            ],
        },
    }


def gates(contents: Contents) -> dict[str, Any]:
    return {
        "release": _release(contents),
        "ungated": contents.ungated,
        **({"couldNotFail": contents.idle_gates} if contents.idle_gates else {}),
        "gates": [{"name": name, **gate.plain()} for name, gate in sorted(contents.gates.items())],
        "licenses": contents.review.attested(),
    }


def _release(contents: Contents) -> dict[str, Any]:
    return {
        "name": contents.name,
        "version": contents.version,
        "formatVersion": layout.FORMAT_VERSION,
        **({} if (format := contents.review.spec.format) == "peft" else {"format": format}),
        **({"quantization": contents.review.spec.whole} if format == "merged-gguf" else {}),
    }


def _dependencies(contents: Contents) -> Iterator[dict[str, Any]]:
    origin, model = contents.adapter.build.provenance.origin, contents.model
    if origin.commit:
        uri = {"uri": f"git+{origin.repository}"} if origin.repository else {}
        notes = {"dirty": origin.dirty}
        yield {
            "name": "source",
            **uri,
            "digest": {"gitCommit": origin.commit},
            "annotations": notes,
        }
    if origin.patch:
        yield _descriptor("source/patch", origin.patch)
    yield _descriptor("model", model.digest, name=model.public_name, commit=model.commit)
    yield from (_descriptor(f"model/{file}", digest) for file, digest in model.files.items())
    if model.chat_template_digest:
        yield _descriptor(layout.CHAT_TEMPLATE, model.chat_template_digest)
    for stage in contents.lineage:
        if stage is not contents.adapter or contents.review.spec.format != "peft":
            yield _descriptor(
                "adapter",
                stage.outputs.digest,
                name=stage.name,
                method=stage.spec.method,
                attestedBy=stage.attested_by,
            )
        given = stage.build.provenance.details.get("files", {})
        yield from (_descriptor(f"command/{file}", digest) for file, digest in given.items())
        for teacher in stage.teachers.values():
            yield _descriptor(
                "teacher", teacher.digest, name=teacher.public_name, commit=teacher.commit
            )
        for name, data in (stage.datasets | stage.prompts).items():
            yield _descriptor(
                "dataset",
                data.digest,
                name=name,
                rows=data.rows,
                rawDigest=data.raw_digest,
                attestedBy=stage.attested_by,
            )
            yield from (
                _descriptor(f"dataset/{file}", digest) for file, digest in data.files.items()
            )


def _descriptor(name: str, digest: str, /, **annotations: Any) -> dict[str, Any]:
    notes = {key: value for key, value in annotations.items() if value is not None}
    return {"name": name, "digest": {"sha256": hex_of(digest)}} | (
        {"annotations": notes} if notes else {}
    )
