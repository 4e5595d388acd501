"""transformers' wav2vec 2.0 (XLS-R's pre-norm form too) and HuBERT, which have the same network."""

import logging

from transformers import Wav2Vec2Processor

from ...models.configuration import D2VConfig
from ...models.configuration_audio import D2VAudioConfig
from ...models.registry import head_of
from ..processors import read_ctc_processor
from ..settings import Fields, required, section
from ..tensor_names import LAYER, Tensors, nested
from ..transformers_base import COMMON_FIELDS, TransformersConverter, same_names

logger = logging.getLogger(__name__)

FIELDS = COMMON_FIELDS | same_names(
    "conv_dim",
    "conv_kernel",
    "conv_stride",
    "conv_bias",
    "num_conv_pos_embedding_groups",
    "layerdrop",
    "hidden_dropout",
    "attention_dropout",
    "activation_dropout",
    "feat_proj_dropout",
    "final_dropout",
    "mask_time_prob",
    "mask_time_length",
    "mask_feature_prob",
    "mask_feature_length",
    "vocab_size",
    "pad_token_id",
    "use_weighted_layer_sum",
    "classifier_proj_size",
)
BLOCK = {
    "attention.q_proj": "q",
    "attention.k_proj": "k",
    "attention.v_proj": "v",
    "attention.out_proj": "out",
    "layer_norm": "attention_norm",
    "feed_forward.intermediate_dense": "fc1",
    "feed_forward.output_dense": "fc2",
    "final_layer_norm": "output_norm",
}
TENSORS_BUT_POSITIONS = {
    "feature_extractor.conv_layers.#.conv": "d2v.frontend.convs.#",
    "feature_extractor.conv_layers.#.layer_norm": "d2v.frontend.conv_norms.#",
    "feature_projection.layer_norm": "d2v.frontend.norm",
    "feature_projection.projection": "d2v.frontend.projection",
    "masked_spec_embed": "d2v.mask_token",
    "encoder.layer_norm": "d2v.encoder.norm",
    **nested("encoder.layers.#", LAYER, BLOCK),
}
_POSITION_CONV = "d2v.encoder.positions.convs.0"
# The gain and the direction of a weight-normalised layer, as older and newer versions of torch name them.
_WEIGHT_NORM_NAMES = [
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
]


class Wav2Vec2FamilyConverter(TransformersConverter):
    """What the models that descend from wav2vec 2.0 share: heads, feature extractor and CTC tokenizer."""

    config_class = D2VAudioConfig
    head_table = same_names("lm_head", "projector", "classifier", "layer_weights")

    def derived_fields(self, tensors: Tensors) -> Fields:
        fields = self._feature_extractor_fields()
        if not self.stock.get("apply_spec_augment", True):
            fields |= {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
        if "classifier.weight" not in tensors:
            fields |= {"classifier_proj_size": None, "use_weighted_layer_sum": False}
        blank_id = self._blank_id() if "lm_head.weight" in tensors else None
        if blank_id is not None:
            fields["pad_token_id"] = blank_id
        return fields

    def _feature_extractor_fields(self) -> Fields:
        files = self.source.files
        extractor = files.json("preprocessor_config.json")
        if not extractor:
            extractor = section(files.json("processor_config.json") or {}, "feature_extractor", optional=True)
        if not extractor:
            logger.warning("It has no feature extractor, so it is taken to read standardised audio at 16 kHz.")
        return {name: extractor[name] for name in ("sampling_rate", "do_normalize") if name in extractor}

    def _blank_id(self) -> int | None:
        """The id of the tokenizer's padding token. It is the blank in decoding, whatever the config says."""
        token = (self.source.files.json("tokenizer_config.json") or {}).get("pad_token", "<pad>")
        if isinstance(token, dict):
            token = required(token, "content")
        return (self.source.files.json("vocab.json") or {}).get(str(token))

    def processor(self, config: D2VConfig) -> Wav2Vec2Processor | None:
        return read_ctc_processor(self.source.files, config) if head_of(config) == "ctc" else None


class Wav2Vec2Converter(Wav2Vec2FamilyConverter):
    model_types = ("wav2vec2", "hubert")
    base_prefixes = ("wav2vec2", "hubert")
    field_table = FIELDS | same_names("feat_extract_norm", "feat_proj_layer_norm")
    base_table = TENSORS_BUT_POSITIONS | {"encoder.pos_conv_embed.conv": _POSITION_CONV}

    def derived_fields(self, tensors: Tensors) -> Fields:
        return super().derived_fields(tensors) | {
            "norm_first": self.stock["do_stable_layer_norm"],
            # One wide convolution with no norm. Their name for its kernel size is ours for the number of convolutions.
            "conv_pos_kernel_size": self.stock["num_conv_pos_embeddings"],
            "num_conv_pos_embeddings": 1,
            "conv_pos_norm": False,
        }

    def adapt(self, tensors: Tensors, config: D2VConfig) -> Tensors:
        """Multiplies out the weight norm of the position convolution."""
        adapted = dict(tensors)
        for gain_name, direction_name in _WEIGHT_NORM_NAMES:
            gain = adapted.pop(f"{_POSITION_CONV}.{gain_name}", None)
            if gain is not None:
                direction = required(adapted, f"{_POSITION_CONV}.{direction_name}")
                del adapted[f"{_POSITION_CONV}.{direction_name}"]
                adapted[f"{_POSITION_CONV}.weight"] = gain * direction / direction.norm(dim=(0, 1), keepdim=True)
        return adapted
