"""Which base a replica has, told by how it answers with no adapter.

A server names no digest. But once a version has passed the probe, the bare replica's answers are
known to be those of the base that this version attests, and `dir` keeps them for all its releases.
"""

from contextlib import suppress
from pathlib import Path

from soupctl_crds.identity import canonical, digest_json, hex_of, short
from soupctl_reconcilers.disk.files import write_atomically
from soupctl_reconcilers.kinds.server import probe
from soupctl_reconcilers.kinds.server.directory import Directory
from soupctl_reconcilers.outputs import Data, ModelOutputs, Seal
from soupctl_reconcilers.outputs.release import holds_weights


class KnownBase(Data):
    name: str
    weights: str
    reading: probe.Reading
    tolerance: float


def weights_of(base: ModelOutputs) -> str:
    """Return a digest of its weights alone, without its template or its stop tokens."""
    return digest_json(sorted(digest for name, digest in base.files.items() if holds_weights(name)))


def remember(directory: Directory, seal: Seal, found: probe.Fingerprint) -> None:
    if any(found.base):
        base, spec = directory.base(seal), directory.spec
        weights = weights_of(base)
        asked = short(digest_json([spec.type, spec.base_setting, base.digest]))
        known = KnownBase(
            name=base.public_name, weights=weights, reading=found.base, tolerance=found.tolerance
        )
        if not (file := directory.bases / f"{hex_of(weights)}.{asked}.json").exists():
            write_atomically(file, canonical(known.plain()))


def recognise(directory: Directory, reading: probe.Reading) -> dict[Path, KnownBase]:
    """Return the bases that were seen to answer like this, by their files."""
    found = {}
    for file in directory.bases.glob("*.json"):
        with suppress(OSError, ValueError):
            known = KnownBase.model_validate_json(file.read_bytes())
            if probe.distance(known.reading, reading) <= known.tolerance:
                found[file] = known
    return found
