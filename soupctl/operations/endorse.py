"""`store endorse`: a builder vouches for what the lock already has."""

from pathlib import Path

from soupctl.engine.state.integrity import read_prior, records_of
from soupctl.engine.state.lockfile import Lock
from soupctl.operations.load import load
from soupctl_crds.address import Address
from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.contract import Purpose
from soupctl_reconcilers.releases import builders


def endorse(directory: Path) -> list[Address]:
    """The lock is reviewed in git, and names each record by its digest. Nothing else is signed."""
    workspace, endorsed = load(directory), []
    context = workspace.context(Purpose.APPLY)
    if not context.builders:
        raise SoupError("the Workspace lists no `builders`", "add this machine's key or identity")
    for address, entry in Lock.read(workspace.root).entries.items():
        records = records_of(address, entry) if read_prior(address, entry, context.store) else {}
        unsigned = {
            record: key
            for record, key in records.items()
            if context.store.has(record) and not builders.is_trusted(record, key, context)
        }
        builders.endorse(unsigned, context)
        endorsed += [address] * bool(unsigned)
    return endorsed
