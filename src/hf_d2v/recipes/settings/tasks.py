"""The settings of each task, whatever the modality."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from pydantic.fields import FieldInfo

from ...models.configuration import D2VConfig
from ..applicability import Command, Unread
from .base import BelowOne, PositiveShare, Settings, Share

ONLY_FOR_PRETRAINING = "in fine-tuning: it is for `hf-d2v pretrain`"
PRETRAINING_FIELDS = (
    "mask_type mask_prob mask_length mask_prob_adjust inverse_mask num_views drop_masked_tokens "
    "random_token_prob leave_unmasked_prob projection_sizes loss_beta loss_scale cls_loss_weight "
    "decoder_layers decoder_size decoder_groups decoder_kernel decoder_residual decoder_dropout "
    "average_top_k_layers target_feature target_layer_norms target_norms "
    "ema_decay ema_end_decay ema_anneal_end_step teacher_window teacher_shares"
)


class Pretrain(Settings):
    """The settings of pretraining."""

    task = "pretrain"

    keep_objective: bool = Field(
        default=False, description="Takes the masks, head and targets from `--model` too, and not only its encoder."
    )
    streaming: bool = Field(default=False, description="Reads the data as a stream of shards.")
    shuffle_buffer: PositiveInt = Field(
        default=10_000, description="How many examples of a stream are shuffled together."
    )
    probe_data: str | None = Field(
        default=None,
        description="Labelled data on which a probe scores the encoder at each validation. "
        "It follows `channel`, and each column flag that names a column of its table.",
    )
    probe_label_column: str | None = Field(default=None, description="The column of `probe_data` that has the labels.")
    collapse_check_after: NonNegativeInt = Field(
        default=5000, description="After this step, a run whose outputs stay collapsed is stopped."
    )
    min_target_std: NonNegativeFloat = Field(
        default=0.1, description="A lower standard deviation of the teacher's targets counts as collapse."
    )
    min_prediction_std: NonNegativeFloat = Field(
        default=0.01, description="A lower standard deviation of the student's predictions counts as collapse."
    )
    min_between_clips_std: NonNegativeFloat = Field(
        default=0.01, description="A lower standard deviation between examples counts as collapse."
    )

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("mask_time_prob mask_feature_prob", "in pretraining", meant="mask_prob")
        yield Unread("mask_time_length mask_feature_length", "in pretraining", meant="mask_length")
        yield Unread("window_seconds", "in pretraining", meant="max_seconds")
        yield Unread("final_dropout pooling use_weighted_layer_sum classifier_proj_size", "in pretraining")
        yield from super().unread_always()

    def unread_for_task(self, config: D2VConfig, command: Command) -> Iterator[Unread]:
        if self.streaming:
            yield Unread("eval_strategy", "on a stream, which has no epochs", meant="eval_steps")
        else:
            yield Unread("shuffle_buffer", "without --streaming")
        if not self.probe_data:
            yield Unread("probe_label_column", "without --probe_data")
        if not self.probe_data and not command.has_validation:
            yield Unread("eval_steps eval_strategy", "without --eval_data, --eval_fraction or --probe_data")

        if config.mask_type != "block":
            yield Unread("mask_prob_adjust inverse_mask", "without --mask_type block")
        if config.drop_masked_tokens:
            yield Unread("random_token_prob leave_unmasked_prob", "with drop_masked_tokens")
        else:
            yield Unread("mask_noise_std", "without --drop_masked_tokens")
        if not config.decoder_layers:
            names = "decoder_size decoder_groups decoder_kernel decoder_residual decoder_dropout"
            yield Unread(names, "without --decoder_layers")
        if not config.ema_anneal_end_step:
            yield Unread("ema_decay", "with an ema_anneal_end_step of 0", meant="ema_end_decay")
        elif config.ema_decay == config.ema_end_decay:
            yield Unread("ema_anneal_end_step", "while ema_decay and ema_end_decay are equal")


class Finetune(Settings):
    """The settings of fine-tuning, with any head."""

    task = "finetune"

    architecture: str | None = Field(
        default=None, description="The pretraining recipe whose model is built when there is no `--model`."
    )
    keep_head: bool | None = Field(
        default=None,
        description="Whether the head of `--model` is trained further. "
        "By default, if it knows any of the letters or labels.",
    )
    freeze_encoder: bool = Field(default=False, description="Freezes the whole encoder, and trains only the head.")
    freeze_feature_encoder: bool = Field(default=True, description="Freezes the audio convolutions of `--model`.")
    head_learning_rate: NonNegativeFloat | None = Field(
        default=None, description="The head's own peak rate. By default `learning_rate`."
    )
    layer_decay: PositiveShare = Field(
        default=1, description="Each block learns at this share of the rate above it, and the front end slowest."
    )

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread(PRETRAINING_FIELDS, ONLY_FOR_PRETRAINING)
        yield from super().unread_always()

    def unread_for_task(self, config: D2VConfig, command: Command) -> Iterator[Unread]:
        if not command.has_validation:
            yield Unread("metric_for_best_model", "without --eval_data or --eval_fraction")
        if self.freeze_encoder:
            names = "head_only_steps layer_decay freeze_feature_encoder feature_grad_mult gradient_checkpointing"
            yield Unread(names, "with --freeze_encoder")
        if self.freeze_encoder and self.head_learning_rate is not None:
            yield Unread("learning_rate", "with --freeze_encoder", meant="head_learning_rate")
        if command.has_model and self.freeze_feature_encoder:
            yield Unread("feature_grad_mult", "without --freeze_feature_encoder false")


class CTC(Finetune):
    """The settings of training a recogniser."""

    architecture: str | None = Field(
        default="speech-v1-base", description=Finetune.model_fields["architecture"].description
    )
    language: str | None = Field(
        default=None, description="The transcripts' language as a BCP 47 tag, for letter case and the model card."
    )
    text_case: Literal["keep", "lower", "upper"] = Field(
        default="keep", description="`keep` the transcripts' case, or make them `lower` or `upper` case."
    )
    remove_punctuation: bool = Field(default=False, description="Removes punctuation from the transcripts.")
    text_units: Literal["as_typed", "characters", "jamo"] = Field(
        default="characters",
        description="What the model spells with: Unicode's composed `characters`, the same with Hangul split into "
        "`jamo`, or code points `as_typed`.",
    )

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("pooling use_weighted_layer_sum classifier_proj_size", "on a recogniser: it is for classifiers")
        yield from super().unread_always()


class LabelFields(BaseModel):
    """The fields of a transformers config that describe a classifier's labels."""

    problem_type: Literal["single_label_classification", "multi_label_classification", "regression"] | None = Field(
        description="`single_label_classification`, `multi_label_classification` or `regression`. "
        "By default inferred from the labels."
    )
    num_labels: PositiveInt = Field(
        description="The number of outputs, by default inferred from the labels. "
        "Ids below it keep their places even if some never occur."
    )


