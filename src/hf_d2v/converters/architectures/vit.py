"""transformers' ViT."""

import logging

import transformers
from transformers import BaseImageProcessor

from ...models.configuration import D2VConfig
from ...models.configuration_vision import D2VVisionConfig
from ..positions import CLASS_TOKEN, POSITION_TABLE, fold_class_position
from ..processors import read_image_processor
from ..settings import Fields
from ..tensor_names import LAYER, Tensors, nested
from ..transformers_base import BERT_DROPOUT_FIELDS, COMMON_FIELDS, TransformersConverter, same_names

logger = logging.getLogger(__name__)

FIELDS = COMMON_FIELDS | BERT_DROPOUT_FIELDS | same_names("image_size", "patch_size", "num_channels")
BLOCK = {
    "layernorm_before": "attention_norm",
    "attention.attention.query": "q",
    "attention.attention.key": "k",
    "attention.attention.value": "v",
    "attention.output.dense": "out",
    "layernorm_after": "output_norm",
    "intermediate.dense": "fc1",
    "output.dense": "fc2",
}
TENSORS = {
    "embeddings.patch_embeddings.projection": "d2v.frontend.projection",
    "embeddings.mask_token": "d2v.mask_token",
    "embeddings.cls_token": CLASS_TOKEN,
    "embeddings.position_embeddings": POSITION_TABLE,
    **nested("encoder.layer.#", LAYER, BLOCK),
    "layernorm": "d2v.encoder.norm",
}


class ViTConverter(TransformersConverter):
    model_types = ("vit",)
    base_prefixes = ("vit",)
    config_class = D2VVisionConfig
    field_table = FIELDS
    base_table = TENSORS
    head_table = {"classifier": "classifier"}
    image_processor_family = "ViT"  # for a saved image processor that does not name its class

    def derived_fields(self, tensors: Tensors) -> Fields:
        return {
            "absolute_positions": "learned",
            "use_shared_relative_position_bias": False,
            "layer_scale_init_value": None,
            "drop_path_rate": 0.0,
            "encoder_norm": True,
            "pooling": "cls",
            "loss_scale": 1 / self.stock["hidden_size"],
        }

    def adapt(self, tensors: Tensors, config: D2VConfig) -> Tensors:
        return fold_class_position(tensors)

    def processor(self, config: D2VConfig) -> BaseImageProcessor:
        saved = read_image_processor(self.source.files, self.image_processor_family)
        if saved is not None:
            return saved
        logger.warning("It has no image processor, so it gets its family's, with a mean and a deviation of 0.5.")
        return transformers.ViTImageProcessorPil(size={"height": config.image_size, "width": config.image_size})
