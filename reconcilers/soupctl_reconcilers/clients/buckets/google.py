"""Google Cloud Storage, through its XML API."""

from typing import TYPE_CHECKING, Any

from soupctl_reconcilers.clients.buckets.cloud import Cloud

if TYPE_CHECKING:
    from obstore.store import ObjectStore


class Google(Cloud):
    prefix = "GOOGLE_"

    def open(self, **options: Any) -> "ObjectStore":
        from obstore.store import GCSStore

        options["client_options"]["allow_http"] = self.allows_http(self.variable("BASE_URL"))
        return GCSStore(self.bucket, **options)
