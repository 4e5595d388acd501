"""The settings that every run has. Names are those of `TrainingArguments` wherever it has one."""

import math
import textwrap
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.fields import FieldInfo

from ...models.configuration import D2VConfig
from ..applicability import Command, Unread

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]


class SettingsGroup(BaseModel):
    """Some of a run's settings. A run's class inherits from two groups: its task's, and then its modality's.

    A group also says which options a run would ignore, so that the user who gives one is told.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    # The built-in recipe that goes on pretraining any encoder of the modality, if there is one.
    continuing_recipe: ClassVar[str | None] = None

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: object) -> None:
        """Lists every setting in the docstring, for `help()`."""
        super().__pydantic_init_subclass__(**kwargs)
        lines = [cls.__doc__ or "", "", "Args:"]
        for name, field in cls.model_fields.items():
            default = "required" if field.is_required() else f"defaults to {field.default!r}"
            lines.append(f"    {name} ({default}):")
            lines.append(textwrap.indent(textwrap.fill(field.description or "", 100), " " * 8))
        cls.__doc__ = "\n".join(lines)

    @property
    def step_size(self) -> float:
        """How much data one optimizer step takes over all processes, in the modality's unit."""
        raise NotImplementedError

    @property
    def micro_batch(self) -> float | None:
        """How much data a device takes at once, in the same unit, if the user has said."""
        raise NotImplementedError

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        """The options that no run of this class reads. The first reason given for an option is the one shown."""
        yield from ()

    def unread_for_task(self, config: D2VConfig, command: Command) -> Iterator[Unread]:
        """The task's options that this run does not read, given its other options."""
        yield from ()

    def unread_for_modality(self, config: D2VConfig, command: Command) -> Iterator[Unread]:
        """The modality's options that this run does not read, given its other options."""
        yield from ()


