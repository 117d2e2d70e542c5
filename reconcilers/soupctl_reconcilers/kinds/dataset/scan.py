"""One pass over a dataset's files, which snapshots, splits and checks them. It is made once."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from soupctl_crds.dataset import DatasetSpec
from soupctl_crds.diagnostics import SoupError, count
from soupctl_crds.holdout import Holdout
from soupctl_crds.identity import digest_json
from soupctl_reconcilers.contract import Context, Purpose
from soupctl_reconcilers.events import Cancelled
from soupctl_reconcilers.outputs import Data, DatasetOutputs, Split
from soupctl_reconcilers.outputs.sources import Media
from soupctl_reconcilers.sources.resolver import Sources
from soupctl_reconcilers.store.store import digests_in

T = TypeVar("T")

PARSING = {
    "format",
    "encoding",
    "sheet",
    "columns",
    "keep",
    "prompt_template",
    "where",
    "take",
    "drop",
}
"""The fields that decide which of a file's bytes are looked at."""
READING = PARSING | {"system", "holdout", "replace", "redact"}
"""The fields that decide what is made of the same files."""


class Scan(Data):
    digest: str
    layout: str
    columns: dict[str, str]
    train: Split
    holdout: Split
    lengths: list[dict[str, int]]
    failures: list[str]
    flaws: list[str]
    dropped: dict[str, int]
    labels: dict[str, int]
    media: Media | None = None
    attached: dict[str, str] = {}
    """The digest of each file that its rows name, by its path."""
    bad_split: str | None = None
    notices: list[str]
    left_out: list[str]
    """Notices of columns and keys, which stand until `ignore` lists them."""

    def outputs(self, spec: DatasetSpec, sources: Sources) -> DatasetOutputs:
        return DatasetOutputs(
            digest=self.digest,
            raw_digest=raw_digest(sources),
            files=sources.digests,
            commits=sources.commits,
            layout=self.layout,
            rows=self.train.rows + self.holdout.rows,
            holdout_share=spec.holdout_share,
            holdout_marked=isinstance(spec.holdout, Holdout) or None,
            train=self.train,
            holdout=self.holdout,
            dropped=self.dropped or None,
            flaws=self.flaws or None,
            media=self.media,
            license=spec.license or sources.license,
        )


def raw_digest(sources: Sources) -> str:
    """Digest the files, so that a single one gives what `sha256sum` does."""
    digests = list(sources.digests.values())
    return digests[0] if len(digests) == 1 else digest_json(digests)


def scan(spec: DatasetSpec, sources: Sources, context: Context) -> Scan:
    """Afterwards the cache has the snapshot."""
    cache = context.cache
    settings = spec.model_dump(mode="json", include=READING | {"checks", "ignore"})
    key = ("dataset records", list(sources.digests.items()), settings)
    if remembered := cache.recall(*key):
        known = Scan.model_validate(remembered["scan"])
        if _is_cached(known.digest, remembered["written"], context) and _has_its_media(
            known, sources, context
        ):
            return known
    with cache.scratch() as staged:
        made = _read(spec, sources, staged, context)
        for name, path in sources.paths.items():
            if not path.is_file() or cache.digest(path) != sources.digests[name]:
                message = f"{name} changed while it was being read"
                raise SoupError(message, "try again", field=("spec", "source"))
        written = staged.stat().st_mtime_ns
        cache.keep(staged, made.digest)
    cache.remember(*key, value={"scan": made.plain(), "written": written})
    return made


def _is_cached(digest: str, written: int, context: Context) -> bool:
    """A plan need not hash a snapshot that has not been touched since it was written."""
    snapshot = context.cache.blob(digest)
    if not snapshot.is_file():
        return False
    untouched = context.purpose is not Purpose.APPLY and snapshot.stat().st_mtime_ns == written
    return untouched or context.cache.digest(snapshot) == digest


def _has_its_media(known: Scan, sources: Sources, context: Context) -> bool:
    """Return whether the files that its rows name are unchanged, and the cache has them all."""
    if known.media is None:
        return True
    cache, paths = context.cache, {Path(path): each for path, each in known.attached.items()}
    try:
        listed = (
            () if sources.are_stored else digests_in(cache.blob(known.media.index).read_bytes())
        )
        is_whole = all(
            cache.digest_if_file(cache.blob(d)) == d for d in (known.media.index, *listed)
        )
        return is_whole and cache.digests(paths, reread=sources.reread) == paths
    except OSError:
        return False


def _read(spec: DatasetSpec, sources: Sources, target: Path, context: Context) -> Scan:
    from soupctl_reconcilers.records import holdout
    from soupctl_reconcilers.records.attachments import Attachments
    from soupctl_reconcilers.records.checks import Checker
    from soupctl_reconcilers.records.cleaning import WORDS
    from soupctl_reconcilers.records.labels import Labels, spellings
    from soupctl_reconcilers.records.reader import Reader
    from soupctl_reconcilers.records.snapshot import SnapshotWriter

    cache, checker, labels = context.cache, Checker(spec.checks), Labels()
    reader = Reader(spec, Attachments(context.root, cache, are_stored=sources.are_stored))
    with target.open("wb") as file, cache.scratch() as spools:
        spools.mkdir()
        writer = SnapshotWriter(file, spec.holdout_share)
        for batch in reader.selected(_interruptible(reader.read(sources.paths), context), spools):
            writer.write(batch)
            checker.add(batch, is_logged=reader.has_logs)
            labels.add(batch.records)
    if isinstance(spec.take, int) and spec.take > writer.all.rows:
        reader.notices.append(
            f"`take` is {spec.take:,}, but there are only {writer.all.rows:,} rows"
        )
    if respelt := set(spellings(labels.counts).values()):
        reader.notices.append(
            f"{count(len(respelt), 'label')} spelt in several ways, which `soupctl show` lists: "
            "join them with `replace`"
        )
    media = None
    if writer.media:
        index = cache.put("".join(f"{digest}\n" for digest in sorted(writer.media)).encode())
        media = Media(index=index, counts=dict(sorted(Counter(writer.media.values()).items())))
    return Scan(
        media=media,
        attached=reader.attachments.files,
        digest=writer.all.digest,
        layout=str(reader.shape),
        columns=reader.columns,
        train=Split(digest=writer.train.digest, rows=writer.train.rows),
        holdout=Split(digest=writer.holdout.digest, rows=writer.holdout.rows),
        lengths=checker.histogram(),
        failures=checker.failures(),
        flaws=list(map(str, [*reader.cleaner.flaws(), *checker.flaws()])),
        dropped={WORDS.get(why, why): rows for why, rows in sorted(reader.cleaner.dropped.items())},
        labels=labels.counts,
        bad_split=holdout.objection(
            spec, writer.holdout.rows, writer.all.rows, writer.on_both_sides
        ),
        notices=reader.notices + checker.notices(),
        left_out=reader.remarks.left_out(),
    )


def _interruptible(batches: Iterable[T], context: Context) -> Iterator[T]:
    for batch in batches:
        if context.progress.stop_requested():
            raise Cancelled
        yield batch
