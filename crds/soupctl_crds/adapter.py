"""kind: Adapter"""

from pathlib import PureWindowsPath
from typing import Annotated, Self

from pydantic import Discriminator, model_validator
from pydantic import Tag as Choice

from soupctl_crds.address import Address
from soupctl_crds.execution import Execution
from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Schema,
    Tier,
    meaning,
    policy,
    provenance,
    reference,
)
from soupctl_crds.manifest import ResourceSpec
from soupctl_crds.merging import Import, Merge
from soupctl_crds.output import Output
from soupctl_crds.release import Quantization
from soupctl_crds.training import ALL_LINEAR, Lora, Train

__all__ = ["ALL_LINEAR", "AdapterSpec", "Execution", "Lora", "Train"]


class Trial(Schema):
    race: Name = policy(
        "Trials that give the same name train in rounds. After a quarter of the steps, and again "
        "after half, only the best third by validation loss goes on."
    )


_TrialOrNot = Annotated[
    Annotated[bool, Choice("<switch>")] | Annotated[Trial, Choice("<race>")],
    Discriminator(lambda value: "<race>" if isinstance(value, dict | Trial) else "<switch>"),
]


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
    trial: _TrialOrNot = policy(
        "`true`, or a race to enter. A gate that a trial fails affects no exit code, and no "
        "Release may name it.",
        False,
    )
    output: Output | None = policy(
        "What every answer must be. Gates, `try` and the routes decode under it.", None
    )
    train: Train | None = meaning("Make it by training.", None)
    merge: Merge | None = meaning("Make it from other adapters.", None)
    import_: Import | None = meaning("Adopt a peft adapter that exists.", None, alias="import")
    execution: Execution = provenance("How to run it. Never part of the identity.", Execution)

    @property
    def recipe(self) -> Train | Merge | Import:
        recipe = self.train or self.merge or self.import_
        assert recipe is not None
        return recipe

    @property
    def own_training(self) -> Train | None:
        """Return its settings if soupctl's trainer makes it, and so knows its shape beforehand."""
        return self.train if self.train and not self.train.command else None

    @property
    def race(self) -> str | None:
        return self.trial.race if isinstance(self.trial, Trial) else None

    @property
    def method(self) -> str:
        return "command" if self.train and self.train.command else self.recipe.method

    @property
    def inputs(self) -> dict[str, Address]:
        """The addresses that it is built from, by role."""
        names = {"model": self.model, "environment": self.environment}
        return {kind: Address.of(kind, name) for kind, name in names.items()} | self.recipe.inputs

    def sources(self, kind: str) -> list[Address]:
        return [address for address in self.inputs.values() if address.kind == kind]

    def committed_files(self) -> tuple[str, ...]:
        return *self.recipe.committed_files(), *self.shared_files()

    def shared_files(self) -> tuple[str, ...]:
        return (self.output.schema_file,) if self.output and self.output.schema_file else ()

    def public(self) -> Self:
        kept = self.model_copy(update={"trial": False, "output": None})
        if self.import_ is None or not self.import_.is_local:
            return kept
        path = PureWindowsPath(self.import_.source)  # It knows the roots of both systems.
        if not (path.root or ".." in path.parts):
            return kept
        return kept.model_copy(update={"import_": Import(source=path.name or ".")})

    @model_validator(mode="after")
    def _one_recipe(self) -> Self:
        if [self.train, self.merge, self.import_].count(None) != 2:
            raise FieldError(
                "an adapter is made in one way", "give one of `train`, `merge` and `import`"
            )
        if self.train is None and "execution" in self.model_fields_set:
            raise FieldError("`execution` says how to train", "remove it", "execution")
        if self.train:
            self.execution.require_suits(self.train)
        return self

    @model_validator(mode="after")
    def _can_race(self) -> Self:
        if not self.race:
            return self
        if not self.own_training or self.method == "grpo":
            message = f"a race ranks by validation loss, and `{self.method}` has none to go by"
            raise FieldError(message, "write `trial: true`", "trial")
        if not self.execution.validation_rows:
            message = "a race ranks by validation loss, which `validationRows: 0` switches off"
            raise FieldError(message, "remove it", "execution", "validationRows")
        return self


class MergedSpec(ResourceSpec):
    """An adapter merged into its base, for a Release of a whole model."""

    kind = "Adapter"

    quantization: Quantization | None = meaning("With one, it is a GGUF file.", None)
