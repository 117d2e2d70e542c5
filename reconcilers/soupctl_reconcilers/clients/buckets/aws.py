"""S3 and its look-alikes. A bucket's own variables come first, then `AWS_*`, then a profile."""

import os
import re
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soupctl_reconcilers.clients.buckets.cloud import BucketError, Cloud

if TYPE_CHECKING:
    from obstore.store import ObjectStore, S3Credential

_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


class Aws(Cloud):
    prefix = "AWS_"

    def open(self, **options: Any) -> "ObjectStore":
        from obstore.store import S3Store

        settings = self._settings()
        options["client_options"]["allow_http"] = self.allows_http(settings.get("endpoint"))
        return S3Store(self.bucket, **settings, **options)

    def remedy(self) -> str:
        return f"{super().remedy()}; for a bucket in another region, set {self._name_of('REGION')}"

    def _name_of(self, setting: str) -> str:
        return f"SOUPCTL_S3_{re.sub(r'[^A-Z0-9]', '_', self.bucket.upper())}_{setting}"

    def _own(self, setting: str) -> str | None:
        return os.environ.get(self._name_of(setting)) or None

    def _settings(self) -> dict[str, Any]:
        bucket, own, shared = self.bucket, self._own, self.variable
        region = own("REGION") or shared("REGION", "DEFAULT_REGION")
        endpoint = own("ENDPOINT_URL") or shared("ENDPOINT_URL_S3", "ENDPOINT_URL", "ENDPOINT")
        has_credentials = any(map(os.environ.get, _CREDENTIALS))
        has_profile = not has_credentials and (shared("PROFILE") or _has_default_profile())
        settings: dict[str, Any] = {}
        if key := own("ACCESS_KEY_ID"):
            if not (secret := own("SECRET_ACCESS_KEY")):
                remedy = f"set {self._name_of('SECRET_ACCESS_KEY')}"
                raise BucketError(f"the key for s3://{bucket} has no secret", remedy)
            keys = {
                "access_key_id": key,
                "secret_access_key": secret,
                "token": own("SESSION_TOKEN"),
            }
            settings = {"credential_provider": lambda: keys | {"expires_at": None}}
        elif own("PROFILE") or has_profile:
            profile = _Profile(own("PROFILE") or shared("PROFILE"), bucket)
            settings = {"credential_provider": profile.credentials}
            if own("PROFILE"):
                region = own("REGION") or profile.setting("region") or region
                endpoint = own("ENDPOINT_URL") or profile.setting("endpoint_url") or endpoint
            region = region or profile.setting("region")
            endpoint = endpoint or profile.setting("endpoint_url")
        elif not has_credentials and (shared("EC2_METADATA_DISABLED") or "").lower() == "true":
            remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            raise BucketError(f"no credentials for s3://{bucket}", remedy)
        if settings:
            settings["skip_signature"] = False
        where = {"region": region, "endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
        return settings | {name: value for name, value in where.items() if value}


def _has_default_profile() -> bool:
    files = (Path(os.environ.get(name, usual)).expanduser() for name, usual in _FILES.items())
    return bool(find_spec("botocore")) and any(map(Path.is_file, files))


class _Profile:
    """botocore knows SSO, assumed roles and credential processes, and renews what they give."""

    def __init__(self, name: str | None, bucket: str) -> None:
        failed = f"cannot use the AWS profile `{name or 'default'}` for s3://{bucket}"
        try:
            from botocore.exceptions import BotoCoreError, ClientError
            from botocore.session import Session
        except ImportError:
            raise BucketError(f"{failed}: botocore is missing", "install `soupctl[aws]`") from None
        remedy = "see that `aws s3 ls` works with it; for SSO, run `aws sso login`"
        try:
            session = Session(profile=name)
            self._config, self._source = session.get_scoped_config(), session.get_credentials()
            if self._source is None:
                raise BucketError(f"{failed}: it has no credentials", remedy)
            self.credentials()
        except (BotoCoreError, ClientError) as error:
            raise BucketError(f"{failed}: {error}", remedy) from None

    def setting(self, name: str) -> str | None:
        return self._config.get(name) or None

    def credentials(self) -> "S3Credential":
        now = self._source.get_frozen_credentials()
        return {
            "access_key_id": now.access_key,
            "secret_access_key": now.secret_key,
            "token": now.token or None,
            # botocore renews 10 minutes before the end at the latest.
            "expires_at": datetime.now(UTC) + timedelta(minutes=9),
        }
