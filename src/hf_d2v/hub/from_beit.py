"""Reads the 1.0 vision checkpoints, which BEiT's code wrote. Their sizes are only in the shapes of their tensors."""

import json
import math
from typing import Any

from ..data.processors import make_image_processor
from ..errors import UserError
from ..models.configuration_vision import D2VVisionConfig
from .assembly import assemble, head_in, rename
from .foreign_settings import ForeignSettings
from .saved import SavedModel
from .stored import Stored
from .tensor_names import BEIT

_SETTINGS = {
    "drop_path_rate": ("drop_path", 0.1),
    "attention_dropout": ("attn_drop_rate", 0.0),
    "mask_length": ("min_mask_patches_per_block", 16),
    "loss_beta": ("l1_beta", 2.0),
    "ema_end_decay": ("ema_decay", 0.9998),
    "ema_anneal_end_step": ("ema_start_at", 0),
}
_FIXED_IN_PRETRAINING = {
    **{"layer_results": "end", "target_batch_norm": False, "target_instance_norm": False},
    **{"post_target_instance_norm": False, "var_w0": 0, "var_w1": 0},
}


def read_beit(stored: Stored, checkpoint: dict[str, Any]) -> SavedModel:
    weights = rename(checkpoint.get("model") or checkpoint["module"], BEIT)
    settings = ForeignSettings(getattr(checkpoint.get("args"), "__dict__", None))
    get, blocks = settings.get, "d2v.encoder.layers."
    width, channels, patch, _ = weights["d2v.frontend.projection.weight"].shape
    layers = sum(name.endswith("fc1.weight") for name in weights)
    shared, own = weights.get("d2v.encoder.attention_bias.table"), weights.get(f"{blocks}0.attention_bias.table")
    if (table := own if shared is None else shared) is None:
        raise UserError("it has no relative position bias, which is the only place that says how many heads it has")
    side = (math.isqrt(len(table) - 3) + 1) // 2
    fields = settings.rename(_SETTINGS) | {
        **{"hidden_size": width, "num_channels": channels, "patch_size": patch, "image_size": side * patch},
        **{"num_hidden_layers": layers, "num_attention_heads": table.shape[1], "loss_scale": 1 / width},
        "intermediate_size": len(weights[f"{blocks}0.fc1.weight"]),
        "layer_scale_init_value": get("layer_scale_init_value", 0.1) if f"{blocks}0.output_scale" in weights else None,
        "encoder_norm": "d2v.encoder.norm.weight" in weights,
        "absolute_positions": "learned" if "d2v.encoder.positions.table" in weights else "none",
        "use_shared_relative_position_bias": shared is not None,
        "use_relative_position_bias": own is not None,
    }
    if head_in(weights) == "pretraining":
        fields |= _objective(settings, layers, side)
    elif head_in(weights) == "classifier":
        fields |= {
            "num_labels": len(weights["classifier.weight"]),
            "pooling": "cls" if fields["encoder_norm"] else "mean",
        }
    processor = make_image_processor(side * patch)
    if not get("imagenet_default_mean_and_std", True):
        processor.image_mean = processor.image_std = [0.5] * 3
    return assemble(
        stored,
        "a data2vec 1.0 vision checkpoint",
        D2VVisionConfig(**fields),
        weights,
        lambda: processor,
        teacher=rename(checkpoint.get("model_ema") or {}, BEIT, r"(module\.)?"),
        unread=settings.unread(),
        may_lack_mask_token=head_in(weights) != "pretraining",
    )


def _objective(settings: ForeignSettings, layers: int, side: int) -> dict[str, Any]:
    settings.require(_FIXED_IN_PRETRAINING)
    get = settings.get
    targets = sorted(json.loads(get("target_layers", "[]"))) or list(range(max(0, layers - 6), layers))
    if targets != list(range(layers - len(targets), layers)):
        raise UserError(f"target_layers={targets} is not supported, only the top layers")
    return {
        "average_top_k_layers": len(targets),
        "target_feature": "block",
        "target_layer_norms": [] if get("no_target_layer_norm_last") else ["layer"],
        "target_norms": settings.norms(post_target_layer_norm="layer"),
        "mask_prob": get("num_mask_patches", 0.612 * side**2) / side**2,
        "ema_decay": get("ema_decay_init", 0.999) if get("ema_start_at") else get("ema_decay", 0.9998),
        "teacher_shares": [],
    } | ({"loss_beta": 0.0} if get("l2_loss") else {})
