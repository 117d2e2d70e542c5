"""A TUF repository that announces a Sigstore's keys, with metadata that python-tuf signs."""

import json
from datetime import UTC, datetime, timedelta

from securesystemslib.signer import CryptoSigner
from tuf.api.metadata import Metadata, MetaFile, Root, Snapshot, TargetFile, Targets, Timestamp

from tests.support.doubles.server import Double


class Repository(Double):
    def __init__(self):
        super().__init__()
        self.signer, self._version, self._files = CryptoSigner.generate_ecdsa(), 0, {}
        root = Root(expires=_tomorrow(), consistent_snapshot=False)
        for role in root.roles:
            root.add_key(self.signer.public_key, role)
        self.root = self._signed(root)

    def announce(self, trust_config):
        self._version += 1
        dated = {"version": self._version, "expires": _tomorrow()}
        files = {
            "trusted_root.json": json.dumps(trust_config["trustedRoot"]).encode(),
            "signing_config.v0.2.json": json.dumps(trust_config["signingConfig"]).encode(),
        }
        targets = {name: TargetFile.from_data(name, data) for name, data in files.items()}
        listed = MetaFile(self._version)
        self._files = {f"/targets/{name}": data for name, data in files.items()} | {
            "/targets.json": self._signed(Targets(targets=targets, **dated)),
            "/snapshot.json": self._signed(Snapshot(meta={"targets.json": listed}, **dated)),
            "/timestamp.json": self._signed(Timestamp(snapshot_meta=listed, **dated)),
        }

    def answer(self, request):
        return (200, self._files[request.path]) if request.path in self._files else (404,)

    def _signed(self, role):
        metadata = Metadata(role)
        metadata.sign(self.signer)
        return metadata.to_bytes()


def _tomorrow():
    return datetime.now(UTC) + timedelta(days=1)
