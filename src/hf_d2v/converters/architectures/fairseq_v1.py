"""fairseq's data2vec 1.0 for speech and for text. The 1.0 vision model is in `beit.py`."""

from typing import Any

from ..fairseq_base import FairseqConverter
from ..fairseq_parts import CONV_STACK, DEFAULT_CONV_SPEC, HEADS, TEXT_EMBEDDINGS, convolution_fields
from ..settings import Fields, section
from ..tensor_names import LAYER, nested

BLOCK = {
    "self_attn.q_proj": "q",
    "self_attn.k_proj": "k",
    "self_attn.v_proj": "v",
    "self_attn.out_proj": "out",
    "self_attn_layer_norm": "attention_norm",
    "fc1": "fc1",
    "fc2": "fc2",
    "final_layer_norm": "output_norm",
}
AUDIO_TENSORS = {
    **nested("feature_extractor", "d2v.frontend", CONV_STACK),
    "layer_norm": "d2v.frontend.norm",
    "post_extract_proj": "d2v.frontend.projection",
    "mask_emb": "d2v.mask_token",
    "encoder.pos_conv.#.0": "d2v.encoder.positions.convs.#",
    "encoder.layer_norm": "d2v.encoder.norm",
    **nested("encoder.layers.#", LAYER, BLOCK),
    "final_proj.#": "predictor.projection.#",
    "final_proj": "predictor.projection.0",
    **HEADS,
}
AUDIO_SETTINGS = {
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
TEXT_TENSORS = {
    **nested("encoder.sentence_encoder", "d2v.frontend", TEXT_EMBEDDINGS),
    **nested("encoder.sentence_encoder.layers.#", LAYER, BLOCK),
    "encoder.regression_head.#": "predictor.projection.#",
    **HEADS,
}
TEXT_SETTINGS = {
    "hidden_size": ("embed_dim", 512),
    "num_hidden_layers": ("layers", 6),
    "num_attention_heads": ("attention_heads", 8),
    "intermediate_size": ("ffn_embed_dim", 2048),
    "hidden_dropout": ("dropout", 0.1),
    "layerdrop": ("layerdrop", 0.0),
}
TEXT_TASK_SETTINGS = {
    "mask_prob": ("mask_prob", 0.15),
    "mask_length": ("mask_multiple_length", 1),
    "random_token_prob": ("random_token_prob", 0.1),
    "leave_unmasked_prob": ("leave_unmasked_prob", 0.1),
}


class FairseqV1AudioConverter(FairseqConverter):
    fairseq_name = "data2vec_audio"
    modality = "audio"
    table = AUDIO_TENSORS

    def encoder_fields(self) -> Fields:
        settings = self.settings
        convolutions = convolution_fields(
            settings,
            settings.get("conv_feature_layers", DEFAULT_CONV_SPEC),
            position_depth=settings.get("pos_conv_depth", 5),
            position_width=settings.get("conv_pos", 128),
        )
        fields = settings.rename(AUDIO_SETTINGS) | convolutions | self.waveform_fields()
        return fields | {"teacher_shares": self._teacher_shares()}

    def _teacher_shares(self) -> list[str]:
        averages_only_blocks = self.settings.get("ema_layers_only", True)
        averages_only_transformer = self.settings.get("ema_transformer_only", True)
        if averages_only_blocks:
            return ["frontend", "encoder.positions"]
        return ["frontend"] if averages_only_transformer else []


class FairseqV1TextConverter(FairseqConverter):
    fairseq_name = "data2vec_text"
    modality = "text"
    table = TEXT_TENSORS

    def flat_settings(self) -> dict[str, Any]:
        model = dict(self.checkpoint.model)
        transformer = section(model, "transformer")
        encoder = section(transformer, "encoder")
        del model["transformer"], transformer["encoder"]
        return model | transformer | encoder

    def encoder_fields(self) -> Fields:
        fields = self.settings.rename(TEXT_SETTINGS) | self.checkpoint.task.rename(TEXT_TASK_SETTINGS)
        hidden_head_layers = self.settings.get("head_layers", 1) - 1
        return fields | {
            "projection_sizes": [2 * fields["hidden_size"]] * hidden_head_layers,
            "teacher_shares": ["frontend"] if self.settings.get("ema_transformer_layers_only", True) else [],
        }
