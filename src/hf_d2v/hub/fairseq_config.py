"""fairseq's settings as our config's fields. Absent keys take fairseq's defaults."""

import ast
from typing import Any

from ..errors import UserError
from . import eat
from .foreign_settings import ForeignSettings

WAVEFORM_SPEC = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2"
Fields = dict[str, Any]

# our field: (their key, their default)
_ALL = {
    "attention_dropout": ("attention_dropout", 0.1),
    "activation_dropout": ("activation_dropout", 0.0),
    "feat_proj_dropout": ("dropout_input", 0.0),
    "average_top_k_layers": ("average_top_k_layers", 8),
    "loss_beta": ("loss_beta", 0.0),
    "loss_scale": ("loss_scale", None),
    "ema_decay": ("ema_decay", 0.999),
    "ema_end_decay": ("ema_end_decay", 0.9999),
}
_V1_AUDIO = {
    "hidden_size": ("encoder_embed_dim", 768),
    "num_hidden_layers": ("encoder_layers", 12),
    "num_attention_heads": ("encoder_attention_heads", 12),
    "intermediate_size": ("encoder_ffn_embed_dim", 3072),
    "hidden_dropout": ("dropout", 0.1),
    "layerdrop": ("encoder_layerdrop", 0.0),
    "conv_bias": ("conv_bias", False),
    "feature_grad_mult": ("feature_grad_mult", 1.0),
    "mask_prob": ("mask_prob", 0.65),
    "mask_length": ("mask_length", 10),
}
_V1_TEXT = {
    "hidden_size": ("embed_dim", 512),
    "num_hidden_layers": ("layers", 6),
    "num_attention_heads": ("attention_heads", 8),
    "intermediate_size": ("ffn_embed_dim", 2048),
    "hidden_dropout": ("dropout", 0.1),
    "layerdrop": ("layerdrop", 0.0),
}
_V1_TEXT_TASK = {
    "mask_prob": ("mask_prob", 0.15),
    "mask_length": ("mask_multiple_length", 1),
    "random_token_prob": ("random_token_prob", 0.1),
    "leave_unmasked_prob": ("leave_unmasked_prob", 0.1),
}
_V2 = {
    "hidden_size": ("embed_dim", 768),
    "num_attention_heads": ("num_heads", 12),
    "layer_norm_eps": ("norm_eps", 1e-6),
    "num_class_tokens": ("num_extra_tokens", 0),
    "hidden_dropout": ("encoder_dropout", 0.1),
    "layerdrop": ("layerdrop", 0.0),
    "drop_path_rate": ("end_drop_path_rate", 0.0),
    "num_views": ("clone_batch", 1),
    "mask_prob": ("mask_prob", 0.7),
    "mask_length": ("mask_length", 5),
    "mask_prob_adjust": ("mask_prob_adjust", 0.0),
    "inverse_mask": ("inverse_mask", False),
    "mask_noise_std": ("mask_noise_std", 0.01),
    "decoder_size": ("decoder_dim", 384),
    "decoder_groups": ("decoder_groups", 16),
    "decoder_kernel": ("decoder_kernel", 5),
    "decoder_layers": ("decoder_layers", 5),
    "decoder_residual": ("decoder_residual", True),
    "decoder_dropout": ("input_dropout", 0.1),
}
_V2_IMAGE = {"image_size": ("input_size", 224), "patch_size": ("patch_size", 16), "num_channels": ("in_chans", 3)}
_AUDIO_HEAD = {
    "hidden_dropout": ("dropout", 0.0),
    "attention_dropout": ("attention_dropout", 0.0),
    "activation_dropout": ("activation_dropout", 0.0),
    "feat_proj_dropout": ("dropout_input", 0.0),
    "final_dropout": ("final_dropout", 0.0),
    "layerdrop": ("layerdrop", 0.0),
    "mask_time_length": ("mask_length", 10),
    "mask_feature_length": ("mask_channel_length", 10),
}

_POOLING = {"lin_softmax": "linear_softmax", "average": "mean", "average_before": "mean", "mean_pooling": "mean"}
# Where a fine-tuned model keeps the config that it was pretrained with.
_WRAPPERS = {
    "wav2vec_ctc": "w2v_args",
    "audio_classification": "d2v_args",
    "mae_image_classification": "pretrained_model_args",
    "data2vec_text_classification": "pretrained_model_args",
}

