"""An adapter that was made elsewhere. Its weights are adopted byte for byte."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from soupctl_crds.address import Address
from soupctl_crds.diagnostics import DriftError, SoupError
from soupctl_crds.identity import digest_bytes, digest_json, short
from soupctl_crds.merging import Import
from soupctl_crds.refusals import Code
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import Built, Context, Finding, Proposal, Purpose, State, Work
from soupctl_reconcilers.kinds.adapter.recipe import Adapter, Recipe
from soupctl_reconcilers.outputs import CONFIG, WEIGHTS, AdapterOutputs, ModelOutputs
from soupctl_reconcilers.releases.versions import Candidate, Versions
from soupctl_reconcilers.store.builds import UPSTREAM, Material

if TYPE_CHECKING:
    from soupctl_reconcilers.kinds.adapter.origins import Fetched

_SOURCE = ("spec", "import", "source")


@dataclass(frozen=True)
class Facts:
    pin: str | None
    trust: str | None
    """The digest of what `verify` demands."""
    attested: str | None
    """The digest of what its signer says of it, since two versions may have the same files."""
    found: str | None = None
    """The digest of the source as it is now, if it was looked at."""
    fetched: "Fetched | None" = None
    config: bytes | None = None
    """With the declared base in place of whatever the source named."""
    outputs: AdapterOutputs | None = None
    withdrawn: str | None = None


class Importing(Recipe[Facts]):
    def __init__(self, spec: Import) -> None:
        self.spec = spec

    def resolve(self, resource: Adapter, context: Context) -> Facts:
        from soupctl_reconcilers.kinds.adapter import origins

        spec, prior, model = self.spec, resource.prior, resource.known("model", ModelOutputs)
        was = prior.spec.import_ if prior and not resource.replace else None
        if not was or (was.source, was.revision) != (spec.source, spec.revision):
            prior = None
        expected = origins.expectations(spec.verify, context.root)
        trust = origins.digest_of(expected) if spec.verify else None
        pinned = prior.inputs if prior else {}
        facts = Facts(pinned.get("source"), trust, pinned.get("attested") if trust else None)
        if context.purpose is Purpose.OFFLINE and not (context.validating and spec.is_local):
            return facts
        taken = prior.outputs if prior else None
        is_settled = prior and model and prior.inputs == self.identify(resource, facts)
        is_drift = context.purpose is Purpose.DRIFT
        try:
            if taken and taken.release and (is_drift or resource.needed):
                origins.require_not_withdrawn(spec, taken, expected, context.root)
            if is_settled or is_drift:
                return self._as_it_is_now(facts, resource, context)
            fetched = origins.fetch(spec, expected, taken.commit if taken else None, context)
            facts = replace(
                facts, found=_digest(fetched.folder, resource, context), fetched=fetched
            )
            if trust and fetched.release:
                facts = replace(facts, attested=digest_json(fetched.release.plain()))
            if model is None or facts.pin not in (None, facts.found):
                return facts
            if fetched.build and (base := fetched.build.base).digest != model.digest:
                sight = f"{base.public_name} ({short(base.digest)}), not {short(model.digest)}"
                raise origins.refusal(spec, f"it was made for another base model: {sight}")
            return _adopted(resource, facts, model, context)
        except DriftError:
            raise
        except SoupError as error:
            raise error.at(_SOURCE) from None

    def _as_it_is_now(self, facts: Facts, resource: Adapter, context: Context) -> Facts:
        """Only a folder is looked at again, and of a release that is the version taken."""
        folder = context.root / self.spec.source
        release = resource.prior.outputs.release if resource.prior else None
        if not (self.spec.is_local and folder.is_dir()):
            return facts
        if release and (folder / release.version).is_dir():
            folder /= release.version
        if absent := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
            if release:
                return facts  # Erased, which `drift` reports. It must not hold up a recall here.
            raise SoupError(f"{self.spec.source} has no {absent[0]}", "name a peft adapter")
        return replace(facts, found=_digest(folder, resource, context))

    def identify(self, resource: Adapter, facts: Facts) -> Mapping[str, str | None]:
        model = resource.known("model", ModelOutputs)
        inputs = {"model": model.digest if model else None, "source": facts.pin or facts.found}
        verified = {"verify": facts.trust, "attested": facts.attested}
        return inputs | {name: digest for name, digest in verified.items() if digest}

    def observe(self, resource: Adapter, facts: Facts) -> Iterable[Finding]:
        if facts.pin and facts.found and facts.pin != facts.found:
            detail = f"{self.spec.source}: expected {short(facts.pin)}, found {short(facts.found)}"
            remedy = f"undo the change, or import it anew with `--replace {resource.node.address}`"
            yield Finding(State.DRIFTED, detail, remedy)

    def propose(self, resource: Adapter, facts: Facts) -> Proposal:
        is_unchecked = facts.fetched and facts.fetched.is_signed and not self.spec.verify
        return Proposal(
            Work.IMPORT,
            self.spec.source,
            facts.outputs,
            needs=("model",),
            refusals=Code.WITHDRAWN.because(facts.withdrawn),
            notices=("it is signed, but its signer is unchecked: add `verify`",)
            * bool(is_unchecked),
        )

    def preflight(self, resource: Adapter, facts: Facts, context: Context) -> None:
        from soupctl_reconcilers.formats.load_check import require_loadable

        assert facts.fetched is not None
        open_base(model := resource.input("model", ModelOutputs), context)
        require_loadable(facts.fetched.folder, model, context.root)

    def build(self, resource: Adapter, facts: Facts, context: Context) -> Built:
        assert facts.fetched is not None
        assert facts.config is not None
        assert facts.outputs is not None
        self.preflight(resource, facts, context)
        files = {
            CONFIG: context.store.put(facts.config),
            WEIGHTS: context.store.put_file(facts.fetched.folder / WEIGHTS),
        }
        if files != facts.outputs.files:
            raise SoupError(
                f"{self.spec.source} changed while it was read", "apply again", field=_SOURCE
            )
        source = Path(self.spec.source).name if self.spec.is_local else self.spec.source
        details = {"importedFrom": source, "commit": facts.outputs.commit}
        release, build = facts.fetched.release, facts.fetched.build
        if not (release and release.signer and build):
            return Built(facts.outputs, details)
        address = Address.of("adapter", release.name)
        return Built(
            facts.outputs,
            details,
            materials={UPSTREAM: Material(address=address, outputs=build.outputs, build=build)},
        )


def _digest(folder: Path, resource: Adapter, context: Context) -> str:
    weights = context.cache.digest(folder / WEIGHTS, reread=context.rereads(resource))
    return digest_json(
        [digest_bytes((folder / CONFIG).read_bytes().replace(b"\r\n", b"\n")), weights]
    )


def _adopted(resource: Adapter, facts: Facts, model: ModelOutputs, context: Context) -> Facts:
    from soupctl_reconcilers.kinds.adapter.adopting import adopt

    fetched = facts.fetched
    assert fetched is not None
    config, outputs = adopt(fetched.folder, model, context)
    attested = fetched.build.training_data() if fetched.build else ()
    trained_on = list({(data.digest, data.train.digest): data for data in attested}.values())
    origin = {
        "commit": fetched.commit,
        "release": fetched.release,
        "trained_on": trained_on or None,
    }
    withdrawn = Versions.seen_from(context).why_withdrawn(Candidate(weights=outputs.files[WEIGHTS]))
    return replace(
        facts, config=config, outputs=outputs.model_copy(update=origin), withdrawn=withdrawn
    )
