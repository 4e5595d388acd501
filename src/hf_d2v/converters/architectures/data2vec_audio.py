"""transformers' data2vec for audio, in and out. It is wav2vec 2.0 with a stack of position convolutions."""

import torch

from ...models.configuration import D2VConfig
from ..interface import TwoWayConverter
from ..settings import Fields
from ..tensor_names import Tensors
from ..transformers_base import same_names
from .wav2vec2 import FIELDS, TENSORS_BUT_POSITIONS, Wav2Vec2FamilyConverter

_DEFAULT_MASK_TIME_PROB = 0.05  # the stock config's


class Data2VecAudioConverter(Wav2Vec2FamilyConverter, TwoWayConverter):
    model_types = ("data2vec-audio",)
    base_prefixes = ("data2vec_audio",)
    field_table = FIELDS | same_names("num_conv_pos_embeddings", "conv_pos_kernel_size")
    base_table = TENSORS_BUT_POSITIONS | {"encoder.pos_conv_embed.layers.#.conv": "d2v.encoder.positions.convs.#"}
    stock_classes = {
        "encoder": "Data2VecAudioModel",
        "ctc": "Data2VecAudioForCTC",
        "classifier": "Data2VecAudioForSequenceClassification",
    }

    @classmethod
    def needed_fields(cls, config: D2VConfig, head: str) -> Fields:
        needed = {
            "deepnorm": False,
            "norm_first": False,
            "layer_scale_init_value": None,
            "num_class_tokens": 0,
            "encoder_norm": True,
            "frontend_norm_eps": config.layer_norm_eps,
            "num_mel_bins": 0,
            "use_alibi": False,
            "feat_extract_norm": "layer",
            "conv_pos_norm": True,
            "feat_proj_layer_norm": True,
        }
        if head == "classifier":
            needed["pooling"] = "mean"
        return needed

    @classmethod
    def stock_fields(cls, config: D2VConfig, has_mask_token: bool) -> Fields:
        fields = cls.to_stock_fields(config)
        fields["classifier_proj_size"] = config.classifier_proj_size or config.hidden_size
        if has_mask_token and not _masks(config):  # the stock model has a mask token only if it masks something
            fields["mask_time_prob"] = _DEFAULT_MASK_TIME_PROB
        return fields

    @classmethod
    def stock_tensors(cls, tensors: Tensors, config: D2VConfig, head: str) -> Tensors:
        tensors = dict(tensors)
        if _masks(config):
            tensors.setdefault("d2v.mask_token", torch.zeros(config.hidden_size))
        if head == "classifier":  # the stock one always has a projector
            tensors.setdefault("projector.weight", torch.eye(config.hidden_size))
            tensors.setdefault("projector.bias", torch.zeros(config.hidden_size))
        return cls.to_stock_names(tensors, head)


def _masks(config: D2VConfig) -> bool:
    return config.mask_time_prob > 0 or config.mask_feature_prob > 0
