"""The config class of each modality, and the model class of each head."""

from typing import Any

from transformers import (
    AutoModel,
    AutoModelForAudioClassification,
    AutoModelForCTC,
    AutoModelForImageClassification,
    AutoModelForPreTraining,
    AutoModelForSequenceClassification,
)

from .configuration_audio import D2VAudioConfig
from .configuration_text import D2VTextConfig
from .configuration_vision import D2VVisionConfig

CONFIGS: dict[str, Any] = {config.modality: config for config in (D2VAudioConfig, D2VVisionConfig, D2VTextConfig)}
_HEADS = {
    AutoModel: "encoder",
    AutoModelForPreTraining: "pretraining",
    AutoModelForCTC: "ctc",
    AutoModelForAudioClassification: "classifier",
    AutoModelForImageClassification: "classifier",
    AutoModelForSequenceClassification: "classifier",
}


def model_classes(config: Any) -> dict[str, Any]:
    """By head: `encoder`, `pretraining`, `ctc` or `classifier`."""
    return {
        head: auto._model_mapping[type(config)] for auto, head in _HEADS.items() if auto.__name__ in config.auto_models
    }


def head_of(config: Any) -> str:
    """The head that a saved model has."""
    saved = config.architectures or []
    return next((head for head, model in model_classes(config).items() if model.__name__ in saved), "encoder")
