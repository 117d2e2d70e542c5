"""The kinds of address that name a bucket, or a file on the web."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from soupctl_crds.fields import FieldError

BUCKETS = ("s3", "gs", "az")
IN_A_BUCKET = "`s3://`, `gs://` or `az://`"
_WEB = "https://"
_CREDENTIAL = re.compile(r"[?&][\w.-]*(sig|signature|token|key|credential|secret|password)=", re.I)


def is_bucket(place: str) -> bool:
    return place.partition("://")[0] in BUCKETS and "://" in place


def is_web(place: str) -> bool:
    return place.startswith(_WEB)


def file_name(source: str) -> str:
    return PurePosixPath(unquote(urlsplit(source).path) if is_web(source) else source).name


def downloadable(source: str) -> str:
    """Return the address of objects in a bucket or of a file on the web, if it is well formed."""
    scheme = source.partition("://")[0]
    if is_bucket(source) and not re.fullmatch(r"\w+://[\w.-]+/.+", source):
        raise FieldError(f"`{source}` names no object", f"write `{scheme}://BUCKET/KEY`")
    if is_web(source) and not re.fullmatch(_WEB + r"([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?/.+", source):
        raise FieldError("this is not the address of a file", f"write `{_WEB}HOST/PATH`")
    if is_web(source) and _CREDENTIAL.search(source):
        remedy = f"name the object with {IN_A_BUCKET}, or fetch it with `prepare`"
        raise FieldError("this address holds a credential, which would be committed", remedy)
    if not (is_bucket(source) or is_web(source)):
        remedy = f"use a path, or begin it with `{_WEB}`, {IN_A_BUCKET}"
        raise FieldError(f"`{scheme}://` is not a kind of source", remedy)
    return source