class Settings(SettingsGroup):
    """The settings that every run has."""

    task: ClassVar[str]  # the command that runs it: `pretrain` or `finetune`

    # Data
    dataset_config: str | None = Field(default=None, description="The configuration of a Hub dataset.")
    dataset_revision: str | None = Field(default=None, description="The branch, tag or commit of `--data` on the Hub.")
    split: str | None = Field(default=None, description="The split of `--data` to train on.")
    eval_split: str | None = Field(default=None, description="The split to validate on.")
    eval_fraction: BelowOne = Field(default=0, description="The share of the training data to hold out for validation.")
    drop_overlap: bool = Field(
        default=False,
        description="Leaves examples that are also in the validation data out of training. "
        "Otherwise such data is refused.",
    )
    data_dir: str | None = Field(default=None, description="Where the files that a table lists are, if not beside it.")
    data_weights: list[PositiveFloat] = Field(default=[], description="The share of each `--data`.")
    max_skipped_fraction: Share = Field(default=0.25, description="The share of unusable examples that stops a run.")
    allow_data_change: bool = Field(
        default=False,
        description="Lets pretraining resume on other data. Fine-tuning takes it only in a run that release 0.3 began.",
    )
    model_revision: str | None = Field(default=None, description="The branch, tag or commit of `--model` on the Hub.")

    # Optimisation
    max_steps: PositiveInt | None = Field(
        default=None, description="The length of the run in steps. As a flag, it replaces the recipe's epochs."
    )
    num_train_epochs: PositiveFloat | None = Field(
        default=None, description="The length of the run in epochs. As a flag, it replaces the recipe's steps."
    )
    learning_rate: NonNegativeFloat = Field(description="The peak learning rate.")
    lr_scheduler_type: Literal["cosine", "linear", "tri_stage", "tri_stage_exponential"] = Field(
        default="cosine", description="`cosine`, `linear`, `tri_stage` (linear decay) or `tri_stage_exponential`."
    )
    warmup_steps: NonNegativeFloat = Field(
        default=0,
        description="Steps of warm-up, or a share of the run if below 1. "
        "Tri-stage warms up from 1% of the peak, the others from 0.",
    )
    hold_steps: NonNegativeFloat = Field(
        default=0, description="Steps at the peak rate before it decays, or a share of the run if below 1."
    )
    final_lr_ratio: Share = Field(
        default=0, description="The last rate as a share of the peak. Exponential decay takes 0 as 0.01."
    )
    head_only_steps: NonNegativeFloat = Field(
        default=0,
        description="With `--model`, the encoder is frozen for these steps, or this share of the run if below 1. "
        "It must leave the encoder a step.",
    )
    adam_beta1: BelowOne = Field(default=0.9, description="AdamW's decay of the mean gradient.")
    adam_beta2: BelowOne = Field(default=0.98, description="AdamW's decay of the mean squared gradient.")
    adam_epsilon: PositiveFloat = Field(default=1e-8, description="AdamW's epsilon.")
    weight_decay: NonNegativeFloat = Field(default=0, description="AdamW's weight decay.")
    max_grad_norm: NonNegativeFloat = Field(default=0, description="Gradients are clipped to this norm. 0 is none.")
    seed: Annotated[int, Field(ge=0, lt=2**32)] = Field(
        default=42, description="Seeds the initial weights, the order of the data, crops, masks and dropout."
    )

    # Hardware
    gradient_accumulation_steps: PositiveInt | None = Field(
        default=None,
        description="Micro-batches in a step on each device, in place of the automatic number. "
        "The step's size stays the same.",
    )
    bf16: bool | None = Field(default=None, description="Trains in bf16. By default where the hardware has it.")
    fp16: bool | None = Field(
        default=None, description="Trains in fp16. By default on a GPU without bf16. With neither, a run is in fp32."
    )
    gradient_checkpointing: bool = Field(
        default=False, description="Saves memory by recomputing each Transformer block in the backward pass."
    )
    fsdp: bool = Field(
        default=False, description="Shards the model over the processes, in pretraining or in fine-tuning."
    )
    torch_compile: bool | None = Field(
        default=None,
        description="Compiles each Transformer block. By default on for a GPU that Triton supports, and off for a CPU.",
    )
    use_cpu: bool = Field(default=False, description="Trains on the CPU even if there is a GPU.")
    dataloader_num_workers: NonNegativeInt | None = Field(
        default=None, description="Worker processes that load the data. By default up to 8."
    )

    # Logs, checkpoints and the Hub
    logging_steps: PositiveInt = Field(default=50, description="Steps between lines of the log.")
    eval_strategy: Literal["steps", "epoch"] = Field(
        default="steps", description="`steps` validates at each checkpoint, and `epoch` after each epoch."
    )
    eval_steps: PositiveInt | None = Field(
        default=None, description="Steps between validations, in place of `eval_strategy`."
    )
    save_steps: PositiveInt = Field(
        default=1000, description="Steps between checkpoints. Fine-tuning also saves at each validation."
    )
    save_total_limit: PositiveInt = Field(default=2, description="How many of the latest checkpoints are kept.")
    report_to: list[str] = Field(default=[], description="The trackers to log to, such as `tensorboard`.")
    disable_tqdm: bool = Field(default=False, description="Turns the progress display off.")
    push_to_hub: bool = Field(default=False, description="Publishes the finished model on the Hub.")
    hub_model_id: str | None = Field(
        default=None, description="The repository to publish in. By default it has the output folder's name."
    )
    hub_private_repo: bool = Field(default=True, description="Whether the published repository is private.")
    hub_overwrite: bool = Field(default=False, description="Allows replacing a model that this folder did not push.")

    @classmethod
    def head_fields(cls) -> dict[str, FieldInfo]:
        """Fields that every transformers config has, and that a recipe for this task may set too."""
        return {}

    def in_steps(self, steps_per_epoch: int) -> Self:
        """A copy in which `max_steps` and `eval_steps` are set, from whatever was given in epochs."""
        max_steps = self.max_steps or math.ceil((self.num_train_epochs or 1) * steps_per_epoch)
        eval_steps = self.eval_steps
        if not eval_steps:
            eval_steps = steps_per_epoch if self.eval_strategy == "epoch" else self.save_steps
        return self.model_copy(update={"max_steps": max_steps, "eval_steps": eval_steps})

    def count(self, steps: float) -> float:
        """`steps` as a number of steps. A value below 1 is a share of the run."""
        if steps < 1:
            return round(steps * (self.max_steps or 0))
        return steps

    def unread_in_run(self, config: D2VConfig, command: Command) -> Iterator[Unread]:
        """All the options that this run does not read, by its task, its modality and its other options."""
        yield from self.unread_always()
        if not self.push_to_hub:
            yield Unread("hub_model_id hub_private_repo hub_overwrite", "without --push_to_hub")
        if self.gradient_accumulation_steps:
            names = "per_device_batch_seconds per_device_train_batch_size"
            yield Unread(names, "beside --gradient_accumulation_steps, which also sizes the micro-batches")
        if self.eval_steps:
            yield Unread("eval_strategy", "beside --eval_steps")
        if self.eval_fraction or not command.has_validation:
            yield Unread("drop_overlap", "without --eval_data or --eval_split")
        if command.processes == 1:
            yield Unread("fsdp", "on one process: start several with torchrun or `accelerate launch`")
        if command.sources == 1:
            yield Unread("data_weights", "with a single --data")
        if config.num_hidden_layers == 1:
            yield Unread("drop_path_rate", "on a single block, since it rises from 0 in the first")
        yield from self.unread_for_task(config, command)
        yield from self.unread_for_modality(config, command)

    def unread_by_start(self, command: Command) -> Iterator[Unread]:
        """The options that are only for a run from scratch, or only for one from a model. A recipe may hold both."""
        if not command.has_model:
            yield Unread("model_revision head_only_steps freeze_feature_encoder keep_head", "without --model")
            return
        yield Unread("architecture", "with --model, which keeps its own")
        if command.has_tokenizer:
            yield Unread("tokenizer_name", "with this --model, which has a tokenizer of its own")


class Counted(SettingsGroup):
    """The settings of a modality whose batches are a number of examples, as with images and texts."""

    batch_size: PositiveInt = Field(
        description="The images, texts or packed rows in a step over all processes, at most the whole data set."
    )
    per_device_train_batch_size: PositiveInt | None = Field(
        default=None,
        description="Examples in a micro-batch, in place of the automatic number. The step's size stays the same.",
    )

    @property
    def step_size(self) -> float:
        return self.batch_size

    @property
    def micro_batch(self) -> float | None:
        return self.per_device_train_batch_size

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("freeze_feature_encoder", "on images or text", meant="freeze_encoder")
        yield from super().unread_always()
