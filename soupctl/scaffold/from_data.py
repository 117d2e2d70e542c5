"""`init --data`: a workspace around one file, with settings and a gate that suit its rows."""

from collections.abc import Iterator
from math import ceil
from pathlib import Path
from typing import Any

from soupctl.scaffold import copies, holdouts, remedies
from soupctl.scaffold.drafts import Draft, name_for, render
from soupctl.scaffold.gates import Task, checks_for
from soupctl.scaffold.profile import Profile, columns_by_content, group_column
from soupctl.scaffold.scaffold import (
    DEFAULT_FOR_IMAGES,
    DEFAULT_MODEL,
    PUBLIC_KEY,
    Scaffold,
    base_model,
)
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.validation import validated

_METHODS = {"conversation": "sft", "preference": "dpo", "labelled": "kto", "text": "pretrain"}
_FEWEST_STEPS, _STEPS_FOR_LABELS = 40, 2000
_TOKENS_OF_A_MEDIUM = 3000
_COMMENTS: dict[tuple[str, ...], str] = {
    ("checks", "minGainOverBase"): "Also over always giving the commonest answer.",
    ("checks", "maxDropFromRelease"): "What chance explains, on this many rows.",
}


def from_data(
    path: Path, model: str | None, reading: dict[str, Any], root: Path, scratch: Path
) -> Scaffold:
    """`reading` has the Dataset's fields that the user gave."""
    if not path.is_file():
        raise SoupError(f"{path} is not a file", "name a file of rows with `--data FILE`")
    named = None if model is None else base_model(model, root)
    located = path.parent.resolve() / path.name
    inside = located.is_relative_to(root.resolve())
    source = located.relative_to(root.resolve()).as_posix() if inside else f"data/{path.name}"
    name = name_for(path.name, "main")
    dataset, notes = Draft("Dataset", name, {"source": source, **reading}), []

    if "columns" not in reading and (columns := columns_by_content(path, _spec(dataset))):
        dataset.put("columns", columns)
        asked = " and ".join(f"`{name}`" for part, name in columns.items() if part != "completion")
        notes.append(f"Took {asked} for the prompt and `{columns['completion']}` for its label.")
    group = group_column(path, _spec(dataset))
    in_use = {"keep": group} if group else {}
    fields, found = remedies.remedies(path, dataset.spec | in_use)
    dataset.spec |= fields
    notes += remedies.notes(fields, found)
    base = named or _default_base(found, root)
    media = _media_to_copy(found, root if inside else path.parent)
    if not inside and found.has_absolute_paths:
        message = "the rows name their media by absolute paths, which would not lead to the copies"
        raise SoupError(message, f"start those paths from {path.parent}")
    if not inside:
        for file, original in media.items():  # A copy of the rows must find them too.
            (scratch / file).parent.mkdir(parents=True, exist_ok=True)
            (scratch / file).symlink_to(original)
        path = _copy(path, dataset, _spec(dataset, **in_use), found, scratch, notes)
    split = holdouts.choose(path, dataset.spec, found, group)
    dataset.put("holdout", split.holdout, "Never trained on.")

    train, checks = _training(found, split.trained), checks_for(found.task, split.held)
    adapter = {"model": base.name, "gates": ["quality"], "train": {"dataset": name, **train}}
    release = {"adapter": name, "sign": {"publicKey": PUBLIC_KEY}, "publish": ["dist"]}
    gate = Draft("Gate", "quality", {"checks": checks}, _COMMENTS)
    drafts = [base, dataset, Draft("Adapter", name, adapter), gate, Draft("Release", name, release)]
    notes.append(f"Trains with {train['method']} on {count(split.trained, 'row')}.")
    notes += _about_the_gate(found.task, split, group)
    if found.calls_tools and model is None:
        notes.append("The default model cannot call tools: set its `source` to one that can.")
    manifests = {f"manifests/{name}.yaml": render(drafts)}
    to_copy = (
        {}
        if inside
        else {dataset.spec["source"]: path} | {f"data/{name}": file for name, file in media.items()}
    )
    return Scaffold(manifests, to_copy, [*found.notices, *notes])


def _spec(dataset: Draft, **more: object) -> DatasetSpec:
    return validated(DatasetSpec, dataset.spec | more, ())


def _default_base(found: Profile, root: Path) -> Draft:
    if "audio" in found.modalities:
        raise SoupError("these rows have audio", "name a base that takes it, with `--model`")
    if not found.modalities:
        return base_model(DEFAULT_MODEL, root)
    base = base_model(DEFAULT_FOR_IMAGES, root)
    base.put("processorArgs.do_image_splitting", False, "Remove this for small print.")
    return base


def _media_to_copy(found: Profile, folder: Path) -> dict[str, Path]:
    """Return the files that the rows name, by their paths from a folder that must hold them all."""
    top = folder.resolve()
    for file in found.attached:
        if not (file.is_relative_to(top) and file.resolve().is_relative_to(top)):
            message = f"the rows name {file}, which is outside {top}"
            raise SoupError(message, "move it in, and give its path from the rows' file")
    return {file.relative_to(top).as_posix(): file for file in found.attached}


def _copy(
    path: Path, dataset: Draft, spec: DatasetSpec, found: Profile, scratch: Path, notes: list[str]
) -> Path:
    """Return the file to copy, which is a new one if this has what no repository should."""
    if left_out := str(private := copies.private_in(path, spec, found)):
        copies.write_without(private, path, spec, found, copy := scratch / f"{dataset.name}.jsonl")
        kept = {key: held for key, held in dataset.spec.items() if key not in ("sheet", "encoding")}
        dataset.spec = kept | {"source": f"data/{copy.name}"}
    without = left_out and f", without {left_out}"
    notes.append(f"{dataset.spec['source']} is a copy of {path}{without}. The workspace reads it.")
    return copy if left_out else path


def _about_the_gate(task: Task, split: holdouts.Split, group: str | None) -> Iterator[str]:
    if group:
        yield f"Rows with the same `{group}` are held out together."
    yield (
        f"The gate scores {task.metric} on a holdout of {split.held.rows:,}. It asks for a gain "
        "that is no luck, and for no real drop from the last release."
    )
    if not split.can_show_a_gain:
        yield (
            f"Only {split.held.winnable:,} of those rows have another answer than the commonest, "
            f"which is too few to show a gain. It needs {split.rows_needed}, or more varied ones."
        )


def _training(found: Profile, rows: int) -> dict[str, Any]:
    method = _METHODS[found.shape]
    batch = 8 if rows < 1000 else 16
    steps = ceil(rows / batch)
    epochs, rate = min(ceil(_FEWEST_STEPS / steps), 5), 2e-4
    if method in ("dpo", "kto"):
        rate = 5e-5
    elif found.task is Task.LABELS:  # As the races on Banking77 found, in docs/performance.md.
        epochs, rate = max(epochs, min(ceil(_STEPS_FOR_LABELS / steps), 3)), 1e-3
    train = {
        "method": method,
        "lora": {"rank": 16, "alpha": 32},
        "epochs": epochs,
        "batchSize": batch,
        "learningRate": rate,
    }
    tokens = found.longest // 2  # Prose has about four bytes to a token, and numbers fewer.
    tokens += _TOKENS_OF_A_MEDIUM * found.most_media
    if method != "pretrain" and tokens > 1024:
        train["maxLength"] = ceil(tokens / 1024) * 1024
    return train
