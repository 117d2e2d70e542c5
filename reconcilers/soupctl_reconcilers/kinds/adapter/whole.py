"""`adapter/NAME/merged` or `/QUANTIZATION`: the adapter in its base, to be gated and sealed."""

import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from soupctl_crds.adapter import MergedSpec
from soupctl_crds.address import Address
from soupctl_crds.identity import digest_json
from soupctl_reconcilers.bases.model_files import open_base
from soupctl_reconcilers.contract import (
    Built,
    Catalog,
    Context,
    Node,
    Proposal,
    Reconciler,
    Resource,
    Work,
    lineage,
)
from soupctl_reconcilers.contract.protocols import Preflighting
from soupctl_reconcilers.contract.resource import Persistence
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs
from soupctl_reconcilers.releases.layout import CHAT_TEMPLATE, WHOLE_GGUF

Whole = Resource[MergedSpec, AdapterOutputs]


class WholeModelReconciler(Reconciler[MergedSpec, None, AdapterOutputs], Preflighting):
    schema = MergedSpec

    def expand(self, address: Address, spec: Any, catalog: Catalog) -> Iterator[Node[Any]]:
        """`spec` is the Adapter's."""
        for whole in lineage.wholes(catalog, address):
            inputs = {"adapter": address, "model": spec.inputs["model"]}
            form = {} if whole.key == lineage.MERGED else {"quantization": whole.key}
            yield Node(
                whole, MergedSpec.model_validate(form), inputs, persistence=Persistence.REUSABLE
            )

    def resolve(self, resource: Whole, context: Context) -> None:
        return None

    def identify(self, resource: Whole, facts: None) -> Mapping[str, str | None]:
        adapter, model = (
            resource.known("adapter", AdapterOutputs),
            resource.known("model", ModelOutputs),
        )
        return {
            "adapter": adapter.digest if adapter else None,
            "model": model.digest if model else None,
        }

    def check(self, resource: Whole, facts: None, identity: str | None) -> Proposal:
        if resource.is_current(identity):
            return Proposal()
        return Proposal(
            Work.MERGE, f"into {resource.node.inputs['model']}", needs=("adapter", "model")
        )

    def preflight(self, resource: Whole, facts: None, context: Context) -> None:
        from soupctl_reconcilers.formats.gguf.model import require_quantizer

        if resource.spec.quantization:
            require_quantizer(resource.spec.quantization)

    def build(self, resource: Whole, facts: None, context: Context) -> Built:
        from soupctl_reconcilers.formats.gguf.conversion import convert
        from soupctl_reconcilers.formats.merged import Merger
        from soupctl_reconcilers.formats.peft import read_adapter

        model, store = resource.input("model", ModelOutputs), context.store
        adapter = read_adapter(store.checkout(resource.input("adapter", AdapterOutputs).files))
        if resource.spec.quantization:
            with context.cache.scratch() as staged:
                convert(model, staged, resource.spec.quantization, context, adapter)
                files = {WHOLE_GGUF: store.put_file(staged)}
            return Built(AdapterOutputs(digest=digest_json(files), files=files))
        base, files = open_base(model, context).folder, {}
        shards = [name for name in model.files if name.endswith(".safetensors")]
        merger = Merger(adapter, (base / name for name in shards))
        for done, name in enumerate(model.files):
            context.progress.advance("merge", done, len(model.files), name)
            with context.cache.scratch() as staged:
                shutil.copyfile(base / name, staged)
                if name in shards:
                    merger.patch(staged)
                files[name] = store.put_file(staged)
        if model.chat_template_digest:
            files[CHAT_TEMPLATE] = model.chat_template_digest
        return Built(AdapterOutputs(digest=digest_json(files), files=files))
