"""The settings of runs on images."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from ...models.configuration_vision import D2VVisionConfig
from ..applicability import Command, Unread
from .base import BelowOne, Counted, PositiveShare, Share
from .tasks import ONLY_FOR_PRETRAINING, Classifier, Pretrain


class Vision(Counted):
    """The settings of every run on images."""

    continuing_recipe = "vision-continue"

    image_column: str | None = Field(default=None, description="The column of the images, if its name is unusual.")
    min_crop_area: PositiveShare = Field(
        default=0.08, description="The least share of an image that the random resized crop keeps."
    )
    horizontal_flip: bool = Field(default=True, description="Mirrors training images at random.")
    color_jitter: BelowOne = Field(default=0, description="The most that brightness, contrast and saturation change.")
    rand_augment: Annotated[float, Field(ge=0, le=10)] = Field(
        default=0, description="RandAugment's magnitude, out of 10. 0 is none."
    )
    random_erasing: Share = Field(default=0, description="The chance that a rectangle of an image becomes noise.")
    eval_crop_ratio: PositiveShare = Field(
        default=0.875,
        description="The share of the shorter side that the centre crop keeps in evaluation. Unless you give it or "
        "another `image_size`, a `--model` keeps its own preprocessing in pretraining and with its own head.",
    )

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("frontend_norm_eps", "on images", meant="layer_norm_eps")
        yield from super().unread_always()

    def unread_for_modality(self, config: D2VVisionConfig, command: Command) -> Iterator[Unread]:
        has_bias = config.use_shared_relative_position_bias or config.use_relative_position_bias
        if config.absolute_positions == "none" and not has_bias:
            yield Unread("position_grid", "on a model without positions")


class VisionPretrain(Pretrain, Vision):
    """The settings of pretraining on images."""


class VisionClassifier(Classifier, Vision):
    """The settings of training a classifier of images."""

    @classmethod
    def unread_always(cls) -> Iterator[Unread]:
        yield Unread("mask_noise_std", ONLY_FOR_PRETRAINING)
        yield from super().unread_always()

    def unread_for_modality(self, config: D2VVisionConfig, command: Command) -> Iterator[Unread]:
        yield from super().unread_for_modality(config, command)
        if not self.mixup_alpha and not self.cutmix_alpha:
            yield Unread("mixup_prob", "without --mixup_alpha or --cutmix_alpha")
        if config.pooling == "mean" and config.norm_first:
            yield Unread("encoder_norm", "with mean pooling, which has a norm of its own")
