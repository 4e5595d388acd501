"""The config class of each modality, and the model class of each head."""

from typing import Any

import transformers

from .configuration_audio import D2VAudioConfig
from .configuration_seq2seq import D2VAudioSeq2SeqConfig
from .configuration_text import D2VTextConfig
from .configuration_vision import D2VVisionConfig
from .heads import HEADS

CONFIGS: dict[str, Any] = {config.modality: config for config in (D2VAudioConfig, D2VVisionConfig, D2VTextConfig)}
ALL_CONFIGS: list[Any] = [*CONFIGS.values(), D2VAudioSeq2SeqConfig]


def config_class(modality: str, head: str) -> Any:
    return D2VAudioSeq2SeqConfig if head == "seq2seq" else CONFIGS[modality]


def model_classes(config: Any) -> dict[str, Any]:
    """By head: `encoder`, `pretraining`, `ctc`, `seq2seq` or `classifier`."""
    return {
        name: getattr(transformers, auto)._model_mapping[type(config)]
        for name, head in HEADS.items()
        for auto in head.auto_classes
        if auto in config.auto_models
    }


def head_of(config: Any) -> str:
    """The head that a saved model has."""
    saved = config.architectures or []
    return next((head for head, model in model_classes(config).items() if model.__name__ in saved), "encoder")
