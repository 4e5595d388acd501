"""transformers' data2vec for text, in and out. It is RoBERTa under another name."""

import torch

from ...models.configuration import D2VConfig
from ..interface import TwoWayConverter
from ..settings import Fields
from ..tensor_names import Tensors
from .roberta import RobertaConverter


class Data2VecTextConverter(RobertaConverter, TwoWayConverter):
    model_types = ("data2vec-text",)
    base_prefixes = ("data2vec_text",)
    stock_classes = {"encoder": "Data2VecTextModel", "classifier": "Data2VecTextForSequenceClassification"}

    @classmethod
    def needed_fields(cls, config: D2VConfig, head: str) -> Fields:
        return {
            "deepnorm": False,
            "norm_first": False,
            "layer_scale_init_value": None,
            "encoder_norm": False,
            "frontend_norm_eps": config.layer_norm_eps,
            "position_offset": config.pad_token_id + 1,
        }

    @classmethod
    def stock_fields(cls, config: D2VConfig, has_mask_token: bool) -> Fields:
        return cls.to_stock_fields(config) | {
            "type_vocab_size": config.type_vocab_size or 1,
            "classifier_dropout": config.final_dropout,
        }

    @classmethod
    def stock_tensors(cls, tensors: Tensors, config: D2VConfig, head: str) -> Tensors:
        no_token_types = {"d2v.frontend.types.weight": torch.zeros(1, config.hidden_size)}
        return cls.to_stock_names(no_token_types | tensors, head)
