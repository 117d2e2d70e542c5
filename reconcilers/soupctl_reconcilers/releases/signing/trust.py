"""The keys of a Sigstore instance. The public one rotates its own, and announces them by TUF."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from sigstore.errors import TUFError
from sigstore.models import ClientTrustConfig
from tuf.api.exceptions import DownloadError

from soupctl_crds.diagnostics import SoupError
from soupctl_reconcilers.outputs.release import Signer

OFFLINE, MIRROR, ROOT = "SOUPCTL_OFFLINE", "SOUPCTL_TUF_MIRROR", "SOUPCTL_TUF_ROOT"
_SECONDS_FRESH = 3600
log = logging.getLogger(__name__)


def for_signing(signer: Signer) -> ClientTrustConfig:
    if signer.trust_config:
        return ClientTrustConfig.from_json(signer.trust_config)
    return _through_tuf(*_repository(), offline=False)


def for_verifying(signer: Signer) -> ClientTrustConfig:
    if signer.trust_config:
        return ClientTrustConfig.from_json(signer.trust_config)
    if os.environ.get(OFFLINE, "").lower() not in ("", "0", "false"):
        return _through_tuf(*_repository(), offline=True)
    return _refreshed(*_repository(), period=time.time() // _SECONDS_FRESH)


@lru_cache(maxsize=1)
def _refreshed(mirror: str | None, root: Path | None, period: float) -> ClientTrustConfig:
    """A repository that cannot be reached is no reason to stop. One that answers wrongly is."""
    try:
        return _through_tuf(mirror, root, offline=False)
    except TUFError as error:
        if not isinstance(error.__cause__, DownloadError):
            raise
    log.warning(
        "Sigstore's trust root could not be refreshed, so the last known one is used. "
        f"Set {OFFLINE}=1 if that is what you want."
    )
    return _through_tuf(mirror, root, offline=True)


def _repository() -> tuple[str | None, Path | None]:
    mirror, root = os.environ.get(MIRROR), os.environ.get(ROOT)
    if bool(mirror) != bool(root):
        raise SoupError("a TUF repository counts only with its root", f"set {MIRROR} and {ROOT}")
    if root and not Path(root).is_file():
        raise SoupError(f"there is no file {root}", f"set {ROOT} to the repository's root.json")
    return (mirror, Path(root)) if mirror and root else (None, None)


def _through_tuf(mirror: str | None, root: Path | None, *, offline: bool) -> ClientTrustConfig:
    def read() -> ClientTrustConfig:
        if mirror:
            return ClientTrustConfig.from_tuf(mirror, offline, root)
        return ClientTrustConfig.production(offline)

    try:
        return read()
    except (OSError, TUFError) as error:
        if not isinstance(error.__cause__ or error, OSError):
            raise
    with _temporary_home():
        return read()


@contextmanager
def _temporary_home() -> Iterator[None]:
    """sigstore-python always writes to the user's folders, which a container may not allow."""
    before = {name: os.environ.get(name) for name in ("XDG_CACHE_HOME", "XDG_DATA_HOME")}
    with TemporaryDirectory(prefix="soupctl-") as folder:
        os.environ.update({name: f"{folder}/{name}" for name in before})
        try:
            yield
        finally:
            for name, value in before.items():
                del os.environ[name]
                os.environ.update({} if value is None else {name: value})
