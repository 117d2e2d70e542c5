"""Pins a base model by content, and fetches it from the Hub when work needs it."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import digest_bytes, digest_json, short
from soupctl_crds.model import ModelSpec
from soupctl_reconcilers.bases import contents
from soupctl_reconcilers.bases.contents import Contents
from soupctl_reconcilers.bases.model_files import model_folder, share_base
from soupctl_reconcilers.clients.hub import HubError, Repository, card_license
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Finding,
    Node,
    Persistence,
    Proposal,
    Purpose,
    Reconciler,
    Resource,
    State,
    Work,
)
from soupctl_reconcilers.contract.protocols import (
    Describing,
    Observing,
    Preflighting,
    Sharing,
    Validating,
)
from soupctl_reconcilers.kinds.model import drift
from soupctl_reconcilers.outputs import ModelOutputs
from soupctl_reconcilers.store.cache import Cache

Model = Resource[ModelSpec, ModelOutputs]
_CARD = "README.md"


@dataclass(frozen=True)
class Facts:
    template: bytes | None
    outputs: ModelOutputs | None = None
    """What the lock should say. None until the model has been read."""
    seen: Contents | None = None
    """The pinned model's files as they are on this machine, if it was looked at and is here."""
    commit: str | None = None
    downloads: tuple[str, ...] = ()


class ModelReconciler(
    Reconciler[ModelSpec, Facts, ModelOutputs],
    Validating,
    Observing,
    Preflighting,
    Sharing,
    Describing,
):
    schema = ModelSpec

    def expand(self, address: Address, spec: ModelSpec, catalog: Catalog) -> list[Node[Any]]:
        return [Node(address, spec, persistence=Persistence.PINNED)]

    def validate(self, spec: ModelSpec, root: Path) -> None:
        _template(spec, root)

    def resolve(self, resource: Model, context: Context) -> Facts:
        spec, pin = resource.spec, _pin(resource)
        facts = Facts(_template(spec, context.root), commit=pin.commit if pin else None)
        if facts.template:
            context.cache.put(facts.template)
        if pin and context.purpose is not Purpose.OFFLINE:
            facts = replace(facts, seen=_look(pin, context, reread=context.rereads(resource)))
        if pin and pin.trust_remote_code == spec.trust_remote_code:
            return _as_pinned(resource, pin, facts, context)
        if context.validating and not spec.repository:
            _require_folder(spec, context.root)
        if context.purpose in (Purpose.OFFLINE, Purpose.DRIFT):
            return facts
        if spec.repository:
            facts = _ask_hub(resource, Repository(spec.repository), facts)
        return facts if facts.downloads else replace(facts, outputs=_read(resource, facts, context))

    def identify(self, resource: Model, facts: Facts) -> Mapping[str, str | None]:
        return {"files": facts.outputs.digest if facts.outputs else None}

    def observe(self, resource: Model, facts: Facts, context: Context) -> Iterable[Finding]:
        if (pin := _pin(resource)) is None:
            return
        address = resource.node.address
        if context.purpose is Purpose.OFFLINE:
            yield Finding(State.UNCHECKED, "its files were not looked at")
        elif facts.seen:
            yield from drift.compare_files(address, pin, facts.seen)
        elif not pin.commit:
            remedy = "put it there, or waive it with `drift --skip model`"
            yield Finding(State.NOT_HERE, f"not here: there is no folder {pin.source}", remedy)
        if pin.commit and context.purpose is Purpose.DRIFT:
            branch = resource.spec.revision or "main"
            yield from drift.compare_with_hub(address, pin, branch, _absent(pin, facts))

    def check(self, resource: Model, facts: Facts, identity: str | None) -> Proposal:
        outputs, prior = facts.outputs, resource.prior
        if outputs is None or facts.downloads:
            at = f" at {facts.commit[:12]}" if facts.commit else ""
            rests_on = {"commit": facts.commit} if facts.commit else {}
            return Proposal(Work.FETCH, f"{resource.spec.source}{at}", outputs, rests_on=rests_on)
        lacks_template = resource.needed and facts.template and not (prior and prior.here)
        stands = _pin(resource) and prior and prior.outputs == outputs and not lacks_template
        if stands and not resource.replace:
            return Proposal()
        from soupctl_reconcilers import migrations

        summary = f"pin {outputs.brief()} as {short(outputs.digest)}"
        if prior and migrations.were_read_as_text(
            prior.spec.template_args, resource.spec.template_args
        ):
            summary += ", as the same `templateArgs` are now read differently"
        return Proposal(Work.RECORD, summary, outputs)

    def preflight(self, resource: Model, facts: Facts, context: Context) -> None:
        if resource.needed and not resource.spec.repository:
            _require_folder(resource.spec, context.root)

    def build(self, resource: Model, facts: Facts, context: Context) -> Built:
        if resource.spec.repository and facts.commit:
            repository = Repository(resource.spec.repository)
            for done, name in enumerate(facts.downloads):
                context.progress.advance("download", done, len(facts.downloads), name)
                again = (repository.folder(facts.commit) / name).exists()
                repository.download(facts.commit, name, again=again)
        if facts.template:
            context.store.put(facts.template)
        return Built(facts.outputs or _read(resource, facts, context))

    def share(self, outputs: ModelOutputs, context: Context) -> None:
        share_base(outputs, context)

    def describe(self, resource: Model, facts: Facts, context: Context) -> dict[str, Any]:
        folder = facts.outputs and model_folder(facts.outputs.source, facts.commit, context.root)
        return {"path": str(folder)} if folder and folder.is_dir() else {}


