"""Whether the files that a scorer or a reward loaded are still as they were."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from soupctl_crds.identity import digest_bytes, digest_json, identity
from soupctl_reconcilers.contract import AnyResource, Context
from soupctl_reconcilers.grading.workspace_files import Loads
from soupctl_reconcilers.store.builds import BUILDS, read_build
from soupctl_reconcilers.store.store import BlobError

_ROLE = "loaded"
_LARGEST_TEXT = 1 << 20


def watch(context: Context) -> Loads:
    return Loads(context.root, partial(_digest, context))


def changed(loaded: Mapping[str, str] | None, context: Context) -> list[str]:
    return [name for name, was in (loaded or {}).items() if _digest(context, name) != was]


def revision(
    resource: AnyResource, inputs: Mapping[str, str | None], context: Context
) -> dict[str, str]:
    """Return the further input that sets a build apart from those that loaded other files.

    Only a build tells which files its code loads. So the first one has no such input, and each
    build that is stale leads on to another identity, made from the files as they are now.
    """
    known = {role: digest for role, digest in inputs.items() if digest}
    if len(known) < len(inputs):
        return {}
    if prior := resource.prior:
        own = {_ROLE: prior.inputs[_ROLE]} if _ROLE in prior.inputs else {}
        is_the_same = prior.identity == identity(resource.spec, known | own)
        if is_the_same and not changed(prior.outputs.loaded, context):
            return own
    further: dict[str, str] = {}
    while True:
        built = _loaded_by(identity(resource.spec, known | further), resource, context)
        if not (stale := next((each for each in built if changed(each, context)), None)):
            return further
        further = {_ROLE: digest_json([further, [_digest(context, name) for name in stale]])}


def _loaded_by(
    built: str, resource: AnyResource, context: Context
) -> Iterator[Mapping[str, str] | None]:
    for record in context.store.listed(BUILDS, built):
        with suppress(BlobError):
            yield read_build(context.store, record).parsed.loaded
    if resource.prior and resource.prior.identity == built:
        yield resource.prior.outputs.loaded


def _digest(context: Context, name: str) -> str:
    """Hash a folder's names, or a file, with CRLF as LF where git may have checked it out."""
    if (path := context.root / name).is_dir():
        names = (each.name for each in path.iterdir())
        return digest_json(sorted(each for each in names if not each.startswith((".", "__"))))
    if not path.is_file():
        return "absent"
    if path.stat().st_size > _LARGEST_TEXT:
        return context.cache.digest(path)
    return digest_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
