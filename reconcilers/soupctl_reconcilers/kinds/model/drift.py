"""Compares a pinned model with what is on this machine and, failing that, on the Hub."""

from collections.abc import Iterator

from soupctl_crds.identity import short
from soupctl_reconcilers.bases.contents import Contents
from soupctl_reconcilers.clients.hub import HubError, Repository
from soupctl_reconcilers.contract import Finding, State, repin_remedy
from soupctl_reconcilers.outputs import ModelOutputs


def compare_files(address: str, pin: ModelOutputs, seen: Contents) -> Iterator[Finding]:
    if seen.digest == pin.files_digest:
        return
    for name in sorted(pin.files.keys() | seen.files.keys()):
        expected, found = pin.files.get(name), seen.files.get(name)
        not_downloaded = pin.commit and found is None
        if expected != found and not not_downloaded:
            detail = f"{name}: expected {_shown(expected)}, found {_shown(found)}"
            moved = pin.files_digest, seen.digest
            yield Finding(State.DRIFTED, detail, repin_remedy(address), moved)


def compare_with_hub(
    address: str, pin: ModelOutputs, branch: str, absent: list[str]
) -> Iterator[Finding]:
    """Only metadata is fetched. The Hub gives digests for large files, and commits for the rest."""
    assert pin.repository is not None
    assert pin.commit is not None
    repository = Repository(pin.repository)
    try:
        offered = repository.revision(pin.commit).files if absent else {}
    except HubError as error:
        yield Finding(State.UNCHECKED, str(error), error.diagnostics[0].remedy)
        return
    for name in absent:
        if name not in offered or offered[name] not in (None, pin.files[name]):
            expected, found = _shown(pin.files[name]), _shown(offered.get(name))
            detail = f"{name} on the Hub: expected {expected}, found {found}"
            yield Finding(State.DRIFTED, detail, repin_remedy(address))
    try:
        tip = repository.revision(branch).commit
    except HubError:
        yield Finding(State.NOTICE, f"the Hub did not say whether `{branch}` has moved on")
        return
    if tip != pin.commit:
        detail = f"`{branch}` has moved on from {pin.commit[:12]} to {tip[:12]}; the pin holds"
        yield Finding(
            State.NOTICE, detail, f'`soupctl lock --update {address} --reason "..."` follows it'
        )


def _shown(digest: str | None) -> str:
    return short(digest) if digest else "no such file"
