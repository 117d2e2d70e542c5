"""`PATH/NAME:VERSION` for each version, with one layer a file, and the tag `current`."""

import re
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Self

from soupctl_crds.diagnostics import SoupError
from soupctl_crds.identity import canonical, short
from soupctl_crds.release import is_version
from soupctl_reconcilers.clients.oci.registry import (
    DIGEST,
    MANIFEST,
    Descriptor,
    Manifest,
    Registry,
    Stored,
)
from soupctl_reconcilers.outputs.release import holds_weights
from soupctl_reconcilers.releases import layout
from soupctl_reconcilers.releases.destinations.copy import Listing, RemoteFile
from soupctl_reconcilers.releases.destinations.destination import (
    Destination,
    Package,
    Reference,
    Upload,
    statement_file,
)

_MODELPACK = "application/vnd.cncf.model"
_FILE_PATH = "org.cncf.model.filepath"
_TITLE = "org.opencontainers.image.title"
_VERSION = "org.opencontainers.image.version"
_EMPTY_TYPE, _EMPTY = "application/vnd.oci.empty.v1+json", b"{}"
_REFERENCE = re.compile(
    rf"(?P<parent>oci://[^/@]+(/[\w.-]+)*)/(?P<name>[\w.-]+)"
    rf"(:(?P<tag>\w[\w.-]*))?(@(?P<digest>{DIGEST}))?",
    re.ASCII,
)


class OciDestination(Destination):
    packages = True
    remembers = "the registry, until it collects garbage"

    @classmethod
    def look_up(cls, location: str) -> Reference:
        if not (parts := _REFERENCE.fullmatch(location)):
            raise SoupError("this is not an OCI reference", "write `oci://HOST/PATH/NAME:VERSION`")
        destination, tag = cls(parts["parent"], parts["name"]), parts["tag"] or layout.CURRENT
        listing = destination.listing(parts["digest"] or tag)
        if is_version(tag) and destination.statement(layout.CHANNELS, tag) is not None:
            return Reference(location, listing, destination.name, home=destination, channel=tag)
        version = tag if is_version(tag) else None
        return Reference(location, listing, destination.name, version, destination)

    @classmethod
    def at(cls, location: str) -> Self:
        parts = _REFERENCE.fullmatch(location)
        if not parts or parts["tag"] or parts["digest"]:
            raise SoupError("this is not an OCI repository", "write `oci://HOST/PATH/NAME`")
        return cls(parts["parent"], parts["name"])

    def label(self, entry: str) -> str:
        return f"{self.url}/{self.name}:{entry}"

    def listing(self, version: str) -> Listing:
        """Tools differ on which annotation names a file, so a layer must be named alike by both."""
        if (stored := self._registry.manifest(version)) is None:
            return {}
        listing: dict[str, RemoteFile | None] = {}
        for layer in stored.manifest.layers or ():
            name = layer.annotation(_TITLE) or layer.digest
            plain = layer.annotations == _names(name) and layer.media_type == _layer_type(name)
            download = partial(self._registry.download, layer)
            file = RemoteFile(layer.size, layer.digest, download, layer.digest)
            listing[name] = file if plain and name not in listing else None
        return listing or {stored.digest: None}

    def current(self) -> str | None:
        if (pointed := self._registry.manifest(layout.CURRENT)) is None:
            return None
        if pointed.manifest.artifact_type == layout.BUNDLE_TYPE:
            return None
        version = (pointed.manifest.annotations or {}).get(_VERSION, "")
        same = is_version(version) and self._registry.manifest(version) == pointed
        return version if same else f"manifest {short(pointed.digest)}"

    def package(self, version: str) -> Package | None:
        stored = self._registry.manifest(version)
        return self._package(stored) if stored else None

    def prepare(self) -> None:
        self._registry.require_push()

    def put(self, upload: Upload) -> None:
        """The tag comes last, so whatever bears one has its blobs and its attestations."""
        registry, seal = self._registry, upload.seal
        config, manifest = _artifact(upload)
        stored = Stored(manifest.encoded())
        for name, digest in seal.files.items():
            registry.upload(digest, upload.folder / name, again=upload.mend)
        self._upload(f"{_MODELPACK}.config.v1+json", config)
        registry.put_manifest(stored.digest, stored.data)
        bundles = upload.attest(self._package(stored))
        registry.attach(stored.digest, [self._referrer(stored, *each) for each in bundles.items()])
        if (tagged := registry.manifest(seal.version)) not in (None, stored) and not upload.mend:
            raise self.refusal(seal.version)
        if tagged != stored:
            registry.put_manifest(seal.version, stored.data)

    def promote(self, version: str) -> None:
        self._move_tag(layout.CURRENT, version)

    def clear_current(self, withdrawn: str) -> None:
        self._move_tag(layout.CURRENT, _statement_tag(layout.WITHDRAWN, withdrawn))

    def erase(self, version: str, weights: Mapping[str, str], *, is_shared: bool) -> str | None:
        """The tag is left on the notice, so that no one can publish under it again."""
        registry, label = self._registry, self.label(version)
        own = () if is_shared else weights.values()
        for digest in own:
            registry.delete(f"blobs/{digest}")
        if (stored := registry.manifest(version)) and weights.keys() & self.listing(version).keys():
            registry.delete(f"manifests/{stored.digest}")
            self._move_tag(version, _statement_tag(layout.WITHDRAWN, version))
        survives = any(map(registry.has_blob, own))
        return f"{label} survives in {self.remembers}" if survives else None

    def put_statement(self, group: str, name: str, bundle: bytes) -> None:
        file = statement_file(name)
        layer = self._upload(_layer_type(file), bundle)
        manifest = Manifest(
            artifact_type=layout.BUNDLE_TYPE,
            config=self._upload(_EMPTY_TYPE, _EMPTY),
            layers=[layer.model_copy(update={"annotations": _names(file)})],
        )
        self._registry.put_manifest(_statement_tag(group, name), manifest.encoded())

    def statement_label(self, group: str, name: str) -> str:
        return self.label(_statement_tag(group, name))

    def _statements(self, group: str, name: str) -> Listing:
        return self.listing(_statement_tag(group, name))

    def set_channel(self, channel: str, pointer: bytes, version: str | None) -> None:
        """Few registries delete a tag, so that of an empty channel goes to the pointer."""
        super().set_channel(channel, pointer, version)
        self._move_tag(channel, version or _statement_tag(layout.CHANNELS, channel))

    def stray_tag(self, channel: str, version: str | None) -> str | None:
        wanted = self._registry.manifest(version or _statement_tag(layout.CHANNELS, channel))
        is_sound = self._registry.manifest(channel) == wanted
        return (
            None if is_sound else f"names {version or 'nothing'}, but the tag `{channel}` does not"
        )

    def _move_tag(self, tag: str, to: str) -> None:
        if (stored := self._registry.manifest(to)) is None:
            raise self._registry.error(f"the tag {to} is gone")
        try:
            self._registry.put_manifest(tag, stored.data)
        except SoupError as error:
            raise SoupError(
                f"{self.label(to)} is published, but `{tag}` could not be moved: {error}",
                f"if the registry's tags are immutable, exempt `{tag}` from that; apply again",
            ) from None

    def _referrer(self, subject: Stored, predicate_type: str, bundle: bytes) -> Manifest:
        return Manifest(
            artifact_type=layout.BUNDLE_TYPE,
            config=self._upload(_EMPTY_TYPE, _EMPTY),
            layers=[self._upload(layout.BUNDLE_TYPE, bundle)],
            subject=Descriptor.of(MANIFEST, subject.data),
            annotations={
                "dev.sigstore.bundle.content": "dsse-envelope",
                "dev.sigstore.bundle.predicateType": predicate_type,
            },
        )

    def _package(self, stored: Stored) -> Package:
        registry = self._registry
        # Some registries list a referrer under its config's type, so each one is looked at.
        referrers = (registry.manifest(entry.digest) for entry in registry.referrers(stored.digest))
        bundles = [
            registry.read(layer)
            for referrer in filter(None, referrers)
            for layer in referrer.manifest.layers or ()
            if layer.media_type == layout.BUNDLE_TYPE and layer.size <= layout.MAX_BUNDLE_BYTES
        ]
        return Package(f"{registry.host}/{registry.repository}", stored.digest, bundles)

    def _upload(self, media_type: str, data: bytes) -> Descriptor:
        blob = Descriptor.of(media_type, data)
        self._registry.upload(blob.digest, data)
        return blob

    @cached_property
    def _registry(self) -> Registry:
        host, _, path = f"{self.url}/{self.name}".removeprefix("oci://").partition("/")
        return Registry(host, path)