def _pin(resource: Model) -> ModelOutputs | None:
    """The pin in force: none once the manifest names another source."""
    prior = resource.prior
    if prior is None or resource.repin:
        return None
    places = {(Path(spec.source), spec.revision or "main") for spec in (prior.spec, resource.spec)}
    return prior.outputs if len(places) == 1 else None


def _look(pin: ModelOutputs, context: Context, *, reread: bool) -> Contents | None:
    folder = model_folder(pin.source, pin.commit, context.root)
    if not folder.is_dir():
        return None
    return contents.read(folder, context.cache, with_code=pin.trust_remote_code, reread=reread)


def _absent(pin: ModelOutputs, facts: Facts) -> list[str]:
    return [name for name in pin.files if not (facts.seen and name in facts.seen.files)]


def _as_pinned(resource: Model, pin: ModelOutputs, facts: Facts, context: Context) -> Facts:
    card = pin.card_license
    if facts.seen and not pin.commit:
        card = _card_license(context.root / pin.source, context.cache)
    outputs = _outputs(resource.spec, facts, Contents(pin.files, pin.files_digest), card)
    fetch = pin.commit and resource.needed and context.purpose is not Purpose.OFFLINE
    return replace(facts, outputs=outputs, downloads=tuple(_absent(pin, facts)) if fetch else ())


def _ask_hub(resource: Model, repository: Repository, facts: Facts) -> Facts:
    spec = resource.spec
    revision = repository.revision(facts.commit or spec.revision or "main")
    contents.require_loadable(spec.source, list(revision.files))
    with suppress(HubError):  # The whole download will say why, and look at this again.
        config = repository.download(revision.commit, "config.json")
        contents.require_causal(spec.source, config, revision.files)
    names = contents.select(revision.files, with_code=spec.trust_remote_code)
    names += [_CARD] if _CARD in revision.files else []
    # A commit's files never change, so pinning anew takes them from the Hub, not from the cache.
    folder = repository.folder(revision.commit)
    wanted = [name for name in names if resource.repin or not (folder / name).exists()]
    return replace(facts, commit=revision.commit, downloads=tuple(wanted))


def _read(resource: Model, facts: Facts, context: Context) -> ModelOutputs:
    spec = resource.spec
    if not spec.repository:
        _require_folder(spec, context.root)
    folder, with_code = (
        model_folder(spec.source, facts.commit, context.root),
        spec.trust_remote_code,
    )
    contents.require_causal(spec.source, folder / "config.json", contents.names_in(folder))
    found = contents.read(
        folder, context.cache, with_code=with_code, reread=context.rereads(resource)
    )
    contents.require_self_contained(folder, found.files, with_code=with_code)
    return _outputs(spec, facts, found, _card_license(folder, context.cache))


def _outputs(spec: ModelSpec, facts: Facts, found: Contents, card: str | None) -> ModelOutputs:
    template = digest_bytes(facts.template) if facts.template else None
    digest = digest_json([found.digest, template]) if template else found.digest
    arguments, stops = spec.template_args or None, sorted(spec.stop_tokens) or None
    digest = digest_json([digest, arguments, stops]) if arguments or stops else digest
    if spec.processor_args and not any(
        name.endswith("processor_config.json") for name in found.files
    ):
        message = f"{spec.source} has no processor for images or audio"
        raise SoupError(message, "remove `processorArgs`", field=("spec", "processorArgs"))
    return ModelOutputs(
        digest=digest_json([digest, spec.processor_args]) if spec.processor_args else digest,
        processor_args=spec.processor_args or None,
        source=spec.source,
        commit=facts.commit,
        files=found.files,
        files_digest=found.digest,
        chat_template=spec.template_file,
        chat_template_digest=template,
        template_args=arguments,
        stop_tokens=stops,
        trust_remote_code=spec.trust_remote_code,
        card_license=card,
        license=spec.license or card,
    )


def _card_license(folder: Path, cache: Cache) -> str | None:
    if not (card := folder / _CARD).is_file():
        return None
    return (
        cache.memo("license", cache.digest(card), compute=lambda: card_license(card) or "") or None
    )


def _require_folder(spec: ModelSpec, root: Path) -> None:
    if not (root / spec.source).is_dir():
        hub = f", or write `hf://{spec.source}` for the Hub" if spec.source.count("/") == 1 else ""
        remedy = f"paths start at the workspace's root: correct it{hub}"
        raise SoupError(f"there is no folder {spec.source}", remedy, field=("spec", "source"))
    contents.require_loadable(spec.source, contents.names_in(root / spec.source))


def _template(spec: ModelSpec, root: Path) -> bytes | None:
    if spec.chat_template is None:
        return None
    if spec.template_file is None:
        return spec.chat_template.encode()
    path, field = root / spec.chat_template, ("spec", "chatTemplate")
    data = path.read_bytes() if path.is_file() else b""
    try:
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise SoupError(
            f"{spec.chat_template} is not UTF-8", "save it as UTF-8", field=field
        ) from None
    if not text.strip():
        remedy = "put the Jinja template in a file, and give its path from the workspace's root"
        raise SoupError("`chatTemplate` names no file with a template in it", remedy, field=field)
    return text.encode()
