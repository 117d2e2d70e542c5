"""How an Adapter is trained."""

import re
import shlex
from collections.abc import Sequence
from fractions import Fraction
from math import ceil
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_validator,
)
from pydantic.alias_generators import to_camel

from soupctl_crds.address import Address
from soupctl_crds.commands import (
    Arguments,
    Files,
    Variables,
    env_field,
    files_field,
    placeholders,
    require_placeholders,
)
from soupctl_crds.fields import (
    FieldError,
    Name,
    OneOrMore,
    Place,
    Schema,
    content,
    meaning,
    private,
    reference,
)
from soupctl_crds.scalars import typed

ALL_LINEAR = ("all-linear",)

Method = Literal["sft", "pretrain", "dpo", "kto", "orpo", "grpo"]
DpoLoss = Literal[
    "sigmoid",
    "sigmoid_norm",
    "hinge",
    "ipo",
    "robust",
    "exo_pair",
    "nca_pair",
    "bco_pair",
    "sppo_hard",
    "apo_zero",
    "apo_down",
    "discopop",
]
Builtin = Literal["exactMatch", "contains", "numeric", "jsonValid", "regex"]
ToolsInPrompts = Literal["full", "names", "none"]
Quantization = Literal["4bit", "8bit"]

_ONLY_FOR: dict[str, tuple[Method, ...]] = {
    "overflow": ("sft", "dpo", "kto", "orpo", "grpo"),
    "beta": ("dpo", "kto", "orpo", "grpo"),
    "loss_type": ("dpo",),
    "label_smoothing": ("dpo",),
    "desirable_weight": ("kto",),
    "undesirable_weight": ("kto",),
    "rewards": ("grpo",),
    "audit": ("grpo",),
    "generations": ("grpo",),
    "temperature": ("grpo",),
    "max_new_tokens": ("grpo",),
}
_BESIDE_A_COMMAND = {"command", "files", "env", "dataset", "parent", "seed"}
_SMOOTHED: tuple[DpoLoss, ...] = ("robust", "exo_pair")

_one_needs_no_brackets = BeforeValidator(lambda v: (v,) if isinstance(v, str | dict) else v)


class Lora(Schema):
    rank: int = meaning("The rank of each update.", 16, ge=1, le=4096)
    alpha: float = meaning("Updates are scaled by `alpha / rank`.", 32, gt=0)
    dropout: float = meaning("Dropout on the input of each update.", 0, ge=0, lt=1)
    target_modules: OneOrMore[str] = meaning(
        "Names of the layers to adapt, one regular expression for their whole names, or "
        "`all-linear` for every linear layer of the language model but the output.",
        ALL_LINEAR,
        unordered=True,
    )
    target_parameters: OneOrMore[str] = meaning(
        "Parameters to adapt as well, such as `experts.down_proj` in a mixture of experts.",
        (),
        unordered=True,
    )
    use_rslora: bool = meaning("Scale by `alpha / sqrt(rank)` instead (rsLoRA).", False)
    use_dora: bool = meaning("Also learn a magnitude for each output (DoRA).", False)
    modules_to_save: OneOrMore[str] = meaning(
        "Modules to train and save whole, such as `embed_tokens`. Tied weights stay tied.",
        (),
        unordered=True,
    )

    @property
    def pattern(self) -> str | None:
        """`targetModules`, if it is more than names."""
        return next((each for each in self.target_modules if re.search(r"[^\w.-]", each)), None)

    @model_validator(mode="after")
    def _names_or_a_pattern(self) -> Self:
        if not (self.target_modules or self.target_parameters):
            remedy = "name the layers to adapt, or `targetParameters`"
            raise FieldError("`targetModules` is empty", remedy, "targetModules")
        if self.pattern and len(self.target_modules) > 1:
            message = f"`{self.pattern}` is a pattern, which must stand alone"
            raise FieldError(message, "join the items with `|`", "targetModules")
        _require_pattern(self.pattern, "targetModules")
        return self


