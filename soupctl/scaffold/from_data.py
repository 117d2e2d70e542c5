"""`init --data`: a workspace around one file, with settings and a gate that suit its rows."""

from math import ceil
from pathlib import Path
from typing import Any

from soupctl.scaffold.drafts import Draft, name_for, render
from soupctl.scaffold.profile import HOLDOUTS, Profile, columns_by_content, profile
from soupctl.scaffold.scaffold import PUBLIC_KEY, Scaffold, base_model
from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import Location, SoupError, count
from soupctl_crds.validation import validated

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_METHODS = {"conversation": "sft", "preference": "dpo", "labelled": "kto", "text": "pretrain"}
_FEWEST_STEPS = 40
_MOST_SCORED = 500
_FEWEST_TO_SHOW_A_GAIN = 20


def from_data(path: Path, model: str | None, reading: dict[str, Any], root: Path) -> Scaffold:
    """`reading` has the Dataset's fields that the user gave."""
    if not path.is_file():
        raise SoupError(f"{path} is not a file", "name a file of rows with `--data FILE`")
    base = base_model(DEFAULT_MODEL if model is None else model, root)
    located = path.parent.resolve() / path.name
    inside = located.is_relative_to(root.resolve())
    source = located.relative_to(root.resolve()).as_posix() if inside else f"data/{path.name}"
    name = name_for(path.name, "main")
    dataset = Draft("Dataset", name, {"source": source, **reading})
    notes = [] if inside else [f"{source} is a copy of {path}. The workspace reads the copy."]

    spec = validated(DatasetSpec, dataset.spec, ())
    if spec.columns is None and (columns := columns_by_content(path, spec)):
        dataset.put("columns", columns)
        notes.append(
            "Took `{prompt}` for the prompt and `{completion}` for its label.".format(**columns)
        )
    found = profile(path, validated(DatasetSpec, dataset.spec, ()))
    share = _holdout(found, path)
    dataset.put("holdout", share, "Never trained on.")
    held = found.held_out[share]

    train, checks = _training(found, found.rows - held), _checks(found, held)
    gates = {"gates": ["quality"]} if checks else {}
    adapter = {"model": base.name, **gates, "train": {"dataset": name, **train}}
    drafts = [base, dataset, Draft("Adapter", name, adapter)]
    if checks:
        release = {"adapter": name, "sign": {"publicKey": PUBLIC_KEY}, "publish": ["dist"]}
        drafts += [Draft("Gate", "quality", {"checks": checks}), Draft("Release", name, release)]
    notes.append(f"Trains with {train['method']} on {count(found.rows - held, 'row')}.")
    notes.append(_about_the_gate(checks, held))
    if found.calls_tools and model is None:
        notes.append("The default model cannot call tools: set its `source` to one that can.")
    manifests = {f"manifests/{name}.yaml": render(drafts)}
    return Scaffold(manifests, {} if inside else {source: path}, [*found.notices, *notes])


def _about_the_gate(checks: list[dict[str, Any]], held: int) -> str:
    if not checks:
        return (
            "No metric scores answers labelled good or bad, so there is no Gate or Release yet. "
            "Add a Dataset of good answers, and a Gate whose check names it."
        )
    metrics = " and ".join(check["metric"] for check in checks)
    demand = "a gain over" if "minGainOverBase" in checks[0] else "no drop from"
    return f"The gate scores {metrics} on a holdout of {held:,}, and asks for {demand} the base."


def _holdout(found: Profile, path: Path) -> float:
    """The least that fills the gate, up to a fifth. More only if that would keep back nothing."""
    usable = [share for share in HOLDOUTS if 0 < found.held_out[share] < found.rows]
    if not usable:
        raise SoupError(
            f"{count(found.rows, 'row')} with so few distinct prompts cannot be split between "
            "training and a gate",
            "add more; a hundred is a fair start",
            location=Location(str(path)),
        )
    enough = (share for share in usable if found.held_out[share] >= _MOST_SCORED or share >= 0.2)
    return next(enough, usable[-1])


def _training(found: Profile, rows: int) -> dict[str, Any]:
    method = _METHODS[found.shape]
    batch = 8 if rows < 1000 else 16
    rate = 5e-5 if method in ("dpo", "kto") else 5e-4 if found.has_labels else 2e-4
    train = {
        "method": method,
        "lora": {"rank": 16, "alpha": 32},
        "epochs": min(ceil(_FEWEST_STEPS / ceil(rows / batch)), 5),
        "batchSize": batch,
        "learningRate": rate,
    }
    tokens = found.longest // 2  # Prose has about four bytes to a token, and numbers fewer.
    if method != "pretrain" and tokens > 1024:
        train["maxLength"] = ceil(tokens / 1024) * 1024
    return train


def _checks(found: Profile, held: int) -> list[dict[str, Any]]:
    """Against the base alone, since only the user can say what score is good enough."""
    no_harm = {"maxDropFromBase": 0}
    gain = {"minGainOverBase": 0.01} if held >= _FEWEST_TO_SHOW_A_GAIN else no_harm
    checks: list[dict[str, Any]]
    if found.shape == "labelled":
        return []
    if found.shape == "preference":
        checks = [{"name": "preference", "metric": "preferenceAccuracy", **no_harm}]
    elif found.has_labels:
        checks = [{"name": "accuracy", "metric": "exactMatch", **gain}]
    else:
        checks = [{"name": "fit", "metric": "loss", **gain}]
    if found.calls_tools and found.shape == "conversation":
        checks.append({"name": "calls", "metric": "toolCall", **no_harm})
    sample = {"maxRows": _MOST_SCORED} if held > _MOST_SCORED else {}
    return [check | sample for check in checks]
