"""Other projects' tensor names, as ours. Each table maps the start of a name; `#` stands for a layer's number.

`q`, `k` and `v` are the parts of our fused `qkv`. Transformers' tables are read backwards to export.
"""

import re
from collections.abc import Iterable

Table = dict[str, str]
LAYER = "d2v.encoder.layers.#"


def _blocks(prefix: str, parts: Table, ours: str = LAYER) -> Table:
    return {f"{prefix}.{theirs}": f"{ours}.{part}" for theirs, part in parts.items()}


def _conv_layers(prefix: str, conv: str, norm: str) -> Table:
    return {
        f"{prefix}.conv_layers.#.{conv}": "d2v.frontend.convs.#",
        f"{prefix}.conv_layers.#.{norm}": "d2v.frontend.conv_norms.#",
    }


def _embeddings(prefix: str) -> Table:
    parts = {"embed_tokens": "tokens", "embed_positions": "positions", "layernorm_embedding": "norm"}
    return _blocks(prefix, parts, "d2v.frontend")


_FAIRSEQ_BLOCK = {
    **{f"self_attn.{part}_proj": part for part in ("q", "k", "v", "out")},
    **{"self_attn_layer_norm": "attention_norm", "fc1": "fc1", "fc2": "fc2", "final_layer_norm": "output_norm"},
}
_TIMM_BLOCK = {
    **{"attn.qkv": "qkv", "attn.proj": "out", "norm1": "attention_norm"},
    **{"mlp.fc1": "fc1", "mlp.fc2": "fc2", "norm2": "output_norm"},
}
_TIMM_HEAD = {"fc_norm": "classifier_norm", "head": "classifier"}

# In 2.0, the main blocks are numbered after the prenet's (`#+`), and the position convolutions from 1 (`#-`).
FAIRSEQ = {
    # 1.0 speech
    **_conv_layers("feature_extractor", "0", "2.1"),
    "layer_norm": "d2v.frontend.norm",
    "post_extract_proj": "d2v.frontend.projection",
    "mask_emb": "d2v.mask_token",
    "encoder.pos_conv.#.0": "d2v.encoder.positions.convs.#",
    "encoder.layer_norm": "d2v.encoder.norm",
    **_blocks("encoder.layers.#", _FAIRSEQ_BLOCK),
    "final_proj.#": "predictor.projection.#",
    "final_proj": "predictor.projection.0",
    # 1.0 text
    **_embeddings("encoder.sentence_encoder"),
    **_blocks("encoder.sentence_encoder.layers.#", _FAIRSEQ_BLOCK),
    "encoder.regression_head.#": "predictor.projection.#",
    # 2.0
    **_conv_layers("local_encoder", "0", "2.1"),
    **_embeddings("local_encoder"),
    "local_encoder.proj": "d2v.frontend.projection",
    "project_features.1": "d2v.frontend.norm",
    "project_features.2": "d2v.frontend.projection",
    "relative_positional_encoder.#.0": "d2v.encoder.positions.convs.#-",
    "fixed_positional_encoder.positions": "sinusoids",
    "alibi_scale": "d2v.encoder.attention_bias.scale",
    "extra_tokens": "d2v.encoder.class_token",
    "context_encoder.norm": "d2v.encoder.norm",
    "pre_norm": "d2v.encoder.norm",  # EAT's name for it
    **_blocks("context_encoder.blocks.#", _TIMM_BLOCK),
    **_blocks("blocks.#", _TIMM_BLOCK, f"{LAYER}+"),
    "decoder.blocks.#.0": "predictor.decoder.convs.#",
    "decoder.proj.#": "predictor.projection.#",
    "decoder.proj": "predictor.projection.0",
    # Heads
    "w2v_encoder.proj": "lm_head",
    "proj": "classifier",
    "dense": "projector",
    "out_proj": "classifier",
    **_TIMM_HEAD,
}
FAIRSEQ_WRAPPERS = (
    r"(w2v_encoder\.w2v_model\.|d2v_model\.|model\.|classification_heads\.\w+\.)?(modality_encoders\.[A-Z]+\.)?"
)

