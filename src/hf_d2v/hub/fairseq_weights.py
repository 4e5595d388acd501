"""fairseq's tensor names, as ours."""

import re

import torch
from torch import Tensor

from ..errors import UserError

# The first pattern that matches the start of a name replaces that start. `{}` is the number it captured.
_MODULES = [
    # 1.0
    (r"feature_extractor\.conv_layers\.(\d+)\.0", "d2v.frontend.convs.{}"),
    (r"feature_extractor\.conv_layers\.(\d+)\.2\.1", "d2v.frontend.conv_norms.{}"),
    (r"layer_norm", "d2v.frontend.norm"),
    (r"post_extract_proj", "d2v.frontend.projection"),
    (r"mask_emb", "d2v.mask_token"),
    (r"encoder\.pos_conv\.(\d+)\.0", "d2v.encoder.positions.convs.{}"),
    (r"encoder\.layer_norm", "d2v.encoder.norm"),
    (r"encoder\.layers\.(\d+)", "d2v.encoder.layers.{}"),
    (r"final_proj(?:\.0)?", "predictor.projection.0"),
    # 2.0
    (r"local_encoder\.conv_layers\.(\d+)\.0", "d2v.frontend.convs.{}"),
    (r"local_encoder\.conv_layers\.(\d+)\.2\.1", "d2v.frontend.conv_norms.{}"),
    (r"project_features\.1", "d2v.frontend.norm"),
    (r"project_features\.2", "d2v.frontend.projection"),
    (r"relative_positional_encoder\.(\d+)\.0", "d2v.encoder.positions.convs.{from_one}"),
    (r"alibi_scale", "d2v.encoder.attention_bias.scale"),
    (r"context_encoder\.norm", "d2v.encoder.norm"),
    (r"context_encoder\.blocks\.(\d+)", "d2v.encoder.layers.{}"),
    (r"blocks\.(\d+)", "d2v.encoder.layers.{after_prenet}"),
    (r"decoder\.blocks\.(\d+)\.0", "predictor.decoder.convs.{}"),
    (r"decoder\.proj(?:\.(\d+))?", "predictor.projection.{}"),
    # CTC
    (r"w2v_encoder\.proj", "lm_head"),
]
_IN_BLOCK = {
    ".self_attn.out_proj.": ".out.",
    ".self_attn_layer_norm.": ".attention_norm.",
    ".final_layer_norm.": ".output_norm.",
    ".attn.qkv.": ".qkv.",
    ".attn.proj.": ".out.",
    ".norm1.": ".attention_norm.",
    ".norm2.": ".output_norm.",
    ".mlp.": ".",
}


def rename(tensors: dict[str, Tensor], prenet: int) -> dict[str, Tensor]:
    renamed = {
        _our_name(name, prenet): tensor.float() for name, tensor in tensors.items() if not name.endswith("version")
    }
    for name in [name for name in renamed if ".self_attn.q_proj." in name]:
        parts = [name.replace("q_proj", part) for part in ("q_proj", "k_proj", "v_proj")]
        renamed[name.replace("self_attn.q_proj", "qkv")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def rename_teacher(teacher: dict[str, Tensor], student: dict[str, Tensor], prenet: int) -> dict[str, Tensor]:
    """A teacher's names lack the prefix of whichever module it copied."""
    tensors = {name: tensor for name, tensor in teacher.items() if not name.endswith("version")}
    for prefix in ("", "encoder.", "blocks."):
        if all(prefix + name in student for name in tensors):
            renamed = rename({prefix + name: tensor for name, tensor in tensors.items()}, prenet)
            return {name.removeprefix("d2v."): tensor for name, tensor in renamed.items()}
    raise UserError("its teacher has tensors that its student lacks")


def _our_name(name: str, prenet: int) -> str:
    short = name.removeprefix("w2v_encoder.w2v_model.").removeprefix("modality_encoders.AUDIO.")
    for pattern, ours in _MODULES:
        if match := re.match(rf"{pattern}(?=\.|$)", short):
            number, rest = int(match[1]) if match.lastindex else 0, short[match.end() :]
            for old, new in _IN_BLOCK.items():
                rest = rest.replace(old, new)
            return ours.format(number, from_one=number - 1, after_prenet=number + prenet) + rest
    raise UserError(f"the tensor {name} has no place in a data2vec speech model")
