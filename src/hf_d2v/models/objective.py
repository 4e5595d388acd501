"""What the student predicts, and how it is scored."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor

from .configuration import D2VConfig, Norm
from .padding import time_mean
from .replaceable import Replaceable


def instance_norm(x: Tensor, valid: Tensor | None) -> Tensor:
    """Standardises each channel of each example over its own tokens."""
    centred = x - time_mean(x, valid)
    return centred * (time_mean(centred.square(), valid) + 1e-5).rsqrt()


def _normalise(x: Tensor, valid: Tensor | None, norms: list[Norm]) -> Tensor:
    for norm in norms:
        x = instance_norm(x, valid) if norm == "instance" else F.layer_norm(x, x.shape[-1:])
    return x


@Replaceable
def make_targets(config: D2VConfig, features: list[Tensor], valid: Tensor | None) -> Tensor:
    """The normalised mean of the teacher's top layers, in fp32."""
    first, *others = (_normalise(feature.float(), valid, config.target_layer_norms) for feature in features)
    return _normalise(sum(others, first) / len(features), valid, config.target_norms)


@Replaceable
def summed_loss(config: D2VConfig, predictions: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """L2, or Smooth L1 if `loss_beta` is positive, summed over channels and over rows, which `weights` may weigh."""
    loss = partial(F.smooth_l1_loss, beta=config.loss_beta) if config.loss_beta else F.mse_loss
    if weights is None:
        error = loss(predictions.float(), targets, reduction="sum")
    else:
        error = (loss(predictions.float(), targets, reduction="none").sum(1) * weights).sum()
    return error * (config.hidden_size**-0.5 if config.loss_scale is None else config.loss_scale)
