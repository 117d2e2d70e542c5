"""The outputs of the kinds that are pinned: Model, Dataset and Environment."""

from pathlib import PureWindowsPath
from typing import Any, Self
from urllib.parse import urlsplit

from soupctl_crds.diagnostics import count
from soupctl_crds.identity import digest_json
from soupctl_crds.places import file_name, is_web
from soupctl_reconcilers.outputs.data import Content, Data, Outputs


class ModelOutputs(Content):
    digest: str
    source: str
    commit: str | None = None
    files: dict[str, str]
    files_digest: str
    """Of `files` alone, with line ends folded. This is what is pinned."""
    chat_template: str | None = None
    """The workspace file that stands in for the model's own template."""
    chat_template_digest: str | None = None
    template_args: dict[str, Any] | None = None
    processor_args: dict[str, Any] | None = None
    stop_tokens: list[str] | None = None
    trust_remote_code: bool = False
    card_license: str | None = None
    license: str | None = None

    @property
    def repository(self) -> str | None:
        return self.source.removeprefix("hf://") if self.commit else None

    @property
    def public_name(self) -> str:
        """What a release calls the base: never a path of the machine that built it."""
        return self.repository or self.source.rstrip("/").rpartition("/")[2]

    def artifacts(self) -> dict[str, str]:
        return {"chat template": self.chat_template_digest} if self.chat_template_digest else {}

    def brief(self) -> str:
        return self.source + (f"@{self.commit[:12]}" if self.commit else "")

    def public(self) -> Self:
        source = self.source if self.commit else self.public_name
        return self.model_copy(update={"source": source, "chat_template": None})


class Split(Data):
    digest: str
    """Of the split's records in order, without their kept columns."""
    rows: int


class Media(Data):
    """The distinct images and clips of a dataset."""

    index: str
    """The blob that lists their digests."""
    counts: dict[str, int]
    """By modality."""

    def __str__(self) -> str:
        nouns = {"image": "image", "audio": "clip"}
        return ", ".join(count(n, nouns[modality]) for modality, n in self.counts.items())


class DatasetOutputs(Content):
    digest: str
    """Of the parsed records in order. It is also the digest of the snapshot in the store."""
    raw_digest: str
    files: dict[str, str]
    """The digest of each source file's bytes, by its URL or its path from the workspace."""
    commits: dict[str, str] = {}
    """The commit that each Hub repository is pinned to."""
    layout: str
    rows: int
    holdout_share: float
    holdout_marked: bool | None = None
    """The snapshot marks its held-out rows. Otherwise their hashes and the share decide."""
    train: Split
    holdout: Split
    dropped: dict[str, int] | None = None
    """The rows that `drop` left out, or a teacher's answers that are not in it, by the reason."""
    flaws: list[str] | None = None
    """Why nothing may be trained on it, each with its remedy."""
    loaded: dict[str, str] | None = None
    """For a generated one: the digest of each workspace file that its `accept` functions loaded."""
    media: Media | None = None
    license: str | None = None

    def artifacts(self) -> dict[str, str]:
        return {"snapshot": self.digest} | (
            {"list of media": self.media.index} if self.media else {}
        )

    def brief(self) -> str:
        held = f", {self.holdout.rows:,} held out" if self.holdout.rows else ""
        dropped = "".join(f", {rows:,} {why}" for why, rows in (self.dropped or {}).items())
        return f"{self.rows:,} rows{held}{dropped}" + (f", {self.media}" if self.media else "")

    def public(self) -> Self:
        files: dict[str, str] = {}
        for name, digest in self.files.items():
            path = PureWindowsPath(name)  # It knows the roots of both systems.
            shown = path.name if "://" not in name and (path.root or ".." in path.parts) else name
            if is_web(name):  # Whoever knows the rest may be able to read it.
                shown = f"https://{urlsplit(name).hostname}/.../{file_name(name)}"
            files[f"{len(files) + 1}/{shown}" if shown in files else shown] = digest
        return self.model_copy(update={"files": files})


class Pin(Data):
    platform: str
    python: str
    runtime: str | None = None
    packages: dict[str, str]

    @property
    def digest(self) -> str:
        return digest_json(self.plain())


class EnvironmentOutputs(Outputs):
    pins: dict[str, Pin]

    def brief(self) -> str:
        return ", ".join(self.pins) or "no pin yet"
