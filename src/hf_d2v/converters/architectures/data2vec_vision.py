"""transformers' data2vec for images, in and out. It is a ViT with BEiT's layer scales and relative positions."""

import torch

from ...models.configuration import D2VConfig
from ...models.positions import resized, sinusoids
from ..interface import TwoWayConverter
from ..positions import CLASS_TOKEN, POSITION_TABLE
from ..settings import Fields
from ..tensor_names import LAYER, Tensors
from ..transformers_base import same_names
from . import vit

_BIAS_TABLE = "relative_position_bias.relative_position_bias_table"
TENSORS = vit.TENSORS | {
    f"encoder.{_BIAS_TABLE}": "d2v.encoder.attention_bias.table",
    f"encoder.layer.#.attention.attention.{_BIAS_TABLE}": f"{LAYER}.attention_bias.table",
    "encoder.layer.#.lambda_1": f"{LAYER}.attention_scale",
    "encoder.layer.#.lambda_2": f"{LAYER}.output_scale",
    "pooler.layernorm": "classifier_norm",
}


class Data2VecVisionConverter(vit.ViTConverter, TwoWayConverter):
    model_types = ("data2vec-vision",)
    base_prefixes = ("data2vec_vision",)
    field_table = vit.FIELDS | same_names(
        "drop_path_rate", "use_relative_position_bias", "use_shared_relative_position_bias"
    )
    base_table = TENSORS
    image_processor_family = "Beit"
    stock_classes = {"encoder": "Data2VecVisionModel", "classifier": "Data2VecVisionForImageClassification"}

    def keeps_pooler(self) -> bool:
        """It is only a norm, which in our model belongs to the classifier."""
        return self.keeps_head

    def derived_fields(self, tensors: Tensors) -> Fields:
        mean_pooling = self.stock["use_mean_pooling"]
        return {
            "absolute_positions": "learned" if self.stock["use_absolute_position_embeddings"] else "none",
            "layer_scale_init_value": self.stock["layer_scale_init_value"] or None,
            "encoder_norm": not mean_pooling,
            "pooling": "mean" if mean_pooling else "cls",
            "loss_scale": 1 / self.stock["hidden_size"],
        }

    @classmethod
    def needed_fields(cls, config: D2VConfig, head: str) -> Fields:
        return {"deepnorm": False, "norm_first": True, "num_class_tokens": 1}

    @classmethod
    def stock_fields(cls, config: D2VConfig, has_mask_token: bool) -> Fields:
        return cls.to_stock_fields(config) | {
            "use_absolute_position_embeddings": config.absolute_positions != "none",
            "layer_scale_init_value": config.layer_scale_init_value or 0.0,
            "use_mean_pooling": not config.encoder_norm,
            "use_mask_token": has_mask_token,
        }

    @classmethod
    def stock_tensors(cls, tensors: Tensors, config: D2VConfig, head: str) -> Tensors:
        tensors = tensors | _positions_for_image_size(tensors, config)
        patch_shape = (config.num_channels, config.patch_size, config.patch_size)
        tensors["d2v.frontend.projection.weight"] = tensors["d2v.frontend.projection.weight"].unflatten(1, patch_shape)
        for token in (CLASS_TOKEN, "d2v.mask_token"):
            if token in tensors:
                tensors[token] = tensors[token].view(1, 1, -1)
        renamed = cls.to_stock_names(tensors, head)
        # A bias on the keys changes no attention weight, and the stock model has none.
        return {name: tensor for name, tensor in renamed.items() if not name.endswith("key.bias")}


def _positions_for_image_size(tensors: Tensors, config: D2VConfig) -> Tensors:
    """The position tables at the size of the images. Our model resizes them as it runs, and the stock one does not."""
    grid, side, width = config.position_grid, config.image_size // config.patch_size, config.hidden_size
    tables = {}
    for name, table in tensors.items():
        if name.endswith("attention_bias.table"):
            between_patches, of_class_token = table[:-3], table[-3:]
            tables[name] = torch.cat([resized(between_patches, 2 * grid - 1, 2 * side - 1), of_class_token])
    if config.absolute_positions == "none":
        return tables
    if config.absolute_positions == "learned":
        of_patches = resized(tensors[POSITION_TABLE], grid, side)
    else:
        of_patches = sinusoids(side, side, width, grid)
    tables[POSITION_TABLE] = torch.cat([torch.zeros(1, width), of_patches])[None]  # the first row is the class token's
    return tables
