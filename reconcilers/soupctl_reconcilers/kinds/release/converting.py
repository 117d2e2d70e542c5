"""Puts an adapter into a release's format."""

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.bases import model_files, stops
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.contract.lineage import MERGED
from soupctl_reconcilers.contract.resource import AnyResource
from soupctl_reconcilers.formats import limits
from soupctl_reconcilers.formats.gguf import conversion
from soupctl_reconcilers.kinds.release.documents.contents import Contents
from soupctl_reconcilers.outputs import AdapterOutputs, DatasetOutputs, ModelOutputs
from soupctl_reconcilers.releases.layout import MODELFILE


def objections(release: AnyResource, context: Context) -> list[str]:
    if release.spec.format == "peft":
        return []
    source = release.upstream["adapter"]
    if source.outputs is None:
        source = release.upstream.get("origin", source)
    shape = limits.Shape.of_input(source)
    model, format = release.known("model", ModelOutputs), release.spec.format
    found = list(limits.objections(format, shape, model_files.config_if_at_hand(model, context)))
    trained = (release.known(role, DatasetOutputs) for role in release.roles("trained"))
    if format != "merged" and any(data and data.media for data in trained):
        found.append(f"`{format}` has no place for the encoder of its images or audio")
    if format == "merged-gguf" and not found:
        found += filter(None, [conversion.objection(model, context)])
    return [f"{each}: release it as `peft`" for each in found]


def files_of(release: AnyResource, contents: Contents, context: Context) -> dict[str, str]:
    """An exact conversion is read back and compared. A merged model has been gated as it is."""
    adapter, format = release.input("adapter", AdapterOutputs), release.spec.format
    if format == "peft":
        return dict(adapter.files)
    if format == "merged":
        stopping = stops.generation_config(release.input("model", ModelOutputs), context)
        return release.input(MERGED, AdapterOutputs).files | stopping
    if format == "merged-gguf":
        text = _modelfile(release.input("model", ModelOutputs), contents, context)
        return release.input(MERGED, AdapterOutputs).files | {
            MODELFILE: context.store.put(text.encode())
        }
    import numpy as np

    from soupctl_reconcilers.formats import mlx
    from soupctl_reconcilers.formats.gguf import adapter as gguf
    from soupctl_reconcilers.formats.peft import read_adapter

    write, read = (gguf.write, gguf.read) if format == "gguf" else (mlx.write, mlx.read)
    saved = read_adapter(context.store.checkout(adapter.files))
    if saved.variant:
        message = f"`{format}` cannot express an adapter with {saved.variant}"
        raise SoupError(message, "release it as `peft`", field=("spec", "format"))
    config = model_files.read_json(release.input("model", ModelOutputs), "config.json", context)
    with context.cache.scratch() as folder:
        folder.mkdir()
        write(saved, config, folder)
        for layer, found in read(folder, saved, config).items():
            wanted = saved.updates[layer]
            if not (
                np.array_equal(found.left, wanted.left)
                and np.array_equal(found.right, wanted.right)
            ):
                raise SoupError(
                    f"`{layer}` did not read back from {format} as it was", "apply again"
                )
        return {path.name: context.store.put_file(path) for path in sorted(folder.iterdir())}


def _modelfile(model: ModelOutputs, contents: Contents, context: Context) -> str:
    from soupctl_reconcilers.formats.gguf.modelfile import modelfile
    from soupctl_reconcilers.kinds.release.documents.serving import serving

    system = serving(contents, model, context).get("systemPrompt", {}).get("text")
    return modelfile(conversion.vocabulary_of(model, context), model.template_args or {}, system)
