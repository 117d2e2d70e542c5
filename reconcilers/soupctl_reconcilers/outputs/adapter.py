"""The outputs of an Adapter."""

from soupctl_crds.training import ToolsInPrompts
from soupctl_reconcilers.outputs.data import Content, Data
from soupctl_reconcilers.outputs.sources import DatasetOutputs

WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"


class Signed(Data):
    """The release that an import was taken from."""

    name: str
    version: str
    signer: str | None = None
    """None if nobody checked who signed it."""
    licenses: list[dict[str, str]] = []
    """Its lineage, as that signer attests it."""


class LearntTools(Data):
    """A catalogue that it was trained to know, and how much of it its prompts carry."""

    catalogue: str
    shown: ToolsInPrompts


class Stop(Data):
    """Where a trial's training stopped, at the end of a round of its race."""

    round: int
    of_steps: int
    checkpoint: str
    """The run that it can be resumed as, which `gc` spares while a lock names it."""


class AdapterOutputs(Content):
    digest: str
    """Of the list of `files`."""
    files: dict[str, str]
    rank: int | None = None
    """The largest of any layer."""
    variant: str | None = None
    """Whatever keeps it from being merged."""
    vocabulary_layers: list[str] | None = None
    """For an import or a continuation, those of the embeddings and the output layer it changes."""
    scaling: list[str] | None = None
    """For the same, the keys of peft's config by which a scale is not `lora_alpha / r`."""
    commit: str | None = None
    """For an import from the Hub."""
    release: Signed | None = None
    trained_on: list[DatasetOutputs] | None = None
    """For the import of a release: the datasets that its provenance names, verified or not."""
    loaded: dict[str, str] | None = None
    """The digest of each workspace file that its rewards loaded, or its command was given."""
    tools: LearntTools | None = None
    approximation_error: float | None = None
    """For a merge: the norm of what its rank leaves out, as a share of the whole."""
    steps: int | None = None
    best_step: int | None = None
    """With early stopping: the step whose weights it has, and whose losses these are."""
    stop: Stop | None = None
    rows: int | None = None
    dropped_rows: int | None = None
    loss: float | None = None
    validation_loss: float | None = None

    def artifacts(self) -> dict[str, str]:
        return self.files

    def brief(self) -> str:
        if WEIGHTS not in self.files:
            return "merged into its base"
        if self.steps is None:
            error = self.approximation_error
            return f"rank {self.rank}" + (f", approximation error {error:.1%}" if error else "")
        held_out = "" if self.validation_loss is None else f", {self.validation_loss:.4g} held out"
        best = f" (the best was {self.best_step:,})" if self.best_step else ""
        steps = f"{self.steps:,} steps{best}"
        if self.stop:
            steps = f"stopped at step {self.steps:,} of {self.stop.of_steps:,}"
        return f"{steps}, loss {self.loss:.4g}{held_out}"
