"""A container of Azure Blob Storage, found by the variables that `az` reads, or by obstore's."""

from typing import TYPE_CHECKING, Any

from soupctl_reconcilers.clients.buckets.cloud import BucketError, Cloud

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_SETTINGS = {
    "account_name": ("AccountName", "STORAGE_ACCOUNT_NAME", "STORAGE_ACCOUNT"),
    "account_key": ("AccountKey", "STORAGE_ACCOUNT_KEY", "STORAGE_KEY"),
    "sas_key": ("SharedAccessSignature", "STORAGE_SAS_TOKEN"),
    "endpoint": ("BlobEndpoint", "STORAGE_ENDPOINT", "ENDPOINT"),
}
"""Each one's key in a connection string, and then its variables."""


class Azure(Cloud):
    prefix = "AZURE_"

    def open(self, **options: Any) -> "ObjectStore":
        from obstore.store import AzureStore

        parts = (self.variable("STORAGE_CONNECTION_STRING") or "").split(";")
        given = dict(part.strip().split("=", 1) for part in parts if "=" in part)
        if (suffix := given.get("EndpointSuffix")) and (account := given.get("AccountName")):
            given.setdefault("BlobEndpoint", f"https://{account}.blob.{suffix}")
        settings = {
            name: value
            for name, (key, *variables) in _SETTINGS.items()
            if (value := given.get(key) or self.variable(*variables))
        }
        if "account_name" not in settings:
            raise BucketError(
                f"no storage account is named for az://{self.bucket}",
                "set AZURE_STORAGE_ACCOUNT, or AZURE_STORAGE_CONNECTION_STRING with `AccountName`",
            )
        options["client_options"]["allow_http"] = self.allows_http(settings.get("endpoint"))
        return AzureStore(self.bucket, **settings, **options)  # type: ignore[arg-type]
