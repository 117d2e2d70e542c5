"""Finds a dataset's files on disk, on the Hub, in a bucket or on the web, and fetches them."""

import glob
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from soupctl_crds.dataset import HUB, DatasetSpec, is_outside
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.places import is_web
from soupctl_reconcilers.clients.hub import Repository, card_license, card_metadata
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.sources.dataset_card import split_patterns
from soupctl_reconcilers.store.cache import Cache

if TYPE_CHECKING:
    from soupctl_reconcilers.clients.buckets.bucket import Bucket, Stored

_FIELD = ("spec", "source")
_NOT_DATA = ("config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


class MissingError(SoupError):
    """The place could be looked at, and the file is not there."""

    def __init__(self, source: str, remedy: str) -> None:
        is_glob = glob.has_magic(source) and not is_web(source)
        problem = "matches no file" if is_glob else "does not exist"
        super().__init__(f"{source} {problem}", remedy, field=_FIELD)


@dataclass
class Sources:
    """Files in reading order, by their URL or their path as the manifest gives it."""

    paths: dict[str, Path] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    commits: dict[str, str] = field(default_factory=dict)
    licenses: set[str | None] = field(default_factory=set)
    are_stored: bool = False
    """Their rows are soupctl's own, and name their media by digest."""
    reread: bool = False

    @property
    def license(self) -> str | None:
        """Return what the Hub's cards say, provided that every source has one that does."""
        return None if None in self.licenses else " AND ".join(sorted(map(str, self.licenses)))


class Resolver(NamedTuple):
    root: Path
    cache: Cache
    reread: bool = False
    download_again: bool = False
    """The Hub's local cache is not to be believed, as when a pin is about to be taken from it."""

    def find(self, spec: DatasetSpec, commits: Mapping[str, str]) -> Sources:
        """`commits` holds the Hub repositories that are to stay where they are."""
        sources = Sources(reread=self.reread)
        try:
            for source in spec.source:
                if source.startswith(HUB):
                    self._on_hub(source, spec, commits, sources)
                else:
                    finds = self.download if "://" in source else self._on_disk
                    sources.paths |= finds(source)
                    sources.licenses.add(None)
            digests = self.cache.digests(sources.paths.values(), reread=self.reread)
        except OSError as error:
            message = f"cannot read {error.filename or 'the source'}: {error.strerror}"
            raise SoupError(message, "check it, and try again", field=_FIELD) from None
        sources.digests = {name: digests[path] for name, path in sources.paths.items()}
        return sources

    def _on_disk(self, source: str) -> dict[str, Path]:
        if not (names := on_disk(source, self.root)):
            raise MissingError(source, "paths start from the folder that holds manifests/")
        return {n if is_outside(n) else posixpath.normpath(n): self.root / n for n in names}

    def _on_hub(
        self, source: str, spec: DatasetSpec, commits: Mapping[str, str], sources: Sources
    ) -> None:
        owner, name, *inside = source.removeprefix(HUB).split("/", 2)
        repository = Repository(f"{owner}/{name}", "dataset")
        commit = sources.commits.get(repository.name) or commits.get(repository.name)
        if not commit or not (listed := self.cache.recall("hub files", repository.name, commit)):
            found = repository.revision(commit or spec.revision or "main")
            commit, listed = found.commit, sorted(found.files)
            self.cache.remember("hub files", repository.name, commit, value=listed)
        sources.commits[repository.name] = commit

        def fetch(file: str) -> Path:
            path = repository.folder(commit) / file
            if path.is_file() and not self.download_again:
                return path
            return repository.download(commit, file, again=self.download_again)

        card = fetch("README.md") if "README.md" in listed else None
        if pattern := "".join(inside):
            patterns = [pattern]
        else:
            patterns = _bare_patterns(repository.name, card, listed, spec)
        for file in _hub_files(f"{HUB}{repository.name}", patterns, listed):
            sources.paths[f"{HUB}{repository.name}/{file}"] = fetch(file)
        sources.licenses.add(card_license(card) if card else None)

    def download(self, source: str) -> dict[str, Path]:
        return {source: self._on_web(source)} if is_web(source) else self._in_bucket(source)

    def _in_bucket(self, source: str) -> dict[str, Path]:
        scheme, _, name, pattern = source.split("/", 3)
        from soupctl_reconcilers.clients.buckets.bucket import Bucket

        bucket = Bucket(f"{scheme}//{name}")
        if glob.has_magic(pattern):
            folder = re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
            objects = {item.key: item for item in bucket.list(folder)}
        else:
            objects = {pattern: item} if (item := bucket.head(pattern)) else {}
        if not (keys := _matching(pattern, objects)):
            raise MissingError(source, "check the bucket and the key")
        urls = {f"{bucket.url}/{key}": objects[key] for key in keys}
        return {url: self._object(bucket, item, url) for url, item in urls.items()}

    def _object(self, bucket: "Bucket", item: "Stored", url: str) -> Path:
        memo = ("bucket source", url, item.etag, item.size)
        if path := self._kept(self.cache.recall(*memo)):
            return path
        with self.cache.scratch() as staged:
            if not bucket.download(item.key, staged):
                raise MissingError(url, "check the bucket and the key")
            self.cache.keep(staged, digest := hash_file(staged))
        self.cache.remember(*memo, value=digest)
        return self.cache.blob(digest)

    def _on_web(self, url: str) -> Path:
        from soupctl_reconcilers.clients import web

        tag, digest = self.cache.recall("web source", url) or (None, "")
        with self.cache.scratch() as staged:
            try:
                tag = web.download(url, staged, tag if self._kept(digest) else None)
            except FileNotFoundError:
                raise MissingError(url, "check the address") from None
            if tag is not None:
                self.cache.keep(staged, digest := hash_file(staged))
                self.cache.remember("web source", url, value=[tag, digest])
        return self.cache.blob(digest)

    def _kept(self, digest: str | None) -> Path | None:
        if self.reread or not digest or not (path := self.cache.blob(digest)).is_file():
            return None
        return path if self.cache.digest(path) == digest else None


def on_disk(source: str, root: Path) -> list[str]:
    if (root / source).is_file():
        return [source]
    if (root / source).is_dir():
        remedy = f"name its files, as in `{posixpath.join(source, '*.jsonl')}`"
        raise SoupError(f"{source} is a folder", remedy, field=_FIELD)
    matches = glob.iglob(source, root_dir=root, recursive=True)  # noqa: PTH207
    return _data_files(Path(match).as_posix() for match in matches if (root / match).is_file())


def _bare_patterns(
    repository: str, card: Path | None, listed: list[str], spec: DatasetSpec
) -> list[str]:
    data = _known_formats(listed)
    if len(data) == 1 and not (spec.split or spec.subset):
        return data
    data = [name for name in data if posixpath.basename(name) not in _NOT_DATA]
    return split_patterns(repository, card_metadata(card) if card else {}, data, spec)


def _hub_files(url: str, patterns: list[str], listed: list[str]) -> Iterator[str]:
    for pattern in patterns:
        if not (files := _matching(pattern, listed)):
            data = some(_known_formats(listed))
            remedy = f"name one or more of its files: {data}" if data else "it has no data files"
            raise MissingError(f"{url}/{pattern}", remedy)
        yield from files


def _known_formats(names: list[str]) -> list[str]:
    from soupctl_reconcilers.records.formats.dispatch import format_by_name

    return [name for name in _data_files(names) if format_by_name(name)]


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    """Globbing as on disk, where `*` stops at a slash."""
    if pattern in (names := list(names)):
        return [pattern]
    pieces = re.split(r"(\*\*/|\*|\?|\[!?\w[\w-]*\])", re.sub(r"\*\*$", "**/*", pattern))
    expression = "".join(
        _WILDCARDS.get(piece, piece.replace("[!", "[^")) if index % 2 else re.escape(piece)
        for index, piece in enumerate(pieces)
    )
    return _data_files(name for name in names if re.fullmatch(expression, name))


def _data_files(names: Iterable[str]) -> list[str]:
    """List them in one order on every system, without hidden files or Excel's `~$` lock files."""
    return sorted(name for name in names if not posixpath.basename(name).startswith((".", "~$")))
