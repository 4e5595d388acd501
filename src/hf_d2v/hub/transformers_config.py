"""How the configs of transformers' models correspond to ours, in both directions."""

from typing import Any

from .foreign_settings import ForeignSettings

MODALITIES = {
    **dict.fromkeys(["data2vec-audio", "wav2vec2", "hubert"], "audio"),
    **dict.fromkeys(["data2vec-text", "roberta", "xlm-roberta"], "text"),
    **dict.fromkeys(["data2vec-vision", "vit"], "vision"),
}
_SIZES = "hidden_size num_hidden_layers num_attention_heads intermediate_size layer_norm_eps initializer_range"
_BERT = {"hidden_dropout": "hidden_dropout_prob", "attention_dropout": "attention_probs_dropout_prob"}


def _same(names: str) -> dict[str, str]:
    return {name: name for name in f"{_SIZES} id2label label2id problem_type {names}".split()}


# our field: their field
FIELDS = {
    "audio": _same(
        "conv_dim conv_kernel conv_stride conv_bias num_conv_pos_embeddings conv_pos_kernel_size layerdrop vocab_size "
        "num_conv_pos_embedding_groups hidden_dropout attention_dropout activation_dropout feat_proj_dropout "
        "final_dropout mask_time_prob mask_time_length mask_feature_prob mask_feature_length pad_token_id "
        "use_weighted_layer_sum classifier_proj_size"
    ),
    "text": _same("vocab_size max_position_embeddings type_vocab_size pad_token_id bos_token_id eos_token_id") | _BERT,
    "vision": _same(
        "image_size patch_size num_channels drop_path_rate layer_scale_init_value use_relative_position_bias "
        "use_shared_relative_position_bias"
    )
    | _BERT,
}
_FIXED = {
    **{"hidden_act": "gelu", "feat_extract_activation": "gelu", "add_adapter": False, "adapter_attn_dim": None},
    **{"conv_pos_batch_norm": False, "is_decoder": False, "position_embedding_type": "absolute"},
}


def our_fields(stock: dict[str, Any]) -> dict[str, Any]:
    """`stock` has every field of its class, the defaults included."""
    settings, kind = ForeignSettings(stock), stock["model_type"]
    settings.require(_FIXED)
    get, modality = settings.get, MODALITIES[kind]
    fields = {ours: stock[theirs] for ours, theirs in FIELDS[modality].items() if stock.get(theirs) is not None}
    fields["frontend_norm_eps"] = stock["layer_norm_eps"]
    if modality == "text":
        offset, dropout = stock["pad_token_id"] + 1, get("classifier_dropout", stock["hidden_dropout_prob"])
        return fields | {
            "position_offset": offset,
            "final_dropout": dropout,
            "projection_sizes": [2 * stock["hidden_size"]],
        }
    if modality == "vision":
        mean = get("use_mean_pooling", False)
        return fields | {
            "absolute_positions": "learned" if get("use_absolute_position_embeddings", True) else "none",
            "use_shared_relative_position_bias": get("use_shared_relative_position_bias", False),
            "layer_scale_init_value": get("layer_scale_init_value") or None,
            "drop_path_rate": get("drop_path_rate", 0.0),
            "encoder_norm": not mean,
            "pooling": "mean" if mean else "cls",
            "loss_scale": 1 / stock["hidden_size"],
        }
    if not get("apply_spec_augment", True):
        fields |= {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
    if kind == "data2vec-audio":
        return fields
    return fields | {
        "norm_first": stock["do_stable_layer_norm"],
        "feat_extract_norm": stock["feat_extract_norm"],
        "feat_proj_layer_norm": get("feat_proj_layer_norm", True),
        # One wide convolution with no norm, whose kernel has the name of data2vec's depth.
        "conv_pos_kernel_size": stock["num_conv_pos_embeddings"],
        "num_conv_pos_embeddings": 1,
        "conv_pos_norm": False,
    }


def obstacles(config: Any, head: str) -> list[str]:
    """What a model has that transformers' data2vec classes cannot compute."""
    needed: dict[str, Any] = {"deepnorm": False, "norm_first": config.modality == "vision"}
    if config.modality == "vision":
        needed["num_class_tokens"] = 1
    else:
        needed |= {"layer_scale_init_value": None, "num_class_tokens": 0, "encoder_norm": config.modality == "audio"}
        needed["frontend_norm_eps"] = config.layer_norm_eps
    if config.modality == "text":
        needed["position_offset"] = config.pad_token_id + 1
    elif config.modality == "audio":
        needed |= {"num_mel_bins": 0, "use_alibi": False, "feat_extract_norm": "layer", "conv_pos_norm": True}
        needed |= {"feat_proj_layer_norm": True} | ({"pooling": "mean"} if head == "classifier" else {})
    return [
        f"{name} is {own}, not {value}" for name, value in needed.items() if (own := getattr(config, name)) != value
    ]


def their_fields(config: Any, has_mask_token: bool) -> dict[str, Any]:
    fields = {theirs: getattr(config, ours) for ours, theirs in FIELDS[config.modality].items()}
    if config.modality == "text":
        return fields | {"type_vocab_size": config.type_vocab_size or 1, "classifier_dropout": config.final_dropout}
    if config.modality == "vision":
        return fields | {
            "use_absolute_position_embeddings": config.absolute_positions != "none",
            "layer_scale_init_value": config.layer_scale_init_value or 0.0,
            "use_mean_pooling": not config.encoder_norm,
            "use_mask_token": has_mask_token,
        }
    # Their model has a mask token only if it masks something, and 0.05 is their default.
    return fields | {
        "mask_time_prob": config.mask_time_prob or (0.05 if has_mask_token and not config.mask_feature_prob else 0.0),
        "classifier_proj_size": config.classifier_proj_size or config.hidden_size,
    }