def _artifact(upload: Upload) -> tuple[bytes, Manifest]:
    """Made of nothing but the seal, so that a version has one digest in every registry."""
    seal = upload.seal
    layers = [
        Descriptor(
            media_type=_layer_type(name),
            digest=digest,
            size=(upload.folder / name).stat().st_size,
            annotations=_names(name),
        )
        for name, digest in sorted(seal.files.items())
    ]
    config = canonical(
        {
            "descriptor": {"name": seal.name, "version": seal.version},
            "config": {"format": "gguf" if "gguf" in str(seal.format) else "safetensors"},
            "modelfs": {"type": "layers", "diffIds": [layer.digest for layer in layers]},
        }
    )
    return config, Manifest(
        artifact_type=f"{_MODELPACK}.manifest.v1+json",
        config=Descriptor.of(f"{_MODELPACK}.config.v1+json", config),
        layers=layers,
        annotations={_VERSION: seal.version},
    )


def _statement_tag(group: str, name: str) -> str:
    return f"{group}.{name}"[:128]


def _layer_type(name: str) -> str:
    is_doc = name in layout.DOCUMENTS - {layout.CHAT_TEMPLATE} or name.endswith(".sigstore.json")
    kind = "doc" if is_doc else "weight" if holds_weights(name) else "weight.config"
    return f"{_MODELPACK}.{kind}.v1.raw"


def _names(name: str) -> dict[str, str]:
    return {_TITLE: name, _FILE_PATH: name}
