"""A dataset whose rows a command makes. It is built once and stored, like an adapter."""

import shlex
from collections import Counter
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import PurePosixPath

from soupctl_crds.commands import Prepare
from soupctl_crds.dataset import DatasetSpec, is_outside
from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.identity import digest_json, identity
from soupctl_crds.places import file_name, is_web
from soupctl_reconcilers.clients.errors import UnreachableError
from soupctl_reconcilers.commands import files, job
from soupctl_reconcilers.contract import (
    Built,
    Context,
    Finding,
    Proposal,
    Purpose,
    State,
    Work,
    repin_remedy,
)
from soupctl_reconcilers.kinds.dataset import stored
from soupctl_reconcilers.kinds.dataset.facts import ORIGIN, Dataset, agree, is_at_hand, is_learnt
from soupctl_reconcilers.kinds.dataset.scan import READING, Scan, scan
from soupctl_reconcilers.records.media import modality_by_name
from soupctl_reconcilers.sources.resolver import Resolver, Sources

_AT = ("spec", "prepare")


@dataclass(frozen=True)
class Facts:
    inputs: dict[str, str | None]
    given: dict[str, str]
    """The digest of each of its `files`."""
    sources: Sources | None
    findings: tuple[Finding, ...]
    scan: Scan | None
    """Of the rows that it has made before."""


def gather(dataset: Dataset, context: Context) -> Facts:
    spec = dataset.spec
    given = files.digests(_prepare(spec).files, context, (*_AT, "files"))
    sources, source, findings = _source(dataset, context)
    reading = spec.model_dump(mode="json", include=READING, exclude_defaults=True)
    inputs = {"files": digest_json(given), "source": source, "reading": digest_json(reading)}
    return Facts(inputs, given, sources, findings, stored.checked_again(dataset, inputs, context))


def propose(dataset: Dataset, facts: Facts, own: str | None) -> Proposal:
    if dataset.is_current(own) and not dataset.repin:
        return Proposal()
    words = shlex.join(_prepare(dataset.spec).command[:2])[:60]
    source = f" on {some(dataset.spec.source, 3)}" if dataset.spec.source else ""
    return Proposal(Work.PREPARE, f"run `{words}`{source}")


def preflight(dataset: Dataset) -> None:
    job.preflight(_prepare(dataset.spec), _AT)


def build(dataset: Dataset, facts: Facts, context: Context) -> Built:
    spec, sources = dataset.spec, facts.sources
    if sources is None:
        raise SoupError(f"{some(spec.source, 3)} could not be read", "see to it, and apply again")
    # Whatever is edited, the next run clears what a failed one left, which may hold secrets.
    shared = digest_json(dataset.node.address)
    own = identity(spec, {role: str(digest) for role, digest in facts.inputs.items()})
    tracked = [dataset.prior.outputs.digest] if dataset.prior else []
    with context.cache.scratch() as folder:
        named = _in_the_folder(sources)
        files.copy({n: (sources.paths[s], sources.digests[s]) for n, s in named.items()}, folder)
        places = {"in": folder}
        with job.running(
            _prepare(spec), facts.given, places, own, tracked, context, _AT, shared
        ) as done:
            written = (
                path
                for path in done.written()
                if path.suffix != ".log" and not modality_by_name(path.name)
            )
            if not (paths := {str(path): done.plain(path) for path in written}):
                raise SoupError(
                    "the command wrote nothing into `{out}`", "have it write rows there"
                )
            digests = context.cache.digests(paths.values(), reread=True)
            made = Sources(paths, {name: digests[path] for name, path in paths.items()})
            found = scan(spec, made, context)
            stored.keep(spec, found, context, "then apply again", is_learnt=is_learnt(dataset))
    for notice in (*found.flaws, *found.notices, *found.left_out):
        context.progress.note(notice.replace(f"{done.out}/", ""))
    origin = {
        "files": sources.digests,
        "commits": sources.commits,
        "license": sources.license or None,
    }
    flaws = [flaw.replace(f"{done.out}/", "") for flaw in found.flaws]
    outputs = found.outputs(spec, made).model_copy(update=origin | {"flaws": flaws or None})
    return Built(outputs, done.details, done.kept)


def _prepare(spec: DatasetSpec) -> Prepare:
    assert spec.prepare is not None
    return spec.prepare


def _source(
    dataset: Dataset, context: Context
) -> tuple[Sources | None, str | None, tuple[Finding, ...]]:
    """Return its files and their digest. A pin stands for one that is not read, or has changed."""
    spec, prior = dataset.spec, dataset.prior
    same = prior if prior and prior.spec.prepare and agree(spec, prior.spec, ORIGIN) else None
    locked, is_held = same.inputs["source"] if same else None, spec.is_pinned and not dataset.repin
    if context.purpose is Purpose.OFFLINE and not is_at_hand(spec, context):
        return None, locked, (Finding(State.UNCHECKED, f"{some(spec.source, 3)} was not read"),)
    resolver = Resolver(context.root, context.cache, context.rereads(dataset), dataset.repin)
    try:
        sources = resolver.find(spec, same.outputs.commits if same and is_held else {})
    except UnreachableError as error:
        if not (locked and is_held):
            raise
        return None, locked, (Finding(State.UNCHECKED, str(error), error.diagnostics[0].remedy),)
    found = digest_json({name: sources.digests[s] for name, s in _in_the_folder(sources).items()})
    if not (locked and is_held) or found == locked:
        return sources, found, ()
    detail, remedy = f"{some(spec.source, 3)} changed", repin_remedy(dataset.node.address)
    return None, locked, (Finding(State.DRIFTED, detail, remedy, (locked, found)),)


def _in_the_folder(sources: Sources) -> dict[str, str]:
    """Map each name in `{in}` to its source: its path from the folder that holds them all.

    Files from places that have no such folder go in folders 1, 2 and so on, if their names clash.
    """
    paths = {source: PurePosixPath(source).parts for source in sources.paths}
    shared = len(commonprefix([parts[:-1] for parts in paths.values()]))  # noqa: RUF071
    below = {"/".join(parts[shared:]): source for source, parts in paths.items()}
    if not any(is_outside(name) or is_web(source) or ":" in name for name, source in below.items()):
        return below
    names = {source: file_name(source) for source in sources.paths}
    uses = Counter(names.values())
    return {
        name if uses[name] == 1 else f"{number}/{name}": source
        for number, (source, name) in enumerate(names.items(), 1)
    }