class Classifier(Finetune):
    """The settings of training a classifier, a tagger or a regressor."""

    label_column: str | None = Field(default=None, description="The column of the labels, if its name is unusual.")
    balanced_sampling: bool = Field(
        default=False, description="Draws examples so that all classes are about as frequent."
    )
    label_smoothing_factor: BelowOne = Field(
        default=0, description="The share of a label that is spread over all classes. Not for tags or numbers."
    )
    mixup_prob: Share = Field(
        default=0,
        description="The chance that an example is mixed with another of its step, however that is split into "
        "micro-batches. Not for text.",
    )
    mixup_alpha: NonNegativeFloat = Field(
        default=0.8, description="For images, the parameter of mixup's Beta distribution."
    )
    cutmix_alpha: NonNegativeFloat = Field(
        default=1,
        description="For images, the parameter of CutMix's Beta distribution. "
        "If `mixup_alpha` is above 0 too, each is used half of the time.",
    )
    metric_for_best_model: str | None = Field(
        default=None,
        description="The score that picks the best checkpoint: one of those that suit the labels. "
        "By default accuracy, `lwlrap` or `pearsonr`.",
    )

    @classmethod
    def head_fields(cls) -> dict[str, FieldInfo]:
        return LabelFields.model_fields

    def unread_for_task(self, config: D2VConfig, command: Command) -> Iterator[Unread]:
        yield from super().unread_for_task(config, command)
        if not self.mixup_prob:
            yield Unread("mixup_alpha cutmix_alpha", "without --mixup_prob")
