"""An adapter that was made elsewhere. Its weights are adopted byte for byte."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes, digest_json, short
from soupctl_crds.merging import Import
from soupctl_reconcilers.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.clients.hub import Repository
from soupctl_reconcilers.contract import Built, Context, Finding, Proposal, Purpose, State, Work
from soupctl_reconcilers.inputs.bases import open_base
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, AdapterOutputs, ModelOutputs

if TYPE_CHECKING:
    from soupctl_reconcilers.adapter.updates import SavedAdapter

_SOURCE = ("spec", "import", "source")


@dataclass(frozen=True)
class Facts:
    pin: str | None
    found: str | None = None
    """The digest of the source as it is now, if it was looked at."""
    folder: Path | None = None
    config: bytes | None = None
    """With the declared base in place of whatever the source named."""
    outputs: AdapterOutputs | None = None


class Importing(Recipe[Facts]):
    def __init__(self, spec: Import) -> None:
        self.spec = spec

    def resolve(self, resource: Adapter, context: Context) -> Facts:
        prior, model = resource.prior, resource.known("model", ModelOutputs)
        if prior is None or prior.spec.import_ != self.spec or resource.replace:
            prior = None
        facts = Facts(prior.inputs["source"] if prior else None)
        settled = bool(prior and model and prior.inputs["model"] == model.digest)
        is_here = not self.spec.repository and (context.root / self.spec.source).is_dir()
        if context.purpose is Purpose.OFFLINE and not (
            context.validating and not self.spec.repository
        ):
            return facts
        if (settled or context.purpose is Purpose.DRIFT) and not is_here:
            return facts
        try:
            folder, commit = self._fetch(prior.outputs.commit if prior else None, context)
            weights = context.cache.digest(folder / WEIGHTS, reread=context.rereads(resource))
            config = digest_bytes((folder / CONFIG).read_bytes().replace(b"\r\n", b"\n"))
            facts = replace(facts, found=digest_json([config, weights]), folder=folder)
            if settled or model is None or facts.pin not in (None, facts.found):
                return facts
            return _adopted(facts, folder, weights, commit, model, context)
        except SoupError as error:
            raise error.at(_SOURCE) from None

    def identify(self, resource: Adapter, facts: Facts) -> Mapping[str, str | None]:
        model = resource.known("model", ModelOutputs)
        return {"model": model.digest if model else None, "source": facts.pin or facts.found}

    def observe(self, resource: Adapter, facts: Facts) -> Iterable[Finding]:
        if facts.pin and facts.found and facts.pin != facts.found:
            detail = f"{self.spec.source}: expected {short(facts.pin)}, found {short(facts.found)}"
            remedy = f"undo the change, or import it anew with `--replace {resource.node.address}`"
            yield Finding(State.DRIFTED, detail, remedy)

    def propose(self, resource: Adapter, facts: Facts) -> Proposal:
        return Proposal(Work.IMPORT, self.spec.source, facts.outputs, needs=("model",))

    def preflight(self, resource: Adapter, facts: Facts, context: Context) -> None:
        from soupctl_reconcilers.inputs.load_check import require_loadable

        assert facts.folder is not None
        open_base(model := resource.input("model", ModelOutputs), context)
        require_loadable(facts.folder, model, context.root)

    def build(self, resource: Adapter, facts: Facts, context: Context) -> Built:
        assert facts.folder is not None
        assert facts.config is not None
        assert facts.outputs is not None
        self.preflight(resource, facts, context)
        files = {
            CONFIG: context.store.put(facts.config),
            WEIGHTS: context.store.put_file(facts.folder / WEIGHTS),
        }
        if files != facts.outputs.files:
            raise SoupError(
                f"{self.spec.source} changed while it was read", "apply again", field=_SOURCE
            )
        source = self.spec.source if self.spec.repository else Path(self.spec.source).name
        return Built(facts.outputs, {"importedFrom": source, "commit": facts.outputs.commit})

    def _fetch(self, commit: str | None, context: Context) -> tuple[Path, str | None]:
        if self.spec.repository:
            repository = Repository(self.spec.repository)
            revision = repository.revision(commit or self.spec.revision or "main")
            _require_files(self.spec.source, revision.files)
            for name in (CONFIG, WEIGHTS):
                repository.download(revision.commit, name)
            return repository.folder(revision.commit), revision.commit
        folder = context.root / self.spec.source
        _require_files(self.spec.source, [path.name for path in folder.glob("*")])
        return folder, None


def _adopted(
    facts: Facts,
    folder: Path,
    weights: str,
    commit: str | None,
    model: ModelOutputs,
    context: Context,
) -> Facts:
    from soupctl_reconcilers.adapter.updates import read_adapter
    from soupctl_reconcilers.inputs.load_check import require_loadable

    saved: SavedAdapter = read_adapter(folder)
    require_loadable(folder, model, context.root)
    named = {"base_model_name_or_path": model.public_name, "revision": model.commit}
    config = json.dumps(saved.config | named, indent=2, sort_keys=True).encode()
    files = {CONFIG: digest_bytes(config), WEIGHTS: weights}
    outputs = AdapterOutputs(
        digest=digest_json(files),
        files=files,
        rank=saved.rank,
        variant=saved.variant,
        commit=commit,
    )
    return replace(facts, config=config, outputs=outputs)


def _require_files(source: str, names: Iterable[str]) -> None:
    if absent := {CONFIG, WEIGHTS}.difference(names):
        pickled = "adapter_model.bin" in names
        remedy = (
            "pickled weights can run code: save it as safetensors"
            if pickled
            else "name a peft adapter"
        )
        raise SoupError(f"{source} has no {min(absent)}", remedy)