BEIT = {
    "patch_embed.proj": "d2v.frontend.projection",
    "mask_token": "d2v.mask_token",
    "cls_token": "d2v.encoder.class_token",
    "pos_embed": "d2v.encoder.positions.table",
    "rel_pos_bias.relative_position_bias_table": "d2v.encoder.attention_bias.table",
    **_blocks("blocks.#", _TIMM_BLOCK | {"attn.q_bias": "q.bias", "attn.v_bias": "v.bias"}),
    **_blocks("blocks.#", {"gamma_1": "attention_scale", "gamma_2": "output_scale"}),
    "blocks.#.attn.relative_position_bias_table": f"{LAYER}.attention_bias.table",
    "norm": "d2v.encoder.norm",
    "lm_head": "predictor.projection.0",
    **_TIMM_HEAD,
}


def _bert_block(attention: str, first_norm: str, second_norm: str) -> Table:
    return {
        **{f"attention.{attention}.{part}": part[0] for part in ("query", "key", "value")},
        **{"attention.output.dense": "out", "intermediate.dense": "fc1", "output.dense": "fc2"},
        **{first_norm: "attention_norm", second_norm: "output_norm"},
    }


_BIAS_TABLE = "relative_position_bias.relative_position_bias_table"
# The base model's tensors, which may have its prefix, and those of the heads that we have too.
TRANSFORMERS: dict[str, tuple[Table, Table]] = {
    "audio": (
        {
            **_conv_layers("feature_extractor", "conv", "layer_norm"),
            "feature_projection.layer_norm": "d2v.frontend.norm",
            "feature_projection.projection": "d2v.frontend.projection",
            "masked_spec_embed": "d2v.mask_token",
            "encoder.pos_conv_embed.layers.#.conv": "d2v.encoder.positions.convs.#",
            "encoder.pos_conv_embed.conv": "d2v.encoder.positions.convs.0",
            "encoder.layer_norm": "d2v.encoder.norm",
            **_blocks("encoder.layers.#", {f"attention.{part}_proj": part for part in ("q", "k", "v", "out")}),
            **_blocks("encoder.layers.#", {"layer_norm": "attention_norm", "final_layer_norm": "output_norm"}),
            **_blocks("encoder.layers.#.feed_forward", {"intermediate_dense": "fc1", "output_dense": "fc2"}),
        },
        {name: name for name in ("lm_head", "projector", "classifier", "layer_weights")},
    ),
    "text": (
        {
            **_blocks("embeddings", {"word_embeddings": "tokens", "position_embeddings": "positions"}, "d2v.frontend"),
            **_blocks("embeddings", {"token_type_embeddings": "types", "LayerNorm": "norm"}, "d2v.frontend"),
            **_blocks("encoder.layer.#", _bert_block("self", "attention.output.LayerNorm", "output.LayerNorm")),
            "pooler.dense": "d2v.pooler",
        },
        {"classifier.dense": "projector", "classifier.out_proj": "classifier"},
    ),
    "vision": (
        {
            "embeddings.patch_embeddings.projection": "d2v.frontend.projection",
            "embeddings.mask_token": "d2v.mask_token",
            "embeddings.cls_token": "d2v.encoder.class_token",
            "embeddings.position_embeddings": "d2v.encoder.positions.table",
            f"encoder.{_BIAS_TABLE}": "d2v.encoder.attention_bias.table",
            **_blocks("encoder.layer.#", _bert_block("attention", "layernorm_before", "layernorm_after")),
            **_blocks("encoder.layer.#", {"lambda_1": "attention_scale", "lambda_2": "output_scale"}),
            f"encoder.layer.#.attention.attention.{_BIAS_TABLE}": f"{LAYER}.attention_bias.table",
            "layernorm": "d2v.encoder.norm",
            "pooler.layernorm": "classifier_norm",
        },
        {"classifier": "classifier"},
    ),
}
# Counters and indices, which follow from the config.
BOOKKEEPING = ("version", "position_ids", "relative_position_index", "_float_tensor")


def translate(name: str, pairs: Iterable[tuple[str, str]], prenet: int = 0) -> str | None:
    """By the first pair whose left side starts the name."""
    for old, new in pairs:
        if match := re.match(re.escape(old).replace(r"\#", r"(\d+)") + r"(?=\.|$)", name):
            number = int(match[1]) if match.lastindex else 0
            for mark, shift in (("#+", prenet), ("#-", -1), ("#", 0)):
                new = new.replace(mark, str(number + shift))
            return new + name[match.end() :]
    return None
