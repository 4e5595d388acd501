"""The data2vec 1.0 vision checkpoints, which BEiT's code wrote. Their sizes are only in the shapes of their tensors."""

import argparse
import json
import math

from transformers import BaseImageProcessor

from ...data.processors import make_image_processor
from ...errors import UserError
from ...models.configuration import D2VConfig
from ...models.configuration_vision import D2VVisionConfig
from ..interface import Converter, Weights
from ..positions import CLASS_TOKEN, POSITION_TABLE, fold_class_position
from ..settings import Fields, ForeignSettings, make_config, required, section
from ..source import Source
from ..tensor_names import LAYER, TIMM_BLOCK, TIMM_HEAD, Tensors, head_in, nested, rename

BLOCK = TIMM_BLOCK | {
    "attn.q_bias": "q.bias",
    "attn.v_bias": "v.bias",
    "attn.relative_position_bias_table": "attention_bias.table",
    "gamma_1": "attention_scale",
    "gamma_2": "output_scale",
}
TENSORS = {
    "patch_embed.proj": "d2v.frontend.projection",
    "mask_token": "d2v.mask_token",
    "cls_token": CLASS_TOKEN,
    "pos_embed": POSITION_TABLE,
    "rel_pos_bias.relative_position_bias_table": "d2v.encoder.attention_bias.table",
    **nested("blocks.#", LAYER, BLOCK),
    "norm": "d2v.encoder.norm",
    "lm_head": "predictor.projection.0",
    **TIMM_HEAD,
}
SETTINGS = {
    "drop_path_rate": ("drop_path", 0.1),
    "attention_dropout": ("attn_drop_rate", 0.0),
    "mask_length": ("min_mask_patches_per_block", 16),
    "loss_beta": ("l1_beta", 2.0),
    "ema_end_decay": ("ema_decay", 0.9998),
    "ema_anneal_end_step": ("ema_start_at", 0),
}
SUPPORTED_IN_PRETRAINING = {
    "layer_results": "end",
    "target_batch_norm": False,
    "target_instance_norm": False,
    "post_target_instance_norm": False,
    "var_w0": 0,
    "var_w1": 0,
}
_FIRST_BLOCK = "d2v.encoder.layers.0"


class BeitCheckpointConverter(Converter):
    may_lack_mask_token = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        args = source.checkpoint.get("args")
        self.settings = ForeignSettings(vars(args) if isinstance(args, argparse.Namespace) else {})

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return "patch_embed.proj.weight" in _student(source)

    def origin(self) -> str:
        return "a data2vec 1.0 vision checkpoint"

    def weights(self) -> Weights:
        teacher = section(self.source.checkpoint, "model_ema", optional=True)
        return Weights(rename(_student(self.source), TENSORS), teacher=rename(teacher, TENSORS, r"(module\.)?"))

    def adapt(self, tensors: Tensors, config: D2VConfig) -> Tensors:
        return fold_class_position(tensors)

    def config(self, tensors: Tensors) -> D2VConfig:
        fields = self.settings.rename(SETTINGS) | _fields_from_shapes(tensors)
        has_layer_scale = f"{_FIRST_BLOCK}.output_scale" in tensors
        fields["layer_scale_init_value"] = self.settings.get("layer_scale_init_value", 0.1) if has_layer_scale else None
        if head_in(tensors) == "pretraining":
            num_patches = (fields["image_size"] // fields["patch_size"]) ** 2
            fields |= self._objective_fields(fields["num_hidden_layers"], num_patches)
        elif head_in(tensors) == "classifier":
            fields["num_labels"] = len(required(tensors, "classifier.weight"))
            fields["pooling"] = "cls" if fields["encoder_norm"] else "mean"
        return make_config(D2VVisionConfig, fields)

    def _objective_fields(self, num_layers: int, num_patches: int) -> Fields:
        settings = self.settings
        settings.require(SUPPORTED_IN_PRETRAINING)
        anneals = settings.get("ema_start_at")
        fields = {
            "average_top_k_layers": self._num_target_layers(num_layers),
            "target_feature": "block",
            "target_layer_norms": [] if settings.get("no_target_layer_norm_last") else ["layer"],
            "target_norms": settings.norms(post_target_layer_norm="layer"),
            "mask_prob": settings.get("num_mask_patches", 0.612 * num_patches) / num_patches,
            "ema_decay": settings.get("ema_decay_init", 0.999) if anneals else settings.get("ema_decay", 0.9998),
            "teacher_shares": [],
        }
        if settings.get("l2_loss"):
            fields["loss_beta"] = 0.0
        return fields

    def _num_target_layers(self, num_layers: int) -> int:
        text = self.settings.get("target_layers", "[]")
        try:
            targets = sorted(json.loads(text))
        except (ValueError, TypeError):
            raise UserError(f"target_layers={text} is not a list of layers") from None
        if targets != list(range(num_layers - len(targets), num_layers)):
            raise UserError(f"target_layers={targets} is not supported, only the top layers")
        return len(targets) or min(6, num_layers)

    def processor(self, config: D2VConfig) -> BaseImageProcessor:
        processor = make_image_processor(config.image_size)
        if not self.settings.get("imagenet_default_mean_and_std", True):
            processor.image_mean = processor.image_std = [0.5] * 3
        return processor

    def unread_settings(self) -> set[str]:
        return self.settings.unread() - {"imagenet_default_mean_and_std"}  # the processor reads that later


def _student(source: Source) -> Tensors:
    """The model's tensors under BEiT's names, which DeepSpeed saves as `module`. Empty if there are none."""
    for key in ("model", "module"):
        if isinstance(source.checkpoint.get(key), dict):
            return source.checkpoint[key]
    return {}


def _fields_from_shapes(tensors: Tensors) -> Fields:
    shared_bias = tensors.get("d2v.encoder.attention_bias.table")
    own_bias = tensors.get(f"{_FIRST_BLOCK}.attention_bias.table")
    bias = own_bias if shared_bias is None else shared_bias
    if bias is None:
        raise UserError("it has no relative position bias, which is the only place that says how many heads it has")
    # The table has a column for each head, and (2 * side - 1) ** 2 rows for patches and 3 for the class token.
    side = (math.isqrt(len(bias) - 3) + 1) // 2
    width, channels, patch_size, _ = tensors["d2v.frontend.projection.weight"].shape
    return {
        "hidden_size": width,
        "num_hidden_layers": sum(name.endswith("fc1.weight") for name in tensors),
        "num_attention_heads": bias.shape[1],
        "intermediate_size": len(required(tensors, f"{_FIRST_BLOCK}.fc1.weight")),
        "num_channels": channels,
        "patch_size": patch_size,
        "image_size": side * patch_size,
        "encoder_norm": "d2v.encoder.norm.weight" in tensors,
        "absolute_positions": "learned" if POSITION_TABLE in tensors else "none",
        "use_shared_relative_position_bias": shared_bias is not None,
        "use_relative_position_bias": own_bias is not None,
        "loss_scale": 1 / width,
    }
