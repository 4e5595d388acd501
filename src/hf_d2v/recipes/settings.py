"""How a run trains. Names are those of `TrainingArguments` wherever it has one. See `docs/configuration.md`.

A run's settings are those of its task together with those of its modality.
"""

import math
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ..data.processors import ROBERTA

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    # Data
    dataset_config: str | None = None
    dataset_revision: str | None = None
    split: str | None = None
    eval_split: str | None = None
    eval_fraction: BelowOne = 0
    drop_overlap: bool = False
    data_dir: str | None = None
    data_weights: list[PositiveFloat] = []
    max_skipped_fraction: Share = 0.25
    allow_data_change: bool = False
    model_revision: str | None = None

    # Optimisation. A recipe gives steps or epochs. Warm-up, hold and head-only steps are shares of the run below 1.
    max_steps: PositiveInt | None = None
    num_train_epochs: PositiveFloat | None = None
    learning_rate: NonNegativeFloat
    lr_scheduler_type: Literal["cosine", "linear", "tri_stage", "tri_stage_exponential"] = "cosine"
    warmup_steps: NonNegativeFloat = 0
    hold_steps: NonNegativeFloat = 0
    final_lr_ratio: Share = 0
    head_only_steps: NonNegativeFloat = 0
    adam_beta1: BelowOne = 0.9
    adam_beta2: BelowOne = 0.98
    adam_epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: NonNegativeFloat = 0
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42

    # Hardware. None: chosen for the machine.
    gradient_accumulation_steps: PositiveInt | None = None
    bf16: bool | None = None
    fp16: bool | None = None
    gradient_checkpointing: bool = False
    fsdp: bool = False
    torch_compile: bool | None = None
    use_cpu: bool = False
    dataloader_num_workers: NonNegativeInt | None = None

    # Records
    logging_steps: PositiveInt = 50
    eval_strategy: Literal["steps", "epoch"] = "steps"
    eval_steps: PositiveInt | None = None  # None: at each checkpoint or epoch
    save_steps: PositiveInt = 1000
    save_total_limit: PositiveInt = 2
    report_to: list[str] = []
    disable_tqdm: bool = False
    push_to_hub: bool = False
    hub_model_id: str | None = None
    hub_private_repo: bool = True
    hub_overwrite: bool = False

    def in_steps(self, steps_per_epoch: int) -> Self:
        """With whatever was given in epochs as steps."""
        steps = self.max_steps or math.ceil((self.num_train_epochs or 1) * steps_per_epoch)
        between = self.eval_steps or (steps_per_epoch if self.eval_strategy == "epoch" else self.save_steps)
        return self.model_copy(update={"max_steps": steps, "eval_steps": between})

    def count(self, steps: float) -> float:
        """A number of steps that may have been given as a share of the run."""
        return round(steps * (self.max_steps or 0)) if steps < 1 else steps


class Audio(BaseModel):
    audio_column: str | None = None
    text_column: str | None = None
    speaker_column: str | None = None
    start_column: str | None = None
    end_column: str | None = None
    channel_column: str | None = None
    channel: NonNegativeInt | None = None
    min_seconds: NonNegativeFloat = 0
    max_seconds: Annotated[float, Field(gt=0, le=600)] = 20
    speed_perturbation: BelowOne = 0
    time_shift: bool = False
    gain_db: NonNegativeFloat = 0
    batch_seconds: PositiveFloat
    per_device_batch_seconds: PositiveFloat | None = None

    @property
    def step_size(self) -> float:
        return self.batch_seconds

    @property
    def micro_batch(self) -> float | None:
        return self.per_device_batch_seconds


class Counted(BaseModel):
    batch_size: PositiveInt
    per_device_train_batch_size: PositiveInt | None = None

    @property
    def step_size(self) -> float:
        return self.batch_size

    @property
    def micro_batch(self) -> float | None:
        return self.per_device_train_batch_size


class Vision(Counted):
    image_column: str | None = None
    min_crop_area: PositiveShare = 0.08
    horizontal_flip: bool = True
    color_jitter: BelowOne = 0
    rand_augment: Annotated[float, Field(ge=0, le=10)] = 0
    random_erasing: Share = 0
    eval_crop_ratio: PositiveShare = 0.875


