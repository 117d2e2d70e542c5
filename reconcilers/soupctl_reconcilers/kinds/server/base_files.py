"""The GGUF files of bases that soupctl writes into a Server's `dir`, each beside its digest."""

from collections.abc import Iterable
from dataclasses import replace

from filelock import FileLock

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import short
from soupctl_reconcilers.bases import model_files
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.disk.files import hash_file, settle, staging, write_atomically
from soupctl_reconcilers.formats.gguf.conversion import convert
from soupctl_reconcilers.kinds.server.directory import Directory
from soupctl_reconcilers.outputs import ModelOutputs, Seal


def fault(directory: Directory, seal: Seal, context: Context) -> str | None:
    """Only `drift` reads a file again that looks untouched, since a base is large."""
    if not directory.spec.writes_bases_as:
        return None
    file, place = directory.base_file(seal), directory.spec.dir
    if not (file.is_file() and (recorded := file.with_suffix(".sha256")).is_file()):
        return f"{place} lacks the base of {seal.version}"
    [found] = context.cache.digests([file], reread=context.purpose is Purpose.DRIFT).values()
    is_intact = found.encode() == recorded.read_bytes()
    return None if is_intact else f"in {place}, the base of {seal.version} is altered"


def provide(
    directory: Directory, seal: Seal, declared: Iterable[ModelOutputs], context: Context
) -> bool:
    """Write the base that the version attests, and return whether that was needed."""
    if not (quantization := directory.spec.writes_bases_as):
        return False
    file, attested = directory.base_file(seal), directory.base(seal)
    file.parent.mkdir(exist_ok=True)
    with FileLock(file.with_suffix(".lock")):  # Other releases have the same base.
        if not fault(directory, seal, context):
            return False
        model = next((each for each in declared if each.digest == attested.digest), None)
        if all(map(context.store.is_at_hand, attested.files.values())):
            model, context = attested, replace(context, site=Site.WORKER)
        elif not (model or attested.commit):
            raise SoupError(
                f"the base of {seal.version}, {attested.public_name} ({short(attested.digest)}), "
                "is not at hand",
                "declare a Model with those files, and give it to the release's adapter",
            )
        else:
            model_files.fetch(model := model or attested)
        context.progress.note(f"writing {model.public_name} as {quantization}")
        with staging(file.parent) as staged:
            convert(model, staged, quantization, context)
            write_atomically(file.with_suffix(".sha256"), hash_file(staged).encode())
            settle(staged, file)
    return True
