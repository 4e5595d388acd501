"""The modules that fairseq's 1.0 and 2.0 models both have: their tensor names, and the convolutions' settings."""

import ast
from typing import Any

from ..errors import UserError
from .settings import Fields, ForeignSettings
from .tensor_names import TIMM_HEAD

CONV_STACK = {"conv_layers.#.0": "convs.#", "conv_layers.#.2.1": "conv_norms.#"}
TEXT_EMBEDDINGS = {"embed_tokens": "tokens", "embed_positions": "positions", "layernorm_embedding": "norm"}
HEADS = {
    "w2v_encoder.proj": "lm_head",
    "proj": "classifier",
    "dense": "projector",
    "out_proj": "classifier",
    **TIMM_HEAD,
}
# What may stand before a tensor's name: a fine-tuned model's wrapper, and then a 2.0 model's modality.
PREFIX = r"(w2v_encoder\.w2v_model\.|d2v_model\.|model\.|classification_heads\.\w+\.)?(modality_encoders\.[A-Z]+\.)?"

DEFAULT_CONV_SPEC = "[(512, 10, 5)] + [(512, 3, 2)] * 4 + [(512, 2, 2)] * 2"
_MAX_CONV_LAYERS = 100


def convolution_fields(settings: ForeignSettings, spec: str, position_depth: int, position_width: int) -> Fields:
    """Our fields for the waveform's convolutions and the position convolutions, which share their total width."""
    layers = parse_conv_spec(spec)
    return {
        "conv_dim": [channels for channels, _, _ in layers],
        "conv_kernel": [kernel for _, kernel, _ in layers],
        "conv_stride": [stride for _, _, stride in layers],
        "num_conv_pos_embeddings": position_depth,
        "conv_pos_kernel_size": max(3, position_width // position_depth),
        "num_conv_pos_embedding_groups": settings.get("conv_pos_groups", 16),
    }


def parse_conv_spec(spec: str) -> list[tuple[int, int, int]]:
    """Reads an expression like `DEFAULT_CONV_SPEC` as (channels, kernel, stride) for each layer, without running it."""
    try:
        layers = _value_of(ast.parse(spec, mode="eval").body)
        return [(int(channels), int(kernel), int(stride)) for channels, kernel, stride in layers]
    except (SyntaxError, ValueError, TypeError):
        raise UserError(f"the convolution stack {spec!r} is not a list of (channels, kernel, stride)") from None


def _value_of(node: ast.expr) -> Any:
    """The value of a literal, a sum, or a list times a count."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _value_of(node.left) + _value_of(node.right)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        left, right = _value_of(node.left), _value_of(node.right)
        layers, count = (left, right) if isinstance(left, list) else (right, left)
        if count * len(layers) > _MAX_CONV_LAYERS:
            raise ValueError("too many layers")
        return count * layers
    return ast.literal_eval(node)
