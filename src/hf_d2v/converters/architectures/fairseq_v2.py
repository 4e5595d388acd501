"""fairseq's data2vec 2.0, which is one model for speech, images and text."""

from typing import Any

from ...errors import UserError
from ...models.configuration import D2VConfig
from ..fairseq_base import FairseqCheckpoint, FairseqConverter
from ..fairseq_parts import CONV_STACK, DEFAULT_CONV_SPEC, HEADS, TEXT_EMBEDDINGS, convolution_fields
from ..positions import CLASS_TOKEN, SINUSOIDS, drop_sinusoids
from ..settings import Fields, section
from ..source import Source
from ..tensor_names import LAYER, TIMM_BLOCK, Table, Tensors, nested

SETTINGS = {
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
IMAGE_SETTINGS = {"image_size": ("input_size", 224), "patch_size": ("patch_size", 16), "num_channels": ("in_chans", 3)}
MODALITIES = {"audio": "audio", "image": "vision", "text": "text"}  # their name: ours


def tensor_table(prenet_depth: int) -> Table:
    """The tensor names of a model whose modality has so many blocks of its own, which we number first."""
    return {
        **nested("local_encoder", "d2v.frontend", CONV_STACK | TEXT_EMBEDDINGS),
        "local_encoder.proj": "d2v.frontend.projection",
        "project_features.1": "d2v.frontend.norm",
        "project_features.2": "d2v.frontend.projection",
        "relative_positional_encoder.#.0": "d2v.encoder.positions.convs.#-1",
        "fixed_positional_encoder.positions": SINUSOIDS,
        "alibi_scale": "d2v.encoder.attention_bias.scale",
        "extra_tokens": CLASS_TOKEN,
        "context_encoder.norm": "d2v.encoder.norm",
        **nested("context_encoder.blocks.#", LAYER, TIMM_BLOCK),
        **nested("blocks.#", f"{LAYER}+{prenet_depth}", TIMM_BLOCK),
        "decoder.blocks.#.0": "predictor.decoder.convs.#",
        "decoder.proj.#": "predictor.projection.#",
        "decoder.proj": "predictor.projection.0",
        **HEADS,
    }


def modality_settings(checkpoint: FairseqCheckpoint) -> dict[str, Any]:
    """The section of the settings for the one modality that the model was trained on."""
    return section(section(checkpoint.model, "modalities"), _their_modality(checkpoint))


def _their_modality(checkpoint: FairseqCheckpoint) -> str:
    name = str(checkpoint.model.get("supported_modality") or "audio").lower()
    if name not in MODALITIES:
        raise UserError(f"supported_modality={name} is not supported")
    return name


class FairseqV2Converter(FairseqConverter):
    fairseq_name = "data2vec_multi"

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.modality = MODALITIES[_their_modality(self.checkpoint)]
        self.prenet_depth = self.settings.get("prenet_depth", 4)
        self.table = tensor_table(self.prenet_depth)

    def flat_settings(self) -> dict[str, Any]:
        of_modality = modality_settings(self.checkpoint)
        of_modality.pop("end_drop_path_rate", None)  # the prenet's, which would hide that of the main blocks
        merged = self.checkpoint.model | of_modality | section(of_modality, "decoder", optional=True)
        return {
            key: value for key, value in merged.items() if key not in ("supported_modality", "modalities", "decoder")
        }

    def adapt(self, tensors: Tensors, config: D2VConfig) -> Tensors:
        return drop_sinusoids(tensors, config)

    def encoder_fields(self) -> Fields:
        settings = self.settings
        fields = settings.rename(SETTINGS)
        projection_size = int(fields["decoder_size"] * settings.get("projection_ratio", 2.0))
        # fairseq sums this loss over one device's rows, where we take their mean.
        rows = (self.checkpoint.dataset.get("batch_size", 1) or 1) * fields["num_views"]
        cls_loss_weight = settings.get("cls_loss", 0.0) * rows
        fields |= {
            "num_hidden_layers": self.prenet_depth + settings.get("depth", 8),
            "intermediate_size": int(fields["hidden_size"] * settings.get("mlp_ratio", 4)),
            "projection_sizes": [projection_size] * (settings.get("projection_layers", 1) - 1),
            "drop_masked_tokens": True,
            "mask_type": "block",
            "teacher_shares": self._teacher_shares(),
            "cls_loss_weight": cls_loss_weight if fields["num_class_tokens"] else 0.0,
        }
        return fields | self.modality_fields()

    def _teacher_shares(self) -> list[str]:
        if not self.settings.get("ema_encoder_only", True):
            return [] if self.settings.get("ema_local_encoder") else ["frontend"]
        # Only the main blocks are averaged.
        prenet = [f"encoder.layers.{i}" for i in range(self.prenet_depth)]
        return [
            "frontend",
            "encoder.positions",
            "encoder.attention_bias",
            "encoder.class_token",
            "encoder.norm",
            *prenet,
        ]

    def modality_fields(self) -> Fields:
        """Our fields for the front end, the positions and whatever else differs between modalities."""
        if self.modality == "audio":
            return self._audio_fields()
        self.settings.require({"use_alibi_encoder": False})
        return self._text_fields() if self.modality == "text" else self._image_fields()

    def _audio_fields(self) -> Fields:
        settings = self.settings
        use_alibi = settings.get("use_alibi_encoder", False)
        if use_alibi:
            settings.require({"num_alibi_heads": settings.get("num_heads", 12)})
        convolutions = convolution_fields(
            settings,
            settings.get("feature_encoder_spec", DEFAULT_CONV_SPEC),
            position_depth=settings.get("conv_pos_depth", 5),
            position_width=settings.get("conv_pos_width", 95),
        )
        fields = {"use_alibi": use_alibi, "feature_grad_mult": settings.get("local_grad_mult", 1.0)}
        return fields | convolutions | self.waveform_fields()

    def _text_fields(self) -> Fields:
        masks_single_tokens = self.settings.get("mask_length", 5) == 1
        return {
            "encoder_norm": self.prenet_depth > 0,
            "inverse_mask": masks_single_tokens,
            "mask_type": "block" if masks_single_tokens else "span",
        }

    def _image_fields(self) -> Fields:
        return self.settings.rename(IMAGE_SETTINGS) | {
            "norm_first": False,
            "layer_scale_init_value": None,
            "use_shared_relative_position_bias": False,
            "absolute_positions": "sinusoid" if self.settings.get("fixed_positions", True) else "none",
        }
