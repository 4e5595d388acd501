"""data2vec for Hugging Face. Importing the package registers its models with the Auto classes."""

from importlib import import_module
from typing import Any

from transformers import AutoConfig, AutoModel, AutoModelForCTC, AutoModelForPreTraining, AutoTokenizer

from .models.configuration import D2VAudioConfig
from .models.modeling_audio import D2VAudioForCTC, D2VAudioForPreTraining, D2VAudioModel
from .models.tokenization import D2VCTCTokenizer

AutoConfig.register(D2VAudioConfig.model_type, D2VAudioConfig)
AutoModel.register(D2VAudioConfig, D2VAudioModel)
AutoModelForPreTraining.register(D2VAudioConfig, D2VAudioForPreTraining)
AutoModelForCTC.register(D2VAudioConfig, D2VAudioForCTC)
AutoTokenizer.register(D2VAudioConfig, D2VCTCTokenizer)

# Loaded on first use, so that the models work where datasets, evaluate or soundfile are missing.
_SUBPACKAGES = ("data", "hub", "inference", "metrics", "recipes", "training")
_LAZY = {
    "CTCMetrics": "training.ctc_monitor",
    "D2VDataCollatorForCTC": "data.collators",
    "D2VDataCollatorForPreTraining": "data.collators",
    "Predictor": "inference.predictor",
    "UserError": "errors",
    "build_processor": "data.vocabulary",
    "convert": "hub.conversion",
    "finetune": "training.finetuning",
    "keep_freed_memory": "training.hardware",
    "load_audio": "data.audio",
    "load_corpus": "data.sources",
    "pretrain": "training.pretraining",
    "recipe_config": "recipes",
}

__all__ = ["D2VAudioConfig", "D2VAudioForCTC", "D2VAudioForPreTraining", "D2VAudioModel"]
__all__ += _LAZY


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    if name in _LAZY:
        return getattr(import_module(f".{_LAZY[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
