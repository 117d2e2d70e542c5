"""An adapter that the user's own trainer makes. It is checked as an import is."""

import json
import os
import shlex
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError, count, some
from soupctl_crds.identity import digest_json, identity
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.commands import files, job, leaks
from soupctl_reconcilers.contract import Built, Context, Proposal
from soupctl_reconcilers.disk import bounded
from soupctl_reconcilers.kinds.adapter.estimates import cost
from soupctl_reconcilers.kinds.adapter.facts import Facts
from soupctl_reconcilers.kinds.adapter.inputs import datasets_of, parent_of, rows_of, train_of
from soupctl_reconcilers.kinds.adapter.recipe import Adapter
from soupctl_reconcilers.kinds.adapter.training import Training
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, AdapterOutputs, ModelOutputs
from soupctl_reconcilers.records import export
from soupctl_reconcilers.records.snapshot import read_rows
from soupctl_reconcilers.releases.versions import Candidate, Versions

_AT = ("spec", "train")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_TEMPLATE = "chat_template.jinja"


class Commanded(Training):
    def resolve(self, resource: Adapter, context: Context) -> Facts:
        facts = super().resolve(resource, context)
        given = files.digests(train_of(resource).files, context, (*_AT, "files"))
        datasets = datasets_of(resource)
        held = {digest for data in datasets if data.holdout.rows for digest in data.files.values()}
        _refuse([name for name, digest in given.items() if digest in held])
        if len({data.layout for data in datasets}) > 1:
            message = "these datasets have different layouts, and a command gets them in one file"
            raise SoupError(message, "train on them one after another", field=(*_AT, "dataset"))
        return replace(facts, files=given, digests={"files": digest_json(given)})

    def estimate(self, resource: Adapter, proposal: Proposal, context: Context) -> Proposal:
        words = shlex.join(train_of(resource).command[:2])[:60]
        rows = sum(data.train.rows for data in datasets_of(resource))
        summary = f"run `{words}`" + (f" on {count(rows, 'row')}" if rows else "")
        needs = tuple(role for role in proposal.needs if role != "environment")
        return replace(proposal, summary=summary, needs=needs)

    def preflight(self, resource: Adapter, facts: Facts, context: Context) -> None:
        job.preflight(train_of(resource), _AT)

    def build(self, resource: Adapter, facts: Facts, context: Context) -> Built:
        spec, model = train_of(resource), resource.input("model", ModelOutputs)
        inputs = {role: str(digest) for role, digest in self.identify(resource, facts).items()}
        own, base = identity(resource.spec, inputs), open_base(model, context)
        paths = {name: context.root / name for name in facts.files}
        for data in datasets_of(resource):
            held = read_rows(context.store.path(data.digest), data, "holdout")
            _refuse(list(leaks.holding((record for _, record in held), paths)))
        with context.cache.scratch() as scratch:
            places = _lay_out(resource, base, scratch, context)
            given = _stamps(scratch / "base")
            tracked = [own, *inputs.values()]
            with job.running(spec, facts.files, places, own, tracked, context, _AT) as finished:
                if changed := sorted(dict(given.items() - _stamps(scratch / "base").items())):
                    message = f"the command changed {some(changed)} in `{{base}}`"
                    raise SoupError(message, "have it write only into `{out}`")
                outputs = _take_in(resource, finished, scratch, base, context)
        price, seconds = resource.spec.execution.price_per_hour, finished.details["seconds"]
        details = finished.details | {
            "givenRows": sum(data.train.rows for data in datasets_of(resource)),
            "cost": None if price is None else round(cost(seconds, price), 4),
        }
        outputs = outputs.model_copy(update={"loaded": dict(facts.files) or None})
        return Built(outputs, details, finished.kept)


def _refuse(with_held_out_rows: list[str]) -> None:
    if with_held_out_rows:
        message = f"{some(with_held_out_rows)} has the held-out rows, which no trainer may be given"
        raise SoupError(message, "leave it out, and read `{data}`", field=(*_AT, "files"))


def _stamps(folder: Path) -> dict[str, int]:
    files = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.stat().st_ctime_ns for path in files}