class Text(Counted):
    text_column: str | None = None
    text_pair_column: str | None = None
    tokenizer_name: str | None = ROBERTA  # None: train one
    max_length: Annotated[int, Field(ge=8)] = 512


class Pretrain(Settings):
    keep_objective: bool = False  # take masks, head and targets from the starting model, and not only its encoder
    streaming: bool = False
    shuffle_buffer: PositiveInt = 10_000
    probe_data: str | None = None
    probe_label_column: str | None = None
    # A run stops when a spread stays below its minimum after `collapse_check_after` steps.
    collapse_check_after: NonNegativeInt = 5000
    min_target_std: NonNegativeFloat = 0.1
    min_prediction_std: NonNegativeFloat = 0.01
    min_between_clips_std: NonNegativeFloat = 0.01


class Finetune(Settings):
    architecture: str | None = None  # the pretraining recipe whose model is built when there is none to start from
    keep_head: bool | None = None  # None: if the starting model knows any of the labels or letters
    freeze_encoder: bool = False
    freeze_feature_encoder: bool = True
    head_learning_rate: NonNegativeFloat | None = None
    layer_decay: PositiveShare = 1


class CTC(Finetune):
    architecture: str | None = "speech-v1-base"
    language: str | None = None
    text_case: Literal["keep", "lower", "upper"] = "keep"
    remove_punctuation: bool = False
    text_units: Literal["as_typed", "characters", "jamo"] = "characters"


class Classifier(Finetune):
    label_column: str | None = None
    balanced_sampling: bool = False
    label_smoothing_factor: BelowOne = 0
    mixup_prob: Share = 0
    mixup_alpha: NonNegativeFloat = 0.8
    cutmix_alpha: NonNegativeFloat = 1
    metric_for_best_model: str | None = None


class AudioPretrain(Pretrain, Audio):
    """The settings of pretraining on speech or sound."""


class VisionPretrain(Pretrain, Vision):
    """The settings of pretraining on images."""


class TextPretrain(Pretrain, Text):
    """The settings of pretraining on text."""


class AudioCTC(CTC, Audio):
    """The settings of training a recogniser, with or without an attention decoder."""


class AudioClassifier(Classifier, Audio):
    """The settings of training a classifier or a tagger of sounds."""


class VisionClassifier(Classifier, Vision):
    """The settings of training a classifier of images."""


class TextClassifier(Classifier, Text):
    """The settings of training a classifier of texts, or of pairs of texts."""


# By modality and head.
SCHEMAS: dict[tuple[str, str], type[Settings]] = {
    ("audio", "pretraining"): AudioPretrain,
    ("vision", "pretraining"): VisionPretrain,
    ("text", "pretraining"): TextPretrain,
    ("audio", "ctc"): AudioCTC,
    ("audio", "seq2seq"): AudioCTC,
    ("audio", "classifier"): AudioClassifier,
    ("vision", "classifier"): VisionClassifier,
    ("text", "classifier"): TextClassifier,
}


# What may differ when a run is resumed. Everything else defines the run. The data is compared by its content.
MAY_CHANGE = {
    *("max_steps", "num_train_epochs", "max_skipped_fraction", "dataset_config", "split", "eval_split", "data_dir"),
    *(f"{role}_column" for role in ("audio", "text", "text_pair", "image", "label", "start", "end", "channel")),
    *("per_device_batch_seconds", "per_device_train_batch_size", "gradient_accumulation_steps", "bf16", "fp16"),
    *("gradient_checkpointing", "torch_compile", "use_cpu", "dataloader_num_workers", "logging_steps", "eval_steps"),
    *("eval_strategy", "save_steps", "save_total_limit", "report_to", "disable_tqdm", "push_to_hub", "hub_model_id"),
    *("hub_private_repo", "collapse_check_after", "min_target_std", "min_prediction_std", "min_between_clips_std"),
    *("probe_data", "probe_label_column", "allow_data_change", "fsdp"),
    *("dataset_revision", "model_revision", "hub_overwrite"),
}
