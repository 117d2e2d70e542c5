"""What each kind records in the lock, which is also all that other kinds know of it."""

from pathlib import PureWindowsPath
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from soupctl_crds.identity import digest_json

WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"


class Data(BaseModel):
    """Stored JSON. A field added later needs a default, so that what is stored still opens."""

    model_config = ConfigDict(
        alias_generator=to_camel, validate_by_name=True, frozen=True, defer_build=True
    )

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Outputs(Data):
    def artifacts(self) -> dict[str, str]:
        """The blobs that must be in the store, by a name fit for messages."""
        return {}

    def workspace_files(self) -> list[str]:
        """Files that a build from this resource counts as its source code."""
        return []

    def objection(self) -> str | None:
        """Why nothing may be built on this result, as for a gate that failed."""
        return None

    def brief(self) -> str:
        """A few words for `status`."""
        return ""

    def public(self) -> Self:
        """Without paths of this machine, since a build's inputs are attested in its release."""
        return self


class ModelOutputs(Outputs):
    digest: str
    source: str
    commit: str | None = None
    files: dict[str, str]
    files_digest: str
    """Of `files` alone, with line ends folded. This is what is pinned."""
    chat_template: str | None = None
    """The workspace file that stands in for the model's own template."""
    chat_template_digest: str | None = None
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

    def workspace_files(self) -> list[str]:
        return [self.chat_template] if self.chat_template else []

    def brief(self) -> str:
        return self.source + (f"@{self.commit[:12]}" if self.commit else "")

    def public(self) -> Self:
        source = self.source if self.commit else self.public_name
        return self.model_copy(update={"source": source, "chat_template": None})


class Split(Data):
    digest: str
    """Of the split's records in order, without their kept columns."""
    rows: int


class DatasetOutputs(Outputs):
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
    train: Split
    holdout: Split
    license: str | None = None

    def artifacts(self) -> dict[str, str]:
        return {"snapshot": self.digest}

    def workspace_files(self) -> list[str]:
        return [name for name in self.files if "://" not in name]

    def brief(self) -> str:
        held = f", {self.holdout.rows:,} held out" if self.holdout.rows else ""
        return f"{self.rows:,} rows{held}"

    def public(self) -> Self:
        files: dict[str, str] = {}
        for name, digest in self.files.items():
            path = PureWindowsPath(name)  # It knows the roots of both systems.
            shown = path.name if "://" not in name and (path.root or ".." in path.parts) else name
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


class AdapterOutputs(Outputs):
    digest: str
    """Of the list of `files`."""
    files: dict[str, str]
    steps: int
    rows: int
    dropped_rows: int
    loss: float

    def artifacts(self) -> dict[str, str]:
        return self.files

    def brief(self) -> str:
        return f"{self.steps:,} steps, loss {self.loss:.4g}"


class Score(Data):
    """One model's result on one set of rows. It knows nothing of thresholds."""

    value: float
    evidence: str
    """The blob with every row's prompt, output and score. It never leaves the store."""
    environment: str
    device: str
    precision: str
    derived_from: list[str]
    """The snapshots and the adapter behind it, for `gc --purge`."""


class Sample(Data):
    """The rows that a check scores."""

    chosen_from: str
    """A digest of all that decides the choice, so that it need not be made again."""
    digest: str
    rows: int
    overlap: int
    """Rows left out because the adapter was trained on their prompts."""


class CheckResult(Data):
    name: str
    metric: str
    metric_version: int
    value: float
    base_value: float
    status: Literal["passed", "failed", "warned", "notApplicable", "error"]
    detail: str
    thresholds: dict[str, float]
    sample: Sample
    key: str
    """Names the measurement in the store."""
    adapter_score: Score
    base_score: Score

    @property
    def required(self) -> str:
        return ", ".join(f"{name} {bound:g}" for name, bound in sorted(self.thresholds.items()))

    @property
    def blocks(self) -> bool:
        return self.status in ("failed", "error")


class GateOutputs(Outputs):
    passed: bool
    checks: list[CheckResult]

    def artifacts(self) -> dict[str, str]:
        return {
            f"{who} evidence for `{check.name}`": score.evidence
            for check in self.checks
            for who, score in (("adapter", check.adapter_score), ("base", check.base_score))
        }

    def objection(self) -> str | None:
        failures = [f"check `{c.name}` failed: {c.detail}" for c in self.checks if c.blocks]
        return "; ".join(failures) or None

    def brief(self) -> str:
        return ", ".join(f"{c.name} {c.value:.4g} (base {c.base_value:.4g})" for c in self.checks)


class Seal(Data):
    """A signed release, wherever its copies are."""

    name: str
    version: str
    adapter: str
    files: dict[str, str]
    public_key: str
    """The PEM that it verifies with, whatever key the manifest names later."""


class ReleaseOutputs(Outputs):
    digest: str
    seal: Seal
    destinations: list[str]

    def artifacts(self) -> dict[str, str]:
        return self.seal.files

    def brief(self) -> str:
        return f"{self.seal.version} in {', '.join(self.destinations)}"
