"""How an Adapter is trained."""

from fractions import Fraction
from math import ceil
from typing import Any, Literal, Self

from pydantic import model_validator

from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Schema,
    meaning,
    provenance,
    reference,
)

ALL_LINEAR = ("all-linear",)


class Lora(Schema):
    rank: int = meaning("The rank of each update.", 16, ge=1, le=4096)
    alpha: float = meaning("Updates are scaled by `alpha / rank`.", 32, gt=0)
    dropout: float = meaning("Dropout on the input of each update.", 0, ge=0, lt=1)
    target_modules: OneOrMore[str] = meaning(
        "Names of the layers to adapt, or `all-linear` for every linear layer but the output.",
        ALL_LINEAR,
        unordered=True,
        min_length=1,
    )


class Train(Schema):
    method: Literal["sft"] = meaning("Supervised fine-tuning, with loss on the answers.", "sft")
    dataset: Name = reference("dataset", "Trains on its rows outside the holdout.")
    lora: Lora = meaning("The shape of the adapter.", Lora)
    epochs: float = meaning("Passes over the training rows.", 1, gt=0, le=1e6)
    max_steps: int | None = meaning("Optimizer steps, in place of `epochs`.", None, ge=1, le=10**9)
    batch_size: int = meaning(
        "Rows per optimizer step, however they are split to fit.", 16, ge=1, le=10**6
    )
    learning_rate: float = meaning("The peak rate of AdamW.", 2e-4, gt=0)
    scheduler: Literal["linear", "cosine", "constant"] = meaning(
        "How the rate falls after the warm-up.", "linear"
    )
    warmup: float = meaning("The share of steps over which the rate rises.", 0.03, ge=0, lt=1)
    weight_decay: float = meaning("AdamW's weight decay.", 0, ge=0)
    max_grad_norm: float = meaning("Gradients are clipped to this norm; 0 is off.", 1, ge=0)
    max_length: int = meaning("The most tokens in a row.", 1024, ge=2, le=10**8)
    overflow: Literal["refuse", "drop"] = meaning(
        "What to do with rows over `maxLength`. Dropped rows are counted in the lock and the BOM.",
        "refuse",
    )
    precision: Literal["auto", "fp32", "bf16"] = meaning(
        "The base's number format; `auto` suits the device.", "auto"
    )
    seed: int = meaning("Seeds initial weights, row order and dropout.", 0, ge=0, lt=2**32)

    @property
    def inputs(self) -> dict[str, str]:
        """The addresses that it reads, by role."""
        return {"dataset": f"dataset/{self.dataset}"}

    def committed_files(self) -> tuple[str, ...]:
        return ()

    def settings(self) -> dict[str, Any]:
        """Every setting that shapes the weights, flat, with defaults written out."""
        unused = {"dataset", "epochs" if self.max_steps else "max_steps"}
        settings = self.model_dump(mode="json", by_alias=True, exclude=unused)
        lora = {f"lora.{key}": value for key, value in settings.pop("lora").items()}
        return settings | lora

    def steps(self, rows: int) -> int:
        epochs = Fraction(str(self.epochs))  # In floats, 1.1 epochs of 50 steps exceed 55.
        return self.max_steps or ceil(epochs * ceil(rows / self.batch_size))

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.max_steps is not None and "epochs" in self.model_fields_set:
            raise FieldError("`epochs` and `maxSteps` are both set", "keep one", "maxSteps")
        return self


class Execution(Schema):
    checkpoint_steps: int = provenance("Steps between checkpoints.", 50, ge=1)
    pack_tokens: int | None = provenance(
        "Tokens in one pass of the model, beyond the prefix that its rows share. Fewer take less "
        "memory. Omitted: 512 on a CPU, 2,048 on a GPU.",
        None,
        ge=1,
    )
