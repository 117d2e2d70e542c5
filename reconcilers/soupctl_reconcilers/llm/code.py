"""Which code computed a build. One version's number covers many commits."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest() -> str:
    """Of the source of this package, which has all of soupctl's arithmetic on models."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_text("utf-8").encode())
    return f"sha256:{digest.hexdigest()}"
