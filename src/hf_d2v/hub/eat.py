"""What sets EAT's checkpoints apart. To fairseq they are image models, whose image is a spectrogram."""

from typing import Any

from torch import Tensor

from ..errors import UserError
from ..models.classification import MULTI, SINGLE
from ..models.spectrogram import AUDIOSET_MEAN, AUDIOSET_STD
from .foreign_settings import ForeignSettings

FRONT_END = {
    "sampling_rate": 16_000,
    "do_normalize": False,
    "num_mel_bins": 128,
    "mel_type": "kaldi",
    "mel_min_frequency": 20.0,
}
FRAMES_PER_SECOND = 100
# The switches of its single-label tasks, each with the mean and deviation that its spectrograms are standardised by.
_TASK_STATISTICS = {"esc50_eval": (-6.627, 5.359), "spcv2_eval": (-6.846, 5.565)}


def is_eat(image_settings: dict[str, Any]) -> bool:
    """A model of grey images has one channel too, but only EAT's settings give a length in frames."""
    return image_settings.get("in_chans") == 1 and ("target_length" in image_settings or "max_length" in image_settings)


def head_fields(head: ForeignSettings) -> dict[str, Any]:
    """Our config's fields for a fine-tuned model."""
    mode = str(head.get("prediction_mode", "CLS_TOKEN"))
    if mode.upper() != "CLS_TOKEN" or not head.get("use_fc_norm", True):
        raise UserError("of EAT's heads, only its default is supported: prediction_mode=CLS_TOKEN with use_fc_norm")
    single_label = any(head.get(task) for task in _TASK_STATISTICS)
    return {
        "pooling": "cls",
        "problem_type": SINGLE if single_label else MULTI,
        "window_seconds": head.get("target_length", 1024) / FRAMES_PER_SECOND,
    }


def rescaled_patch_embedding(model_settings: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """New tensors for a model that expects its task's statistics, since our front end applies AudioSet's."""
    for task, (mean, deviation) in _TASK_STATISTICS.items():
        if model_settings.get(task):
            weight, bias = weights["d2v.frontend.projection.weight"], weights["d2v.frontend.projection.bias"]
            shift = (AUDIOSET_MEAN - mean) / (2 * deviation)
            return {
                "d2v.frontend.projection.weight": weight * (AUDIOSET_STD / deviation),
                "d2v.frontend.projection.bias": bias + shift * weight.flatten(1).sum(1),
            }
    return {}