def _lay_out(resource: Adapter, base: Base, scratch: Path, context: Context) -> dict[str, object]:
    """Make the folders that it reads. Of the base's files only the weights are links."""
    folder, data = scratch / "base", scratch / "data"
    for name in resource.input("model", ModelOutputs).files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        place = os.symlink if name.endswith(".safetensors") else shutil.copyfile
        place((base.folder / name).absolute(), folder / name)
    if base.chat_template:
        (folder / _TEMPLATE).write_text(base.chat_template, "utf-8")
    data.mkdir()
    arguments = {"chat_template_kwargs": dict(base.template_args)} if base.template_args else {}
    with (data / "train.jsonl").open("wb") as file:
        for dataset in datasets_of(resource):
            records = (record for _, record in rows_of(dataset, context))
            export.write(records, file, context.store.path, data / "media", arguments)
    if parent := parent_of(resource):
        context.store.export(parent.files, scratch / "parent")
    return {
        "base": folder,
        "data": data,
        "parent": scratch / "parent",
        "seed": train_of(resource).seed,
    }


def _take_in(
    resource: Adapter, finished: job.Finished, scratch: Path, base: Base, context: Context
) -> AdapterOutputs:
    """Store the adapter's two files, with no path of this machine in them, and nothing else."""
    from soupctl_reconcilers.formats import mlx
    from soupctl_reconcilers.kinds.adapter.adopting import adopt

    model, out, folder = resource.input("model", ModelOutputs), finished.out, scratch / "adapter"
    written = [path.relative_to(out).as_posix() for path in finished.written()]
    weights = next((name for name in (WEIGHTS, mlx.WEIGHTS) if name in written), None)
    if not (weights and CONFIG in written):
        raise _no_adapter(written)
    config = _config(finished.plain(out / CONFIG))
    named = config.get("base_model_name_or_path") or config.get("model") or model.public_name
    if str(named) not in (model.public_name, str(scratch / "base"), str(scratch / "base") + "/"):
        message = f"the command says that it trained on another base: {str(named)[:200]}"
        raise SoupError(message, "have it load `{base}`")
    folder.mkdir()
    if finished.plain(out / weights).name == mlx.WEIGHTS:
        mlx.to_peft(out, bounded.read_json(base.folder / "config.json"), folder)
    else:
        _copy_tensors(out / WEIGHTS, folder / WEIGHTS)
        config = {key: value for key, value in config.items() if '"/' not in json.dumps(value)}
        if isinstance(targets := config.get("target_modules"), list):  # peft writes out a set.
            config["target_modules"] = sorted(targets, key=str)
        (folder / CONFIG).write_text(json.dumps(config))
    encoded, outputs = adopt(folder, model, context, base.folder)
    digest, parent = outputs.files[WEIGHTS], parent_of(resource)
    if parent and parent.files[WEIGHTS] in (digest, context.cache.digest(out / weights)):
        raise SoupError("the command gave back the `from` adapter unchanged", "have it train")
    if digest in context.store.erased:
        withdrawn = Versions.seen_from(context).why_withdrawn(Candidate(weights=digest))
        raise SoupError(f"the command made weights that were erased: {withdrawn}", "change it")
    context.store.put(encoded)
    context.store.put_file(folder / WEIGHTS)
    return outputs


def _copy_tensors(source: Path, target: Path) -> None:
    """Leave out whatever the trainer noted in the header. A damaged file is copied as it is."""
    data = source.read_bytes()
    with suppress(ValueError, TypeError, RecursionError):
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:end]) | {"__metadata__": {"format": "pt"}}
        encoded = json.dumps(header, separators=(",", ":")).encode()
        encoded += b" " * (-len(encoded) % 8)
        data = len(encoded).to_bytes(8, "little") + encoded + data[end:]
    target.write_bytes(data)


def _config(path: Path) -> dict[str, Any]:
    try:
        return dict(bounded.read_json(path))
    except (ValueError, TypeError):
        raise SoupError(f"the command's {CONFIG} is no JSON object", "have peft write it") from None


def _no_adapter(written: list[str]) -> SoupError:
    remedy = f"have it write {CONFIG} and {WEIGHTS} there, as peft's `save_pretrained` does"
    if not written:
        return SoupError("the command wrote nothing into `{out}`", remedy)
    if not any(name.endswith(".safetensors") for name in written) and any(
        name.endswith(_PICKLES) for name in written
    ):
        message = f"the command wrote {some(written, 5)}, and soupctl loads no pickle"
        return SoupError(message, "save with `safe_serialization=True`")
    return SoupError(
        f"the command wrote {some(written, 5)}, but no adapter in `{{out}}` itself", remedy
    )