class Portion(Schema):
    """One dataset of a mixture. A bare name stands for it at weight 1."""

    name: Name = reference("dataset", "The dataset.")
    weight: float = meaning("Passes over its rows in each epoch.", 1, gt=0, le=1000)

    def quota(self, rows: int) -> int:
        """How many of an epoch's rows it supplies."""
        return ceil(Fraction(str(self.weight)) * rows)

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class Reward(Schema):
    """A score for each sampled answer. A bare word stands for `builtin`, a path for `function`."""

    builtin: Builtin | None = meaning(
        "1 if the answer equals the row's own (`exactMatch`), holds it (`contains`), has the same "
        "last number (`numeric`), is a JSON object or array (`jsonValid`) or matches `pattern` "
        "(`regex`); else 0.",
        None,
    )
    pattern: str | None = private(meaning("What `regex` searches for.", None, min_length=1))
    function: Place | None = content(
        "`FILE.py:NAME`, called as `NAME(output, expected, row)`. The file's digest is part of "
        "the identity.",
        None,
    )
    columns: OneOrMore[str] = meaning(
        "The kept columns that `function` reads. Their values are part of the identity.",
        (),
        unordered=True,
    )
    weight: float = meaning("Its factor in the sum of the rewards.", 1)

    @property
    def file(self) -> str:
        return (self.function or "").rpartition(":")[0]

    @property
    def name(self) -> str:
        return self.builtin or (self.function or "").rpartition(":")[2]

    @model_validator(mode="before")
    @classmethod
    def _bare_word(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"builtin" if value.isalpha() else "function": value}
        return value

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.builtin is None) == (self.function is None):
            raise FieldError("a reward is either `builtin` or a `function`", "give one of the two")
        inside = r"(?!/|\.\./)(?!.*/\.\./)[^:]+\.py"
        if self.function and not (re.fullmatch(inside, self.file) and self.name.isidentifier()):
            message = f"`{self.function}` does not name a function in a file of the workspace"
            raise FieldError(message, "write it as `rewards.py:score`", "function")
        if self.columns and self.builtin:
            raise FieldError("a built-in reward reads no columns", "remove `columns`", "columns")
        if (self.builtin == "regex") != (self.pattern is not None):
            message = "`pattern` and `builtin: regex` go together"
            raise FieldError(message, "give both, or neither", "pattern")
        _require_pattern(self.pattern, "pattern")
        if not self.weight:
            raise FieldError("a reward of weight 0 has no effect", "remove the reward", "weight")
        return self


Rewards = Annotated[tuple[Reward, ...], _one_needs_no_brackets]


class EarlyStopping(Schema):
    patience: int = meaning(
        "Stop after this many looks in a row at which the loss is no lower.", 3, ge=1, le=1000
    )
    share: float = meaning("The share of the training rows to set aside.", 0.1, gt=0, le=0.5)


def _on_or_off(value: Any) -> Any:
    switch = typed(value) if isinstance(value, str) else value
    return ({} if switch else None) if isinstance(switch, bool) else value


_Switch = BeforeValidator(_on_or_off, json_schema_input_type=EarlyStopping | bool | None)