_FIXED = {
    "layer_norm_first": False,
    "extractor_mode": "layer_norm",
    "activation_fn": "gelu",
    "layer_type": "transformer",
    "crop_seq_to_multiple": 1,
    "norm_affine": True,
    "conv_pos_pre_ln": False,
    "learned_alibi": False,
    "learned_alibi_scale_per_layer": False,
    "blank_weight": 0,
    "normalize_before": False,
    "learned_pos": True,
    "no_scale_embedding": True,
    "layernorm_embedding": True,
    "no_token_positional_embeddings": False,
    "pooler_activation_fn": "tanh",
}
_FIXED_IN_PRETRAINING = {
    "batch_norm_target_layer": False,
    "group_norm_target_layer": False,
    "end_of_block_targets": False,
    "encoder_zero_mask": True,
    "add_positions_masked": False,
    "add_positions_all": False,
    "shared_decoder": None,
    "transformer_decoder": False,
    "recon_loss": 0,
    "d2v_loss": 1,
}


def parse_conv_spec(spec: str) -> list[tuple[int, int, int]]:
    """Reads a sum of lists of (channels, kernel, stride), some multiplied by a count, without evaluating it."""

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return read(node.left) + read(node.right)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            count, stages = sorted([read(node.left), read(node.right)], key=lambda side: isinstance(side, list))
            if count * len(stages) > 100:
                raise ValueError
            return count * stages
        return ast.literal_eval(node)

    try:
        return [
            (int(width), int(kernel), int(stride)) for width, kernel, stride in read(ast.parse(spec, mode="eval").body)
        ]
    except (SyntaxError, ValueError, TypeError):
        raise UserError(f"the convolution stack {spec!r} is not a list of (channels, kernel, stride)") from None


def translate(cfg: dict[str, Any]) -> tuple[str, Fields, int, set[str]]:
    """The modality, our config's fields, the number of prenet blocks, and the unused keys of `cfg.model`."""
    wrapper = _WRAPPERS.get(cfg["model"].get("_name"))
    head = ForeignSettings(cfg["model"]) if wrapper else None
    pretraining = head.get(wrapper, {}) if head and wrapper else cfg
    model, task = dict(pretraining["model"]), ForeignSettings(pretraining.get("task"))
    kind, prenet = model.get("_name"), 0
    if kind == "data2vec_multi":
        section = str(model.pop("supported_modality", None) or "audio").lower()
        modality, own = section.replace("image", "vision"), dict(model.pop("modalities")[section])
        if eat.is_eat(own):
            modality = "audio"
        decoder = own.pop("decoder", None) or {}
        own.pop("end_drop_path_rate", None)  # the prenet's
        settings = ForeignSettings(model | own | decoder)
        prenet = settings.get("prenet_depth", 4)
        fields = _version_2(settings, modality, prenet, (pretraining.get("dataset") or {}).get("batch_size") or 1)
    elif kind == "data2vec_audio":
        modality, settings = "audio", ForeignSettings(model)
        fields = _version_1_audio(settings)
    elif kind == "data2vec_text":
        transformer = dict(model.pop("transformer"))
        encoder = transformer.pop("encoder")
        modality, settings = "text", ForeignSettings(model | transformer | encoder)
        fields = _version_1_text(settings, task)
    else:
        raise UserError(f"it holds a {kind} model, which is not data2vec")
    settings.require(_FIXED if head else _FIXED | _FIXED_IN_PRETRAINING)

    fields |= settings.rename(_ALL)
    fields |= {
        "average_top_k_layers": min(fields["average_top_k_layers"], fields["num_hidden_layers"] - prenet),
        "target_layer_norms": settings.norms(instance_norm_target_layer="instance", layer_norm_target_layer="layer"),
        "target_norms": settings.norms(layer_norm_targets="layer", instance_norm_targets="instance"),
        "ema_anneal_end_step": settings.get("ema_anneal_end_step", settings.get("max_update", 400_000)),
        "loss_scale": fields["loss_scale"] if (fields["loss_scale"] or 0) > 0 else None,
    }
    is_eat = eat.is_eat(settings.values)
    if modality == "audio" and not is_eat:
        fields |= {"sampling_rate": task.get("sample_rate", 16_000), "do_normalize": task.get("normalize", True)}
    if head is None:
        return modality, fields, prenet, settings.unread()
    fields |= eat.head_fields(head) if is_eat else _fine_tuned(head, modality)
    return modality, fields, prenet, (settings.unread() | head.unread()) - head.read


