"""fairseq's settings for a speech model, as a `D2VAudioConfig`. Absent keys take fairseq's defaults."""

import ast
from typing import Any

from ..errors import UserError

WAVEFORM_SPEC = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2"

# our field: (their key, their default)
_BOTH = {
    "attention_dropout": ("attention_dropout", 0.1),
    "activation_dropout": ("activation_dropout", 0.0),
    "feat_proj_dropout": ("dropout_input", 0.0),
    "num_conv_pos_embedding_groups": ("conv_pos_groups", 16),
    "average_top_k_layers": ("average_top_k_layers", 8),
    "loss_beta": ("loss_beta", 0.0),
    "loss_scale": ("loss_scale", None),
    "ema_decay": ("ema_decay", 0.999),
    "ema_end_decay": ("ema_end_decay", 0.9999),
}
_V1 = _BOTH | {
    "hidden_size": ("encoder_embed_dim", 768),
    "num_hidden_layers": ("encoder_layers", 12),
    "num_attention_heads": ("encoder_attention_heads", 12),
    "intermediate_size": ("encoder_ffn_embed_dim", 3072),
    "hidden_dropout": ("dropout", 0.1),
    "layerdrop": ("encoder_layerdrop", 0.0),
    "conv_bias": ("conv_bias", False),
    "feature_grad_mult": ("feature_grad_mult", 1.0),
    "num_conv_pos_embeddings": ("pos_conv_depth", 5),
    "mask_prob": ("mask_prob", 0.65),
    "mask_length": ("mask_length", 10),
}
_V2 = _BOTH | {
    "hidden_size": ("embed_dim", 768),
    "num_attention_heads": ("num_heads", 12),
    "layer_norm_eps": ("norm_eps", 1e-6),
    "hidden_dropout": ("encoder_dropout", 0.1),
    "layerdrop": ("layerdrop", 0.0),
    "feature_grad_mult": ("local_grad_mult", 1.0),
    "num_conv_pos_embeddings": ("conv_pos_depth", 5),
    "use_alibi": ("use_alibi_encoder", False),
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
_CTC = {
    "hidden_dropout": ("dropout", 0.0),
    "attention_dropout": ("attention_dropout", 0.0),
    "activation_dropout": ("activation_dropout", 0.0),
    "feat_proj_dropout": ("dropout_input", 0.0),
    "final_dropout": ("final_dropout", 0.0),
    "layerdrop": ("layerdrop", 0.0),
    "mask_time_length": ("mask_length", 10),
    "mask_feature_length": ("mask_channel_length", 10),
}

# Switches that change the network, and the one value of each that data2vec uses.
_FIXED = {
    "layer_norm_first": False,
    "extractor_mode": "layer_norm",
    "activation_fn": "gelu",
    "layer_type": "transformer",
    "crop_seq_to_multiple": 1,
    "norm_affine": True,
    "num_extra_tokens": 0,
    "conv_pos_pre_ln": False,
    "learned_alibi": False,
    "learned_alibi_scale_per_layer": False,
    "blank_weight": 0,
}
_FIXED_IN_PRETRAINING = {
    "batch_norm_target_layer": False,
    "group_norm_target_layer": False,
    "end_of_block_targets": False,
    "encoder_zero_mask": True,
    "add_positions_masked": False,
    "add_positions_all": False,
    "shared_decoder": None,
    "recon_loss": 0,
    "d2v_loss": 1,
}


class Settings:
    """A section of fairseq's config that remembers which keys were read."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values, self.read = values, {"_name"}

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        value = self.values.get(key)
        # An unresolved reference, such as ${model.num_heads}, is how fairseq writes some of its defaults.
        return default if value is None or str(value).startswith("${") else value

    def rename(self, table: dict[str, Any]) -> dict[str, Any]:
        return {ours: self.get(*theirs) for ours, theirs in table.items()}

    def require(self, fixed: dict[str, Any]) -> None:
        for key, value in fixed.items():
            if self.get(key, value) != value:
                raise UserError(f"{key}={self.values[key]} is not supported; data2vec's recipes have {value}")

    def unread(self) -> set[str]:
        return self.values.keys() - self.read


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


def translate(cfg: dict[str, Any]) -> tuple[dict[str, Any], int, set[str]]:
    """Our config's fields, the number of prenet blocks, and the keys of `cfg.model` that were not used."""
    head = Settings(cfg["model"]) if cfg["model"].get("_name") == "wav2vec_ctc" else None
    pretraining = head.get("w2v_args") if head else cfg
    model = dict(pretraining["model"])
    kind = model.get("_name")
    if kind == "data2vec_multi" and model.pop("supported_modality", None) in ("AUDIO", None):
        audio = dict(model.pop("modalities")["audio"])
        decoder = audio.pop("decoder", None) or {}
        settings = Settings(model | audio | decoder)
        fields = _version_2(settings)
    elif kind == "data2vec_audio":
        settings = Settings(model)
        fields = _version_1(settings)
    else:
        raise UserError(f"it holds a {kind} model that is not data2vec for speech")
    settings.require(_FIXED if head else _FIXED | _FIXED_IN_PRETRAINING)

    Settings(pretraining.get("task") or {}).require({"normalize": True})

    def norms(**flags: str) -> list[str]:
        return [norm for flag, norm in flags.items() if settings.get(flag)]

    stages = parse_conv_spec(settings.get("conv_feature_layers") or settings.get("feature_encoder_spec", WAVEFORM_SPEC))
    for i, name in enumerate(["conv_dim", "conv_kernel", "conv_stride"]):
        fields[name] = [stage[i] for stage in stages]
    prenet = fields.pop("prenet", 0)
    fields |= {
        "sampling_rate": (pretraining.get("task") or {}).get("sample_rate", 16_000),
        "conv_pos_kernel_size": max(3, fields.pop("position_width") // fields["num_conv_pos_embeddings"]),
        "average_top_k_layers": min(fields["average_top_k_layers"], fields["num_hidden_layers"] - prenet),
        "target_layer_norms": norms(instance_norm_target_layer="instance", layer_norm_target_layer="layer"),
        "target_norms": norms(layer_norm_targets="layer", instance_norm_targets="instance"),
        "ema_anneal_end_step": settings.get("ema_anneal_end_step", settings.get("max_update", 400_000)),
    }
    if head is None:
        return fields, prenet, settings.unread()

    head.require(_FIXED)
    masked = head.get("apply_mask", False)
    fields |= head.rename(_CTC) | {
        "mask_time_prob": head.get("mask_prob", 0.5) * masked,
        "mask_feature_prob": head.get("mask_channel_prob", 0.0) * masked,
        "feature_grad_mult": head.get("feature_grad_mult", 0.0),
    }
    return fields, prenet, (settings.unread() | head.unread()) - head.read


def _version_1(settings: Settings) -> dict[str, Any]:
    layers_only = settings.get("ema_layers_only", True)
    whole = not settings.get("ema_transformer_only", True) and not layers_only
    return settings.rename(_V1) | {
        "position_width": settings.get("conv_pos", 128),
        "teacher_shares": ["frontend"] * (not whole) + ["encoder.positions"] * layers_only,
    }


def _version_2(settings: Settings) -> dict[str, Any]:
    fields = settings.rename(_V2)
    if fields["use_alibi"]:
        settings.require({"num_alibi_heads": fields["num_attention_heads"]})
    prenet = settings.get("prenet_depth", 4)
    if settings.get("ema_encoder_only", True):
        shares = ["frontend", "encoder.positions", "encoder.norm", *(f"encoder.layers.{i}" for i in range(prenet))]
        shares += ["encoder.attention_bias"] * fields["use_alibi"]
    else:
        shares = [] if settings.get("ema_local_encoder") else ["frontend"]
    projection = int(fields["decoder_size"] * settings.get("projection_ratio", 2.0))
    return fields | {
        "prenet": prenet,
        "position_width": settings.get("conv_pos_width", 95),
        "num_hidden_layers": prenet + settings.get("depth", 8),
        "intermediate_size": int(fields["hidden_size"] * settings.get("mlp_ratio", 4)),
        "projection_sizes": [projection] * (settings.get("projection_layers", 1) - 1),
        "drop_masked_tokens": True,
        "mask_type": "block",
        "teacher_shares": shares,
    }
