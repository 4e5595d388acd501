"""How a run trains. Names are those of `TrainingArguments` wherever it has one. See `docs/configuration.md`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    # Data
    dataset_config: str | None = None
    split: str | None = None
    eval_split: str | None = None
    eval_fraction: BelowOne = 0
    audio_column: str | None = None
    text_column: str | None = None
    speaker_column: str | None = None
    max_skipped_fraction: Share = 0.25
    min_seconds: NonNegativeFloat = 0
    max_seconds: PositiveFloat = 20
    speed_perturbation: BelowOne = 0

    # Optimisation. Warm-up and hold are shares of `max_steps` when below 1.
    max_steps: PositiveInt
    batch_seconds: PositiveFloat
    learning_rate: NonNegativeFloat
    lr_scheduler_type: Literal["cosine", "tri_stage", "tri_stage_exponential"] = "cosine"
    warmup_steps: NonNegativeFloat = 0
    hold_steps: NonNegativeFloat = 0
    final_lr_ratio: Share = 0
    adam_beta1: BelowOne = 0.9
    adam_beta2: BelowOne = 0.98
    adam_epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: NonNegativeFloat = 0
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42

    # Hardware. None: chosen for the machine.
    per_device_batch_seconds: PositiveFloat | None = None
    gradient_accumulation_steps: PositiveInt | None = None
    bf16: bool | None = None
    fp16: bool = False
    gradient_checkpointing: bool = False
    torch_compile: bool = False
    use_cpu: bool = False
    dataloader_num_workers: NonNegativeInt | None = None

    # Records
    logging_steps: PositiveInt = 50
    eval_steps: PositiveInt | None = None  # None: at each checkpoint
    save_steps: PositiveInt = 1000
    save_total_limit: PositiveInt = 2
    report_to: list[str] = []
    disable_tqdm: bool = False


class PretrainSettings(Settings):
    # A run stops when a spread stays below its minimum after `collapse_check_after` steps.
    collapse_check_after: NonNegativeInt = 5000
    min_target_std: NonNegativeFloat = 0.1
    min_prediction_std: NonNegativeFloat = 0.01
    min_between_clips_std: NonNegativeFloat = 0.01


class FinetuneSettings(Settings):
    architecture: str = "speech-v1-base"  # the pretraining recipe whose model is built when there is none to start from
    freeze_feature_encoder: bool = True
    head_only_steps: NonNegativeInt = 0
    text_case: Literal["keep", "lower", "upper"] = "keep"
    remove_punctuation: bool = False


# What may differ when a run is resumed. Everything else defines the run. The data is compared by its content.
MAY_CHANGE = {
    *("max_steps", "max_skipped_fraction", "dataset_config", "split", "eval_split", "audio_column", "text_column"),
    *("per_device_batch_seconds", "gradient_accumulation_steps", "bf16", "fp16", "gradient_checkpointing"),
    *("torch_compile", "use_cpu", "dataloader_num_workers", "logging_steps", "eval_steps", "save_steps"),
    *("save_total_limit", "report_to", "disable_tqdm", "collapse_check_after", "min_target_std"),
    *("min_prediction_std", "min_between_clips_std"),
}
