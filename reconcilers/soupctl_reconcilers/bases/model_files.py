"""From a Model's outputs to the files on this machine, for the kinds that load it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.identity import digest_bytes, digest_json
from soupctl_reconcilers.clients.hub import Repository
from soupctl_reconcilers.contract import Context, Purpose, Site
from soupctl_reconcilers.llm.base import Base
from soupctl_reconcilers.outputs import DatasetOutputs, ModelOutputs
from soupctl_reconcilers.store.cache import Cache
from soupctl_reconcilers.store.store import BlobError, Store, blob_key


def model_folder(source: str, commit: str | None, root: Path) -> Path:
    return Repository(source.removeprefix("hf://")).folder(commit) if commit else root / source


def open_base(model: ModelOutputs, context: Context) -> Base:
    """Raise if the files were touched since this run hashed them, as a long apply allows."""
    folder = model_folder(model.source, model.commit, context.root)
    paths = {name: folder / name for name in model.files}
    if context.site is Site.WORKER:
        folder = _from_store(model, context.store)
    elif not all(map(Path.is_file, paths.values())):
        raise SoupError(f"{model.source} is not on this machine", "`soupctl apply` fetches it")
    elif (
        files_digest(folder, context.cache.digests(paths.values()), context.cache)
        != model.files_digest
    ):
        raise SoupError(f"{model.source} differs from its pin", "`soupctl drift` says how")
    return base_at(folder, model, context.store)


def base_at(folder: Path, model: ModelOutputs, store: Store) -> Base:
    digest = model.chat_template_digest
    template = store.read(digest).decode() if digest else None
    arguments, stops = model.template_args or {}, tuple(model.stop_tokens or ())
    return Base(
        folder,
        model.digest,
        template,
        model.trust_remote_code,
        arguments,
        stops,
        processor_args=model.processor_args or {},
        blobs=store.path,
    )


def _from_store(model: ModelOutputs, store: Store) -> Path:
    try:
        return store.checkout(model.files)
    except BlobError:
        lost = [blob_key(digest) for digest in model.files.values() if not store.is_at_hand(digest)]
        raise SoupError(
            f"the store's copy of {model.public_name} is damaged",
            f"delete {some(lost)} from {store.location}, and `apply` will upload it again",
        ) from None


def share_base(model: ModelOutputs, context: Context) -> None:
    """Store the base, so that a worker needs neither the workspace nor the Hub."""
    absent = [name for name, digest in model.files.items() if not context.store.has(digest)]
    if not absent:
        return
    folder = open_base(model, context).folder
    context.progress.note(f"uploading {model.public_name} to the store")
    for done, name in enumerate(absent):
        context.progress.advance("upload", done, len(absent), name)
        if context.cache.digest(folder / name) == model.files[name]:
            context.store.put_file(folder / name)
        else:
            context.store.put(_as_pinned(folder / name, model.files[name]))


def _as_pinned(path: Path, digest: str) -> bytes:
    """A text file that git checked out with other line ends than it was pinned with."""
    unix = path.read_bytes().replace(b"\r\n", b"\n")
    for data in (unix, unix.replace(b"\n", b"\r\n")):
        if digest_bytes(data) == digest:
            return data
    remedy = "pin the model again with `soupctl lock --update`"
    raise SoupError(f"{path.name} was pinned with mixed line ends, which this copy lacks", remedy)


def files_digest(folder: Path, digests: dict[Path, str], cache: Cache) -> str:
    """Fold CRLF in text files, so that a checkout on Windows holds the same model."""

    def folded(path: Path) -> str:
        if path.suffix in (".safetensors", ".model"):
            return digests[path]
        return cache.memo(
            "folded",
            digests[path],
            compute=lambda: digest_bytes(path.read_bytes().replace(b"\r\n", b"\n")),
        )

    return digest_json({path.relative_to(folder).as_posix(): folded(path) for path in digests})


def read_text(model: ModelOutputs, name: str, context: Context) -> str | None:
    """Read one small file, for work that needs none of the base's weights."""
    if name not in model.files:
        return None
    if context.store.is_at_hand(model.files[name]):
        return context.store.path(model.files[name]).read_text("utf-8")
    if model.repository and model.commit:
        return Repository(model.repository).download(model.commit, name).read_text("utf-8")
    return (context.root / model.source / name).read_text("utf-8")


def read_json(model: ModelOutputs, name: str, context: Context) -> Any:
    return json.loads(read_text(model, name, context) or "{}")


def chat_template(model: ModelOutputs, context: Context) -> str | None:
    """Return the Model's template or else the base's own. Of several, that is the default one."""
    if model.chat_template_digest:
        return context.store.read(model.chat_template_digest).decode()
    own = read_text(model, "chat_template.jinja", context) or read_json(
        model, "tokenizer_config.json", context
    ).get("chat_template")
    if isinstance(own, list):
        return next((str(each["template"]) for each in own if each["name"] == "default"), None)
    return str(own) if own else None


def cannot_take(model: ModelOutputs | None, data: DatasetOutputs, context: Context) -> str | None:
    """Return the words for a modality of these rows that the base has no encoder for."""
    if not (model and data.media and (config := config_if_at_hand(model, context))):
        return None
    towers = {"image": r'"\w*(vision|visual|image)\w*"', "audio": r'"\w*(audio|speech)\w*"'}
    lacking = (m for m in data.media.counts if not re.search(towers[m], json.dumps(config)))
    return next((f"{model.public_name} takes no {modality}" for modality in lacking), None)


def fetch(model: ModelOutputs) -> None:
    """Download whatever this machine lacks of a base that is on the Hub."""
    if model.repository and model.commit:
        repository = Repository(model.repository)
        for name in model.files:
            if not (repository.folder(model.commit) / name).is_file():
                repository.download(model.commit, name)


def config_if_at_hand(model: ModelOutputs | None, context: Context) -> dict[str, Any] | None:
    """Return the config if it needs no download, since a plan judges only what it can see."""
    with suppress(SoupError, OSError):
        if model and context.purpose is not Purpose.OFFLINE:
            return dict(read_json(model, "config.json", context))
    return None