class Train(Schema):
    method: Method = meaning(
        "`sft` learns answers, `pretrain` raw text, `dpo` and `orpo` preference pairs, `kto` "
        "answers labelled good or bad, and `grpo` from rewards for its own answers.",
        "sft",
    )
    dataset: Annotated[tuple[Portion, ...], _one_needs_no_brackets] = reference(
        "dataset", "Trains on its rows outside the holdout. A list is a mixture."
    )
    parent: Annotated[Name | None, Field(alias="from")] = reference(
        "adapter", "An adapter to continue from. It gives the shape, and is the reference.", None
    )
    command: Arguments = meaning(
        "Your own trainer and its arguments, in place of soupctl's and its settings. It reads "
        "`{base}` and `{data}`, and writes a peft or an mlx-lm adapter into `{out}`. Attested.",
        (),
    )
    files: Files = files_field()
    env: Variables = env_field()
    lora: Lora = meaning("The shape of the adapter.", Lora)
    epochs: float = meaning("Passes over the training rows.", 1, gt=0, le=1e6)
    max_steps: int | None = meaning("Optimizer steps, in place of `epochs`.", None, ge=1, le=10**9)
    early_stopping: Annotated[EarlyStopping | None, _Switch] = meaning(
        "Set some training rows aside, stop when their loss stops falling, and keep the best "
        "step. `true` takes the defaults.",
        None,
    )
    batch_size: int = meaning(
        "Rows per optimizer step, however they are split to fit.", 16, ge=1, le=10**6
    )
    learning_rate: float = meaning("The peak rate of AdamW.", 2e-4, gt=0)
    scheduler: Literal["linear", "cosine", "constant"] = meaning(
        "How the rate falls after the warm-up.", "linear"
    )
    warmup: float = meaning("The share of steps over which the rate rises.", 0.03, ge=0, lt=1)
    warmup_steps: int | None = meaning(
        "The same in steps, in place of `warmup`.", None, ge=0, le=10**9
    )
    optimizer: Literal["adamw", "adamw8bit"] = meaning(
        "`adamw8bit` keeps AdamW's moments in 8 bits, through bitsandbytes.", "adamw"
    )
    adam_beta1: float = meaning("The decay of AdamW's first moment.", 0.9, ge=0, lt=1)
    adam_beta2: float = meaning("The decay of AdamW's second moment.", 0.999, ge=0, lt=1)
    adam_epsilon: float = meaning("Added to AdamW's denominator.", 1e-8, gt=0)
    weight_decay: float = meaning("AdamW's weight decay.", 0, ge=0)
    max_grad_norm: float = meaning("Gradients are clipped to this norm; 0 is off.", 1, ge=0)
    max_length: int = meaning(
        "The most tokens in a row. Longer raw text is read in pieces.", 1024, ge=2, le=10**8
    )
    overflow: Literal["refuse", "drop"] = meaning(
        "What to do with rows over `maxLength`. The lockfile and the BOM count dropped rows.",
        "refuse",
    )
    tools: ToolsInPrompts = meaning(
        "How much of the rows' one catalogue of tools a prompt carries. The rest is learnt.",
        "full",
    )
    precision: Literal["auto", "fp32", "bf16", "fp16"] = meaning(
        "The base's number format; `auto` suits the device. `fp16` scales the loss, and is for "
        "GPUs without bf16.",
        "auto",
    )
    quantization: Quantization | None = meaning(
        "Hold the base's linear layers as NF4 or int8 while training, through bitsandbytes.", None
    )
    seed: int = meaning(
        "Seeds initial weights, row order, dropout and sampling.", 0, ge=0, lt=2**32
    )

    beta: float = meaning(
        "For `dpo`, `kto` and `grpo`, how firmly the model is held to its reference; `grpo` takes "
        "0 for not at all. For `orpo`, the weight of the odds ratio.",
        0.1,
        ge=0,
    )
    loss_type: DpoLoss = meaning("For `dpo`: the loss, by trl's name for it.", "sigmoid")
    label_smoothing: float = meaning(
        "For the losses `robust` and `exo_pair`: the share of pairs assumed to be mislabelled.",
        0.1,
        gt=0,
        lt=0.5,
    )
    desirable_weight: float = meaning("For `kto`: the weight of good answers.", 1, gt=0)
    undesirable_weight: float = meaning("For `kto`: the weight of bad answers.", 1, gt=0)
    rewards: Rewards = meaning(
        "For `grpo`: what makes an answer good. Their weighted sum is the reward.", ()
    )
    audit: Rewards = meaning(
        "For `grpo`: rewards that are scored and never trained on. If their sum falls while the "
        "trained reward rises, the run stops as hacked.",
        (),
    )
    generations: int = meaning("For `grpo`: answers sampled for each row.", 8, ge=2, le=4096)
    temperature: float = meaning("For `grpo`: the sampling temperature.", 1, ge=0.01, le=100)
    max_new_tokens: int = meaning("For `grpo`: the most tokens in an answer.", 256, ge=1, le=10**8)

    @property
    def needs_bitsandbytes(self) -> str | None:
        """The key of the setting that does, if any."""
        if self.quantization:
            return "quantization"
        return "optimizer" if self.optimizer == "adamw8bit" else None

    @property
    def datasets(self) -> dict[str, Portion]:
        """By role."""
        return {f"dataset.{i}" if i else "dataset": each for i, each in enumerate(self.dataset)}

    @property
    def inputs(self) -> dict[str, Address]:
        """The addresses that it reads, by role."""
        datasets = {role: Address.of("dataset", part.name) for role, part in self.datasets.items()}
        return datasets | ({"from": Address.of("adapter", self.parent)} if self.parent else {})

    @property
    def all_rewards(self) -> dict[str, tuple[Reward, ...]]:
        """Return those that are trained on and those that audit, by their fields."""
        return {"rewards": self.rewards, "audit": self.audit}

    def committed_files(self) -> tuple[str, ...]:
        functions = (each.file for each in (*self.rewards, *self.audit) if each.function)
        return tuple(dict.fromkeys([*functions, *self.files]))

    def settings(self) -> dict[str, Any]:
        """Every setting that shapes the weights, flat, with defaults written out."""
        if self.command:
            seed = {"seed": self.seed} if "seed" in placeholders(self.command) else {}
            return {"command": shlex.join(self.command), **seed}
        apart = {
            "command",
            "files",
            "env",
            "dataset",
            "parent",
            "lora",
            "rewards",
            "audit",
            "early_stopping",
            *(["tools"] if self.tools == "full" else []),
            "epochs" if self.max_steps else "max_steps",
            "warmup_steps" if self.warmup_steps is None else "warmup",
        }
        settings = _written(self, exclude=apart | self._unused().keys())
        shape = _written(self.lora, include={"dropout"} if self.parent else None)
        settings |= {f"lora.{key}": value for key, value in shape.items()}
        if self.early_stopping:
            settings |= {f"earlyStopping.{k}": v for k, v in _written(self.early_stopping).items()}
        if any(portion.weight != 1 for portion in self.dataset):
            settings["dataset.weights"] = [portion.weight for portion in self.dataset]
        for index, reward in enumerate(self.rewards):
            settings |= {f"rewards.{index}.{key}": value for key, value in _written(reward).items()}
        return settings

    def epoch_rows(self, sizes: Sequence[int]) -> int:
        """`sizes` has the training rows of each dataset."""
        return sum(portion.quota(rows) for portion, rows in zip(self.dataset, sizes, strict=True))

    def steps(self, epoch_rows: int) -> int:
        epochs = Fraction(str(self.epochs))  # In floats, 1.1 epochs of 50 steps exceed 55.
        return self.max_steps or ceil(epochs * ceil(epoch_rows / self.batch_size))

    def _unused(self) -> dict[str, str]:
        """The fields that would have no effect, each with the setting that it goes with."""
        unused = {
            name: " or ".join(f"`method: {method}`" for method in methods)
            for name, methods in _ONLY_FOR.items()
            if self.method not in methods
        }
        if self.loss_type not in _SMOOTHED:
            losses = " or ".join(f"`lossType: {loss}`" for loss in _SMOOTHED)
            unused.setdefault("label_smoothing", losses)
        return unused

    @field_serializer("dataset", mode="wrap")
    def _as_written(self, portions: Any, handler: SerializerFunctionWrapHandler) -> Any:
        alone = len(portions) == 1 and portions[0].weight == 1
        return portions[0].name if alone else handler(portions)

    @model_validator(mode="after")
    def _has_one_trainer(self) -> Self:
        given = self.model_fields_set
        if not self.command:
            for key in sorted(given & {"command", "files", "env"}):
                raise FieldError(
                    f"`{key}` is for a trainer of your own", "name it in `command`", key
                )
            return self
        for name in sorted(given - _BESIDE_A_COMMAND):
            message = f"`{to_camel(name)}` is for soupctl's own trainer, which `command` replaces"
            raise FieldError(message, "set it in the command's own way", to_camel(name))
        if any(portion.weight != 1 for portion in self.dataset):
            raise FieldError("a command gets each row once", "remove `weight`", "dataset")
        needed = {"base": "its base", "data": "its rows", "out": "where to write the adapter"}
        needed |= {"parent": "the `from` adapter"} if self.parent else {}
        needed |= {"seed": "the `seed`"} if "seed" in given else {}
        require_placeholders(self.command, needed, ("seed", "checkpoints"))
        return self

    @model_validator(mode="after")
    def _every_field_has_an_effect(self) -> Self:
        if self.max_steps is not None and "epochs" in self.model_fields_set:
            raise FieldError("`epochs` and `maxSteps` are both set", "keep one", "maxSteps")
        if self.warmup_steps is not None and "warmup" in self.model_fields_set:
            raise FieldError("`warmup` and `warmupSteps` are both set", "keep one", "warmupSteps")
        for name, setting in self._unused().items():
            if name in self.model_fields_set:
                key = to_camel(name)
                message = f"`{key}` has no effect in this `{self.method}` run"
                raise FieldError(message, f"remove it; it goes with {setting}", key)
        if self.parent and (shape := self.lora.model_fields_set - {"dropout"}):
            key = to_camel(min(shape))
            message = f"`lora.{key}` has no effect: the shape is that of adapter/{self.parent}"
            raise FieldError(message, "remove it", "lora", key)
        return self

    @model_validator(mode="after")
    def _each_dataset_once(self) -> Self:
        if not self.dataset:
            raise FieldError("`dataset` is empty", "name a dataset", "dataset")
        seen = set()
        for index, portion in enumerate(self.dataset):
            if portion.name in seen:
                message = f"`{portion.name}` is listed twice"
                raise FieldError(message, "list it once, with a `weight`", "dataset", index)
            seen.add(portion.name)
        return self

    @model_validator(mode="after")
    def _method_can_learn(self) -> Self:
        if self.beta == 0 and self.method != "grpo":
            raise FieldError(f"`{self.method}` needs a `beta` above 0", "try 0.1", "beta")
        if self.method == "kto" and self.batch_size == 1:
            message = "`kto` compares the rows of a batch, so it needs two or more"
            raise FieldError(message, "raise `batchSize`", "batchSize")
        if self.method == "grpo" and not self.rewards:
            raise FieldError("`grpo` has no rewards", "add `rewards: [exactMatch]`", "method")
        if self.method == "grpo" and self.max_new_tokens >= self.max_length:
            message = f"answers of {self.max_new_tokens:,} tokens leave no room for a prompt"
            raise FieldError(message, "lower `maxNewTokens`, or raise `maxLength`", "maxNewTokens")
        return self


def _require_pattern(pattern: str | None, key: str) -> None:
    try:
        re.compile(pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise FieldError(f"this is not a regular expression: {error}", "mend it", key) from None


def _written(part: Schema, **choice: Any) -> dict[str, Any]:
    values = part.model_dump(mode="json", by_alias=True, exclude_none=True, **choice)
    return {key: value for key, value in values.items() if value != []}