def _fine_tuned(head: ForeignSettings, modality: str) -> Fields:
    head.require(_FIXED)
    fields: Fields = {}
    if head.get("_name") in ("audio_classification", "mae_image_classification"):
        mode = head.get("eval_prediction_mode") or head.get(
            "prediction_mode", "lin_softmax" if modality == "audio" else "mean_pooling"
        )
        if (pooling := _POOLING.get(str(mode).lower())) is None or (modality, pooling) == ("vision", "linear_softmax"):
            raise UserError(f"prediction_mode={mode} is not supported")
        fields = {"pooling": pooling} | ({"problem_type": "multi_label_classification"} if modality == "audio" else {})
    if modality != "audio":
        return fields
    masked = head.get("apply_mask", False)
    return (
        fields
        | head.rename(_AUDIO_HEAD)
        | {
            "mask_time_prob": head.get("mask_prob", 0.5) * masked,
            "mask_feature_prob": head.get("mask_channel_prob", 0.0) * masked,
            "feature_grad_mult": head.get("feature_grad_mult", 0.0),
        }
    )


def _convolutions(settings: ForeignSettings, spec: str, depth: int, width: int) -> Fields:
    stages = zip(*parse_conv_spec(spec), strict=True)
    return {
        name: list(stage) for name, stage in zip(["conv_dim", "conv_kernel", "conv_stride"], stages, strict=True)
    } | {
        "num_conv_pos_embeddings": depth,
        "conv_pos_kernel_size": max(3, width // depth),
        "num_conv_pos_embedding_groups": settings.get("conv_pos_groups", 16),
    }


def _version_1_audio(settings: ForeignSettings) -> Fields:
    get, layers_only = settings.get, settings.get("ema_layers_only", True)
    whole = not get("ema_transformer_only", True) and not layers_only
    fields = _convolutions(
        settings, get("conv_feature_layers", WAVEFORM_SPEC), get("pos_conv_depth", 5), get("conv_pos", 128)
    )
    shares = ["frontend"] * (not whole) + ["encoder.positions"] * layers_only
    return fields | settings.rename(_V1_AUDIO) | {"teacher_shares": shares}


def _version_1_text(settings: ForeignSettings, task: ForeignSettings) -> Fields:
    fields = settings.rename(_V1_TEXT) | task.rename(_V1_TEXT_TASK)
    return fields | {
        "projection_sizes": [2 * fields["hidden_size"]] * (settings.get("head_layers", 1) - 1),
        "teacher_shares": ["frontend"] * settings.get("ema_transformer_layers_only", True),
    }


def _version_2(settings: ForeignSettings, modality: str, prenet: int, batch_size: int) -> Fields:
    get, fields = settings.get, settings.rename(_V2)
    if get("ema_encoder_only", True):
        parts = ["positions", "attention_bias", "class_token", "norm", *(f"layers.{i}" for i in range(prenet))]
        shares = ["frontend", *(f"encoder.{part}" for part in parts)]
    else:
        shares = [] if get("ema_local_encoder") else ["frontend"]
    fields |= {
        "num_hidden_layers": prenet + get("depth", 8),
        "intermediate_size": int(fields["hidden_size"] * get("mlp_ratio", 4)),
        "projection_sizes": [int(fields["decoder_size"] * get("projection_ratio", 2.0))]
        * (get("projection_layers", 1) - 1),
        "drop_masked_tokens": True,
        "mask_type": "block",
        "teacher_shares": shares,
        # fairseq sums this loss over one device's rows, where we take their mean.
        "cls_loss_weight": get("cls_loss", 0.0) * batch_size * fields["num_views"] * (fields["num_class_tokens"] > 0),
    }
    if eat.is_eat(settings.values):
        settings.require({"use_alibi_encoder": False, "fixed_positions": True, "utterance_level": False})
        return fields | eat.FRONT_END | {"patch_size": get("patch_size", 16)}
    if modality == "audio":
        if alibi := get("use_alibi_encoder", False):
            settings.require({"num_alibi_heads": fields["num_attention_heads"]})
        spec = get("feature_encoder_spec", WAVEFORM_SPEC)
        fields |= _convolutions(settings, spec, get("conv_pos_depth", 5), get("conv_pos_width", 95))
        return fields | {"use_alibi": alibi, "feature_grad_mult": get("local_grad_mult", 1.0)}
    settings.require({"use_alibi_encoder": False})
    if modality == "text":
        singly = fields["mask_length"] == 1
        return fields | {"encoder_norm": prenet > 0, "inverse_mask": singly, "mask_type": "block" if singly else "span"}
    return (
        fields
        | settings.rename(_V2_IMAGE)
        | {
            "norm_first": False,
            "layer_scale_init_value": None,
            "use_shared_relative_position_bias": False,
            "absolute_positions": "sinusoid" if get("fixed_positions", True) else "none",
        }
    )
