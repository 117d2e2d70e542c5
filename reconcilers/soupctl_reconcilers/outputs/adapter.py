"""The outputs of an Adapter."""

from soupctl_reconcilers.outputs.data import Outputs

WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"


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
