"""data2vec for Hugging Face. Importing the package registers its models with the Auto classes."""

from importlib import import_module
from typing import Any

import transformers

from . import acceleration
from .models.configuration_audio import D2VAudioConfig
from .models.configuration_seq2seq import D2VAudioSeq2SeqConfig
from .models.configuration_text import D2VTextConfig
from .models.configuration_vision import D2VVisionConfig
from .models.modeling_audio import (
    D2VAudioForCTC,
    D2VAudioForPreTraining,
    D2VAudioForSequenceClassification,
    D2VAudioModel,
)
from .models.modeling_seq2seq import D2VAudioForSpeechSeq2Seq
from .models.modeling_text import D2VTextForPreTraining, D2VTextForSequenceClassification, D2VTextModel
from .models.modeling_vision import D2VVisionForImageClassification, D2VVisionForPreTraining, D2VVisionModel
from .models.registry import ALL_CONFIGS
from .models.tokenization_d2v import D2VCTCTokenizer

for _config in ALL_CONFIGS:
    transformers.AutoConfig.register(_config.model_type, _config)
    for _auto, _model in _config.auto_models.items():
        getattr(transformers, _auto).register(_config, globals()[_model])
transformers.AutoTokenizer.register(D2VAudioConfig, D2VCTCTokenizer)
acceleration.install()

# Loaded on first use, so that the models work where datasets, evaluate or soundfile are missing.
_SUBPACKAGES = ("data", "hub", "inference", "metrics", "recipes", "training")
_LAZY = {
    "CTCMetrics": "tasks.ctc",
    "ClassificationMetrics": "tasks.classification",
    "D2VDataCollatorForCTC": "data.batching.collators",
    "D2VDataCollatorForClassification": "data.batching.collators",
    "D2VDataCollatorForPreTraining": "data.batching.collators",
    "Predictor": "inference.predictor",
    "UserError": "errors",
    "build_lm": "inference.kneser_ney",
    "build_processor": "data.text.vocabulary",
    "check_data": "data.inspection",
    "convert": "hub.conversion",
    "export": "hub.exporting",
    "finetune": "tasks.commands",
    "keep_freed_memory": "training.hardware",
    "load_audio": "data.audio.waveforms",
    "load_corpus": "data.loading",
    "load_image": "data.images.decoding",
    "pretrain": "tasks.commands",
    "publish": "hub.publishing",
    "recipe_config": "recipes",
    "report": "reporting.page",
    "tune_lm": "inference.lm_tuning",
}

__all__ = [
    "D2VAudioConfig",
    "D2VAudioForCTC",
    "D2VAudioForPreTraining",
    "D2VAudioForSequenceClassification",
    "D2VAudioForSpeechSeq2Seq",
    "D2VAudioModel",
    "D2VAudioSeq2SeqConfig",
    "D2VTextConfig",
    "D2VTextForPreTraining",
    "D2VTextForSequenceClassification",
    "D2VTextModel",
    "D2VVisionConfig",
    "D2VVisionForImageClassification",
    "D2VVisionForPreTraining",
    "D2VVisionModel",
]
__all__ += _LAZY


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    if name in _LAZY:
        return getattr(import_module(f".{_LAZY[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
