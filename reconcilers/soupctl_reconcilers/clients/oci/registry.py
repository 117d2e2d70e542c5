"""The part of the OCI distribution API that releases use."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx2
from pydantic import Field, ValidationError

from soupctl_crds.identity import canonical, digest_bytes
from soupctl_reconcilers.clients.oci.session import Session
from soupctl_reconcilers.disk.files import hash_file
from soupctl_reconcilers.outputs import Data

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
DIGEST = r"sha256:[0-9a-f]{64}"
# Docker's own types too, or a registry says that a tag which holds an image does not exist.
_DOCKER = "application/vnd.docker.distribution.manifest"
_ACCEPT = {"Accept": f"{MANIFEST}, {INDEX}, {_DOCKER}.v2+json, {_DOCKER}.list.v2+json"}
_MAX_MANIFEST_BYTES = 4 << 20
_MAX_PAGES = 100
_NO_REFERRERS = (*range(300, 401), 404, 405, 406, 501)


class Descriptor(Data):
    model_config = {"extra": "allow"}  # Other people's entries in an index stay as they are.

    media_type: str
    digest: str = Field(pattern=f"^{DIGEST}$")
    size: int
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None

    @classmethod
    def of(cls, media_type: str, data: bytes, **more: Any) -> Self:
        return cls(media_type=media_type, digest=digest_bytes(data), size=len(data), **more)

    def annotation(self, key: str) -> str | None:
        return (self.annotations or {}).get(key)


class Manifest(Data):
    """Or an index."""

    schema_version: int = 2
    media_type: str = MANIFEST
    artifact_type: str | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    manifests: list[Descriptor] | None = None
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None

    def encoded(self) -> bytes:
        return canonical(self.plain())


@dataclass(frozen=True)
class Stored:
    data: bytes

    @property
    def digest(self) -> str:
        return digest_bytes(self.data)

    @property
    def manifest(self) -> Manifest:
        """Empty if it cannot be read."""
        try:
            return Manifest.model_validate_json(self.data)
        except ValidationError:
            return Manifest()


class Registry(Session):
    def manifest(self, reference: str) -> Stored | None:
        path = f"manifests/{reference}"
        with self.request("GET", path, headers=_ACCEPT, tolerate=[404]) as response:
            stored = Stored(self._document(response)) if response.is_success else None
        if stored and re.fullmatch(DIGEST, reference) and stored.digest != reference:
            raise self.error(f"it answers for {reference} with other content")
        return stored

    def put_manifest(self, reference: str, data: bytes, media_type: str = MANIFEST) -> bool:
        """Returns whether the registry took note of the manifest's subject."""
        headers = {"Content-Type": media_type}
        with self.request("PUT", f"manifests/{reference}", data, headers) as response:
            return "OCI-Subject" in response.headers

    def download(self, blob: Descriptor, target: Path) -> bool:
        """False unless the registry has those very bytes."""
        with target.open("wb") as file:
            file.writelines(self._blob(blob))
        return hash_file(target) == blob.digest

    def read(self, blob: Descriptor) -> bytes:
        return b"".join(self._blob(blob))

    def has_blob(self, digest: str) -> bool:
        with self.request("HEAD", f"blobs/{digest}", tolerate=[404]) as response:
            return response.is_success

    def delete(self, path: str) -> None:
        """Only asks: a registry need not delete anything, and many keep it from those who push."""
        with self.request("DELETE", path, tolerate=range(400, 429)):
            pass

    def upload(self, digest: str, body: bytes | Path, *, again: bool = False) -> None:
        if self.has_blob(digest) and not again:
            return
        url = self._begin_upload().copy_merge_params({"digest": digest})
        with self.request("PUT", url, body, {"Content-Type": "application/octet-stream"}):
            pass

    def require_push(self) -> None:
        with self.request("DELETE", self._begin_upload(), tolerate=range(400, 600)):
            pass

    def referrers(self, digest: str) -> list[Descriptor]:
        """From the API and from the tag: some registries answer the API, and keep nothing."""
        found = (*self._listed_referrers(digest), *self._tagged_referrers(digest))
        return list({entry.digest: entry for entry in found}.values())

    def attach(self, subject: str, referrers: Iterable[Manifest]) -> None:
        """Where there is no referrers API, an index under the subject's digest stands in.

        It is written once, since a registry may let no tag be moved.
        """
        unnoted = [
            Descriptor.of(
                MANIFEST, data, artifact_type=one.artifact_type, annotations=one.annotations
            )
            for one in referrers
            if not self.put_manifest(digest_bytes(data := one.encoded()), data)
        ]
        if unnoted:
            # A registry refuses an index that lists a manifest which it has lost.
            kept = [
                other for other in self._tagged_referrers(subject) if self.manifest(other.digest)
            ]
            index = Manifest(media_type=INDEX, manifests=[*kept, *unnoted])
            self.put_manifest(_fallback_tag(subject), index.encoded(), INDEX)

    def _listed_referrers(self, digest: str) -> Iterator[Descriptor]:
        """ghcr.io has no such API, and redirects to a web page that does not name the digest."""
        page: str | httpx2.URL = f"referrers/{digest}"
        for _ in range(_MAX_PAGES):
            with self.request("GET", page, tolerate=_NO_REFERRERS, follow=False) as response:
                if response.is_success:
                    yield from Stored(self._document(response)).manifest.manifests or ()
                moved = response.next_request
                if moved and moved.url.path.endswith(digest):
                    page = moved.url
                elif "next" in response.links:
                    page = response.url.join(response.links["next"]["url"])
                else:
                    return

    def _tagged_referrers(self, digest: str) -> list[Descriptor]:
        index = self.manifest(_fallback_tag(digest))
        return (index and index.manifest.manifests) or []

    def _begin_upload(self) -> httpx2.URL:
        with self.request("POST", "blobs/uploads/") as response:
            if "Location" not in response.headers:
                raise self.error("it gave no place to upload to")
            return response.url.join(response.headers["Location"])

    def _blob(self, blob: Descriptor) -> Iterator[bytes]:
        with self.request("GET", f"blobs/{blob.digest}", tolerate=[404]) as response:
            yield from _at_most(blob.size, response) if response.is_success else ()

    def _document(self, response: httpx2.Response) -> bytes:
        data = b"".join(_at_most(_MAX_MANIFEST_BYTES, response))
        if len(data) > _MAX_MANIFEST_BYTES:
            raise self.error("a manifest is over the limit of 4 MiB")
        return data


def _at_most(size: int, response: httpx2.Response) -> Iterator[bytes]:
    """Stops after the chunk that goes past the size."""
    for chunk in response.iter_bytes(1 << 20):
        yield chunk
        if (size := size - len(chunk)) < 0:
            return


def _fallback_tag(digest: str) -> str:
    return digest.replace(":", "-")
