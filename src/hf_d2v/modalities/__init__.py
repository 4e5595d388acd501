"""Audio, images and text. Code elsewhere asks a `Modality`, or the `Inputs` that it makes, and never which it has."""

from typing import Any

from transformers import PreTrainedConfig

from ..data.inputs import Inputs
from .audio.modality import AudioModality
from .base import Modality
from .image.modality import ImageModality
from .text.modality import TextModality

# By a config's `modality`. `hf-d2v check` tries them in this order.
MODALITIES: dict[str, Modality] = {
    "audio": AudioModality(),
    "vision": ImageModality(),
    "text": TextModality(),
}


def inputs_for(config: PreTrainedConfig, processor: Any = None) -> Inputs:
    """What loads and pads the examples of a model with this config, and with this tokenizer or image processor."""
    return MODALITIES[config.modality].inputs_class(config, processor)
