"""kind: Adapter"""

from soupctl_crds.fields import (
    Name,
    OneOrMore,
    Tier,
    meaning,
    provenance,
    reference,
)
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.training import ALL_LINEAR, Execution, Lora, Train

__all__ = ["ALL_LINEAR", "AdapterSpec", "Execution", "Lora", "Train"]


class AdapterSpec(ResourceSpec):
    """A LoRA adapter for a model, and how it is made."""

    kind = "Adapter"

    model: Name = reference("model", "The base model.")
    environment: Name = reference(
        "environment", "The packages to train and score with.", "default", tier=Tier.PROVENANCE
    )
    gates: OneOrMore[Name] = reference(
        "gate", "Gates that must pass before a release.", (), tier=Tier.POLICY
    )
    train: Train = meaning("The training run.")
    execution: Execution = provenance("How to run it. Never part of the identity.", Execution)

    @property
    def recipe(self) -> Train:
        return self.train

    @property
    def inputs(self) -> dict[str, str]:
        """The addresses that it is built from, by role."""
        shared = {"model": f"model/{self.model}", "environment": f"environment/{self.environment}"}
        return shared | self.recipe.inputs

    def sources(self, kind: str) -> list[str]:
        return [address for address in self.inputs.values() if address.startswith(f"{kind}/")]

    def committed_files(self) -> tuple[str, ...]:
        return self.recipe.committed_files()
