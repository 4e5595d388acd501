"""EAT and SSLAM: fairseq's 2.0 image model on patches of a spectrogram, as a checkpoint file or in the Hub layout."""

import math

from ...errors import UserError
from ...models.classification import MULTI, SINGLE
from ...models.configuration import D2VConfig
from ...models.configuration_audio import D2VAudioConfig
from ...models.spectrogram import AUDIOSET_MEAN, AUDIOSET_STD
from ..fairseq_base import FairseqCheckpoint
from ..fairseq_parts import PREFIX
from ..interface import Converter, Weights
from ..positions import drop_sinusoids
from ..settings import Fields, ForeignSettings, make_config, required
from ..source import Source
from ..tensor_names import Tensors, rename
from .fairseq_v2 import FairseqV2Converter, modality_settings, tensor_table

FRONT_END = {
    "sampling_rate": 16_000,
    "do_normalize": False,
    "num_mel_bins": 128,
    "mel_type": "kaldi",
    "mel_min_frequency": 20.0,
}
FRAMES_PER_SECOND = 100
AUDIOSET_LABELS = 527
# The switches of its single-label tasks, each with the mean and deviation that its spectrograms are standardised by.
TASK_STATISTICS = {"esc50_eval": (-6.627, 5.359), "spcv2_eval": (-6.846, 5.565)}

HUB_TENSORS = tensor_table(prenet_depth=0) | {"pre_norm": "d2v.encoder.norm"}
HUB_SETTINGS = {
    "hidden_size": ("embed_dim", 768),
    "num_hidden_layers": ("depth", 12),
    "num_attention_heads": ("num_heads", 12),
    "layer_norm_eps": ("norm_eps", 1e-6),
    "patch_size": ("patch_size", 16),
    "num_mel_bins": ("mel_bins", 128),
}
# How EAT was pretrained, which the Hub layout does not record. Further pretraining goes on in the same way.
PRETRAINING_FIELDS = {
    "num_class_tokens": 1,
    "hidden_dropout": 0.0,
    "attention_dropout": 0.0,
    "layerdrop": 0.0,
    "drop_masked_tokens": True,
    "num_views": 16,
    "mask_type": "block",
    "inverse_mask": True,
    "mask_prob": 0.8,
    "mask_length": 5,
    "mask_prob_adjust": 0.07,
    "decoder_layers": 6,
    "decoder_kernel": 3,
    "decoder_dropout": 0.0,
    "average_top_k_layers": 12,
    "target_norms": ["layer"],
    "cls_loss_weight": 192.0,  # its weight of 1 on a sum over 12 clips in 16 views
    "ema_decay": 0.9998,
    "ema_end_decay": 0.99999,
    "ema_anneal_end_step": 100_000,
    "teacher_shares": [],
}


class EatCheckpointConverter(FairseqV2Converter):
    """EAT's own `.pt` files. To fairseq they are image models, and here they are audio models."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.modality = "audio"
        self.settings.require({"use_alibi_encoder": False, "fixed_positions": True, "utterance_level": False})

    @classmethod
    def recognises(cls, source: Source) -> bool:
        if not super().recognises(source):
            return False
        # A model of grey images has one channel too, but only EAT's settings give a length in frames.
        image = modality_settings(FairseqCheckpoint(source.checkpoint))
        return image.get("in_chans") == 1 and ("target_length" in image or "max_length" in image)

    def modality_fields(self) -> Fields:
        return FRONT_END | {"patch_size": self.settings.get("patch_size", 16)}

    def head_fields(self, head: ForeignSettings) -> Fields:
        mode = str(head.get("prediction_mode", "CLS_TOKEN"))
        if mode.upper() != "CLS_TOKEN" or not head.get("use_fc_norm", True):
            raise UserError("of EAT's heads, only its default is supported: prediction_mode=CLS_TOKEN with use_fc_norm")
        return {
            "pooling": "cls",
            "problem_type": SINGLE if self._single_label_task() else MULTI,
            "window_seconds": head.get("target_length", 1024) / FRAMES_PER_SECOND,
        }

    def _single_label_task(self) -> str | None:
        head = self.checkpoint.head
        for task in TASK_STATISTICS:
            if head is not None and head.get(task):
                return task
        return None

    def adapt(self, tensors: Tensors, config: D2VConfig) -> Tensors:
        """Rescales the patch embedding if it expects its task's statistics. Our front end applies AudioSet's."""
        tensors = super().adapt(tensors, config)
        task = self._single_label_task()
        if task is None:
            return tensors
        mean, deviation = TASK_STATISTICS[task]
        weight = required(tensors, "d2v.frontend.projection.weight")
        bias = required(tensors, "d2v.frontend.projection.bias")
        shift = (AUDIOSET_MEAN - mean) / (2 * deviation)
        return tensors | {
            "d2v.frontend.projection.weight": weight * (AUDIOSET_STD / deviation),
            "d2v.frontend.projection.bias": bias + shift * weight.flatten(1).sum(1),
        }


class EatHubConverter(Converter):
    """The layout of EAT and SSLAM on the Hub, which holds the encoder and perhaps a head."""

    model_types = ("eat",)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.settings = ForeignSettings(source.config_json or {})

    def origin(self) -> str:
        return "an EAT model"

    def weights(self) -> Weights:
        return Weights(rename(self.source.files.tensors(), HUB_TENSORS, PREFIX))

    def adapt(self, tensors: Tensors, config: D2VConfig) -> Tensors:
        return drop_sinusoids(tensors, config)

    def config(self, tensors: Tensors) -> D2VConfig:
        settings = self.settings
        fields = FRONT_END | PRETRAINING_FIELDS | settings.rename(HUB_SETTINGS)
        settings.require({"in_chans": 1, "layer_norm_first": False, "norm_affine": True, "fixed_positions": True})
        settings.require({"stride": fields["patch_size"]})
        width = settings.get("embed_dim", 768)
        fields |= {
            "intermediate_size": int(width * settings.get("mlp_ratio", 4)),
            "decoder_size": width,
            "decoder_groups": math.gcd(16, width),
        }
        if "classifier.weight" in tensors:
            num_labels = len(tensors["classifier.weight"])
            fields |= {
                "pooling": "cls",
                "num_labels": num_labels,
                "problem_type": MULTI if num_labels == AUDIOSET_LABELS else SINGLE,
                "window_seconds": self._window_frames() / FRAMES_PER_SECOND,
            }
        return make_config(D2VAudioConfig, fields)

    def _window_frames(self) -> int:
        size = self.settings.get("img_size", [1024, 128])
        if not (isinstance(size, list) and size and isinstance(size[0], int)):
            raise UserError(f"img_size={size} is not a list of frames and mel bins")
        return size[0]

    def unread_settings(self) -> set[str]:
        return self.settings.unread()
