"""How a training is run: the settings that are no part of an Adapter's identity."""

from typing import Literal, Self

from pydantic import model_validator
from pydantic.alias_generators import to_camel

from soupctl_crds.fields import FieldError, Schema, provenance
from soupctl_crds.training import Train

Offload = Literal["none", "cpu", "disk"]


class Execution(Schema):
    processes: int = provenance(
        "Processes on one machine that share each batch, with a GPU each if there are GPUs.",
        1,
        ge=1,
        le=1024,
    )
    checkpoint_steps: int = provenance("Steps between checkpoints.", 50, ge=1)
    pack_tokens: int | None = provenance(
        "Tokens in one pass of the model, beyond the prefix that its rows share. It is lowered if "
        "memory is short. Omitted: 512 on a CPU, 2,048 on a GPU.",
        None,
        ge=1,
    )
    activation_checkpointing: bool | None = provenance(
        "Compute activations again rather than keep them. Omitted: only if nothing else fits.", None
    )
    offload: Offload = provenance(
        "Keep the base's layers in the host's memory or on disk, and bring them to the device one "
        "at a time. The adapter's gates do so too.",
        "none",
    )
    shard: bool = provenance("Each of the `processes` holds a part of the base (FSDP2).", False)
    memory_gb: float | None = provenance(
        "The memory to fit into, in units of 10^9 bytes: of each GPU, or on a CPU of all "
        "`processes` together. Omitted: what the device has free.",
        None,
        gt=0,
        le=10**6,
    )
    validation_rows: int = provenance(
        "The most held-out rows on which validation loss is measured; 0 is off.", 256, ge=0
    )
    validation_steps: int | None = provenance(
        "Steps between validations. Omitted: one epoch. The last step always has one.", None, ge=1
    )
    price_per_hour: float | None = provenance(
        "What the machine costs, in any currency. It turns time into cost.", None, ge=0, le=10**12
    )

    @property
    def spreads_the_base(self) -> str | None:
        """The key of the setting by which no device holds all of it, if any."""
        return "shard" if self.shard else None if self.offload == "none" else "offload"

    def require_suits(self, train: Train) -> None:
        idle = self.model_fields_set - {"offload", "memory_gb", "price_per_hour"}
        if train.command and idle:
            first = to_camel(min(idle))
            message = f"`{first}` is for soupctl's own trainer, which `command` replaces"
            raise FieldError(message, "set it in the command's own way", "execution", first)
        key = self.spreads_the_base
        if key and (train.quantization or train.lora.use_dora):
            other = "quantization" if train.quantization else "useDora"
            message = f"`{other}` needs the whole base on the device, which `{key}` does not keep"
            raise FieldError(message, "remove one of the two", "execution", key)

    @model_validator(mode="after")
    def _one_place_for_the_base(self) -> Self:
        if self.shard and self.processes == 1:
            raise FieldError("one process has none to share with", "set `processes`", "shard")
        if self.shard and self.offload != "none":
            raise FieldError("`shard` and `offload` are both set", "keep one", "shard")
        if self.offload != "none" and self.activation_checkpointing is False:
            message = "with `offload`, each layer's activations are always computed again"
            raise FieldError(message, "remove it", "activationCheckpointing")
        return self

    @model_validator(mode="after")
    def _something_to_validate(self) -> Self:
        if self.validation_steps and not self.validation_rows:
            message = "`validationRows: 0` switches validation off"
            raise FieldError(message, "remove `validationSteps`", "validationSteps")
        return self
