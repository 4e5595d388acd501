"""The settings of runs on speech and sound."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from ...models.configuration_audio import D2VAudioConfig
from ..applicability import Command, Unread
from .base import BelowOne, SettingsGroup
from .tasks import CTC, Classifier, Finetune, Pretrain

TRANSFORMER_OPTIONS = (
    "num_attention_heads intermediate_size norm_first encoder_norm deepnorm layer_scale_init_value use_alibi "
    "attention_dropout activation_dropout layerdrop drop_path_rate gradient_checkpointing torch_compile"
)
TIME_CONVOLUTION_FIELDS = (
    "conv_bias feat_extract_norm feat_proj_layer_norm frontend_norm_eps feature_grad_mult "
    "num_conv_pos_embeddings conv_pos_kernel_size num_conv_pos_embedding_groups conv_pos_norm"
)


class Audio(SettingsGroup):
    """The settings of every run on speech or sound."""

    continuing_recipe = "speech-continue"

    audio_column: str | None = Field(default=None, description="The column of the audio, if its name is unusual.")
    text_column: str | None = Field(default=None, description="The column of the transcripts, if its name is unusual.")
    speaker_column: str | None = Field(default=None, description="The column of the speakers, if its name is unusual.")
    start_column: str | None = Field(default=None, description="The column of the start times, if its name is unusual.")
    end_column: str | None = Field(default=None, description="The column of the end times, if its name is unusual.")
    channel_column: str | None = Field(
        default=None, description="The column that gives each row's channel, counted from 0."
    )
    channel: NonNegativeInt | None = Field(
        default=None, description="The one channel to take from every recording, counted from 0."
    )
    min_seconds: NonNegativeFloat = Field(default=0, description="Shorter clips are skipped.")
    max_seconds: Annotated[float, Field(gt=0, le=600)] = Field(
        default=20,
        description="Longer clips are cut and cropped in pretraining, skipped by CTC, "
        "and cut into windows for a classifier.",
    )
    speed_perturbation: BelowOne = Field(
        default=0, description="Each training clip plays up to this share faster or slower."
    )
    time_shift: bool = Field(
        default=False, description="Each training clip plays as a loop from a random point. Not for CTC."
    )
    gain_db: NonNegativeFloat = Field(
        default=0,
        description="Each training clip plays up to this many decibels louder or softer. "
        "It needs a model without `do_normalize`.",
    )
    batch_seconds: PositiveFloat = Field(
        description="Seconds of audio in a step over all processes, at most the whole data set."
    )
    per_device_batch_seconds: PositiveFloat | None = Field(
        default=None,
        description="Seconds in a micro-batch, in place of the automatic number. The step's size stays the same.",
    )

    @property
    def step_size(self) -> float:
        return self.batch_seconds

    @property
    def micro_batch(self) -> float | None:
        return self.per_device_batch_seconds

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("vocab_size pad_token_id", "on audio: a recogniser's alphabet comes from its transcripts")
        yield Unread("mixup_alpha cutmix_alpha", "on audio", meant="mixup_prob")
        yield from super().unread_always()

    def unread_for_modality(self, config: D2VAudioConfig, command: Command) -> Iterator[Unread]:
        if config.do_normalize:
            yield Unread("gain_db", "on a model that standardises each clip (do_normalize)")
        if not config.is_transformer:
            yield Unread(TRANSFORMER_OPTIONS, "on a crnn: it is for Transformers")
        if config.reads_plane:
            yield Unread(TIME_CONVOLUTION_FIELDS, "on patches or a crnn")
        if config.is_grid:
            names = "conv_dim conv_kernel conv_stride freeze_feature_encoder"
            yield Unread(names, "on patches: they have no convolutions")
        if not config.num_mel_bins:
            names = "mel_type mel_window_length mel_hop_length mel_min_frequency mel_max_frequency"
            yield Unread(names, "without --num_mel_bins")
        if not config.feat_proj_layer_norm:
            yield Unread("frontend_norm_eps", "without --feat_proj_layer_norm")
        if not config.num_conv_pos_embeddings:
            names = "conv_pos_kernel_size num_conv_pos_embedding_groups conv_pos_norm"
            yield Unread(names, "without --num_conv_pos_embeddings")


class AudioPretrain(Pretrain, Audio):
    """The settings of pretraining on speech or sound."""

    def unread_for_modality(self, config: D2VAudioConfig, command: Command) -> Iterator[Unread]:
        if not self.probe_data or self.probe_label_column:
            yield Unread("text_column", "in pretraining on audio, unless a probe reads transcripts")
        if not self.eval_fraction and not self.probe_data:
            yield Unread("speaker_column", "without --eval_fraction")
        yield from super().unread_for_modality(config, command)
        if config.deepnorm or not config.is_transformer:
            yield Unread("initializer_range", "with deepnorm or on a crnn")

    def unread_by_start(self, command: Command) -> Iterator[Unread]:
        yield from super().unread_by_start(command)
        if command.has_model:
            yield Unread("initializer_range", "with --model")


class AudioFinetune(Finetune, Audio):
    """The settings of fine-tuning on speech or sound, with any head."""

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("mask_prob", "in fine-tuning", meant="mask_time_prob")
        yield Unread("mask_length", "in fine-tuning", meant="mask_time_length")
        yield from super().unread_always()

    def unread_for_modality(self, config: D2VAudioConfig, command: Command) -> Iterator[Unread]:
        if not self.eval_fraction:
            yield Unread("speaker_column", "without --eval_fraction")
        yield from super().unread_for_modality(config, command)
        if not config.mask_feature_prob:
            yield Unread("mask_feature_length", "without --mask_feature_prob")
        if not config.mask_time_prob:
            yield Unread("mask_time_length mask_noise_std", "without --mask_time_prob")
        if not config.drop_masked_tokens and not config.reads_plane:
            yield Unread("mask_noise_std", "on a model that masks with a learned token")


class AudioCTC(CTC, AudioFinetune):
    """The settings of training a recogniser."""

    has_attention_decoder: ClassVar[bool] = False

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        if cls.has_attention_decoder:
            for name in ("layers", "size", "dropout"):
                yield Unread(f"decoder_{name}", "in fine-tuning", meant=f"speller_{name}")
        else:
            yield Unread("window_seconds", "with CTC", meant="max_seconds")
        yield from super().unread_always()

    def unread_for_modality(self, config: D2VAudioConfig, command: Command) -> Iterator[Unread]:
        yield from super().unread_for_modality(config, command)
        if config.deepnorm or not config.is_transformer:
            yield Unread("initializer_range", "with deepnorm or on a crnn")

    def unread_by_start(self, command: Command) -> Iterator[Unread]:
        yield from super().unread_by_start(command)
        if command.has_model:
            yield Unread("initializer_range", "with --model")


class AudioSeq2Seq(AudioCTC):
    """The settings of training a recogniser with an attention decoder."""

    has_attention_decoder = True


class AudioClassifier(Classifier, AudioFinetune):
    """The settings of training a classifier or a tagger of sounds."""

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("text_column", "on an audio classifier", meant="label_column")
        yield from super().unread_always()
