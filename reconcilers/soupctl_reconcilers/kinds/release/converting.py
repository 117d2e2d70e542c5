"""Puts an adapter into a release's format."""

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.bases import model_files
from soupctl_reconcilers.contract import Context
from soupctl_reconcilers.contract.lineage import MERGED
from soupctl_reconcilers.contract.resource import AnyResource
from soupctl_reconcilers.formats import limits
from soupctl_reconcilers.kinds.release import stops
from soupctl_reconcilers.outputs import AdapterOutputs, ModelOutputs


def objections(release: AnyResource, context: Context) -> list[str]:
    if release.spec.format == "peft":
        return []
    source = release.upstream["adapter"]
    if source.outputs is None:
        source = release.upstream.get("origin", source)
    shape = limits.Shape.of_input(source)
    config = model_files.config_if_at_hand(release.known("model", ModelOutputs), context)
    return [
        f"{each}: release it as `peft`"
        for each in limits.objections(release.spec.format, shape, config)
    ]


def files_of(release: AnyResource, context: Context) -> dict[str, str]:
    """An exact conversion is read back and compared. A merged model has been gated as it is."""
    adapter, format = release.input("adapter", AdapterOutputs), release.spec.format
    if format == "peft":
        return dict(adapter.files)
    if format == "merged":
        stopping = stops.generation_config(release.input("model", ModelOutputs), context)
        return release.input(MERGED, AdapterOutputs).files | stopping
    import numpy as np

    from soupctl_reconcilers.formats import gguf, mlx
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
