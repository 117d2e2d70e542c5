"""Releases on the Hub: each version is one commit with a tag, and `main` holds the one in force.

The files are at the top of the repository, where peft looks for them.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from soupctl_crds.diagnostics import SoupError, some
from soupctl_crds.release import is_version
from soupctl_reconcilers.clients.hub import Repository, Revision
from soupctl_reconcilers.outputs.release import is_file_name
from soupctl_reconcilers.releases.destinations.copy import Copy, Listing, RemoteFile
from soupctl_reconcilers.releases.destinations.destination import (
    Destination,
    Reference,
    Upload,
    claim,
    statement_file,
)
from soupctl_reconcilers.releases.layout import CURRENT, SIGNATURE, WITHDRAWN

_MAIN = "main"
_HUBS_OWN = ".gitattributes"


class HubDestination(Destination):
    remembers = "the repository's history"

    @classmethod
    def look_up(cls, location: str) -> Reference:
        name, _, revision = location.removeprefix("hf://").rstrip("/").partition("@")
        repository = Repository(name)
        found = repository.revision(revision or _MAIN)
        is_tag = is_version(revision) and revision != found.commit
        version, home = revision if is_tag else None, cls.at(f"hf://{name}")
        return Reference(location, _listing(repository, found), None, version, home)

    def label(self, entry: str) -> str:
        return f"hf://{self._repository.name}@{_MAIN if entry == CURRENT else entry}"

    def listing(self, version: str) -> Listing:
        return _listing(self._repository, self._repository.find(version))

    def current(self) -> str | None:
        head = self._repository.find(_MAIN)
        if not (head and (listing := _listing(self._repository, head))):
            return None
        _, version = claim(listing)
        tagged = self._repository.find(version) if version else None
        if version and (not tagged or tagged.commit == head.commit):
            return version
        with Copy(listing) as copy, Copy(_listing(self._repository, tagged)) as original:
            both = listing.keys() & original.listing.keys()
            same = copy.digests(both, reread=False) == original.digests(both, reread=False)
        return version if same else f"commit {head.commit[:12]}"

    def prepare(self) -> None:
        self._repository.open_for_writing()
        if (there := self.listing(_MAIN)) and not self._is_its_own(there):
            raise SoupError(
                f"hf://{self._repository.name} holds files that are no release of {self.name}: "
                + some(there),
                "name a repository of its own, since each release replaces all files on `main`",
            )

    def put(self, upload: Upload) -> None:
        seal = upload.seal
        taken = self._repository.find(seal.version) is not None
        if taken and not upload.mend:
            raise self.refusal(seal.version)
        files = {name: upload.folder / name for name in seal.files}
        commit = self._commit(files, f"Release {seal.name} {seal.version}")
        self._repository.tag(commit, seal.version, move=taken)

    def promote(self, version: str) -> None:
        with self.open(version) as copy:
            paths = {name: copy.path(name) for name in copy.listing if is_file_name(name)}
            files = {name: path for name, path in paths.items() if path}
            self._commit(files, f"Return to {self.name} {version}")

    def clear_current(self, withdrawn: str) -> None:
        self._commit({}, f"Withdraw {self.name} {withdrawn}")

    def erase(self, version: str, weights: Mapping[str, str], *, is_shared: bool) -> str | None:
        """No commit can be changed, so the tag goes to one that holds only notices."""
        if weights.keys() & self.listing(version).keys():
            notices = self._repository.revision(WITHDRAWN)
            self._repository.tag(notices.commit, version, move=True)
        return f"{self.label(version)} survives in {self.remembers}"

    def put_statement(self, group: str, name: str, bundle: bytes) -> None:
        """Each group is a branch. It starts from `main`, so its first commit clears that away."""
        repository, file = self._repository, statement_file(name)
        repository.branch(group)
        there = self.listing(group)
        others = there.keys() if SIGNATURE in there else ()
        repository.commit({file: bundle}, others, f"Set {file}", None, group)

    def _is_its_own(self, main: Listing) -> bool:
        """Where `main` has lost its signature, a tag still says whose repository this is."""
        name, _ = claim(main)
        tagged = (claim(self.listing(tag))[0] for tag in self._repository.tags())
        return name == self.name or self.name in tagged

    def _commit(self, files: Mapping[str, Path], message: str) -> str:
        """The client makes no commit if `main` has these files already, as after a failure."""
        head = self._repository.find(_MAIN)
        others = _listing(self._repository, head).keys() - files.keys()
        return self._repository.commit(files, others, message, head.commit if head else None)

    @property
    def _repository(self) -> Repository:
        named = self.url.removeprefix("hf://")
        return Repository(named if "/" in named else f"{named}/{self.name}")


def _listing(repository: Repository, revision: Revision | None) -> Listing:
    if revision is None:
        return {}
    return {
        name: RemoteFile(
            revision.sizes[name],
            f"hf://{repository.name}@{revision.commit}/{name}",
            partial(repository.save, revision.commit, name),
            digest,
        )
        for name, digest in revision.files.items()
        if name != _HUBS_OWN
    }
