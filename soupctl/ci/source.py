"""Where runners get the very soupctl that wrote their pipeline."""

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from soupctl.engine.config.git import Checkout
from soupctl_crds.diagnostics import SoupError

_URL = re.compile(r"(?P<scheme>[\w+]+)://((?P<user>[^/]*)@)?[^/]*(?P<path>.*)")


def pinned(source: str | None) -> str:
    """A git URL that names no revision gets the commit of this install."""
    own, commit = _installed_from()
    if not (source := source or own):
        raise SoupError(
            "it is not known where this soupctl came from", "name a URL with `--source`"
        )
    if not (url := _URL.fullmatch(source)):
        raise SoupError(
            "the source is not a URL",
            "write one that pip installs from, such as `git+https://HOST/PATH`",
        )
    if url["user"] and (":" in url["user"] or not url["scheme"].endswith("ssh")):
        remedy = "leave it out: the workflows are committed"
        raise SoupError("a source may not hold a password or a token", remedy)
    unpinned = source.startswith("git+") and "@" not in url["path"]
    return f"{source}@{commit}" if unpinned and commit else source


def _installed_from() -> tuple[str | None, str | None]:
    recorded = json.loads(metadata.distribution("soupctl").read_text("direct_url.json") or "{}")
    if "vcs_info" in recorded:
        return f"git+{recorded['url']}", recorded["vcs_info"]["commit_id"]
    if "dir_info" in recorded:
        origin, _ = Checkout(Path(url2pathname(urlsplit(recorded["url"]).path))).origin([])
        if origin.commit:
            return f"git+{origin.repository or recorded['url']}", origin.commit
    return recorded.get("url"), None
