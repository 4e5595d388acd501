"""From the logits of frames to those of a window, and from those of windows to those of a clip."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .classification import MULTI, problem_type
from .padding import time_mean


def pool_frames(pooling: str, logits: Tensor, attention: Tensor | None, valid: Tensor | None) -> Tensor:
    """`[batch, frames, labels]` to `[batch, labels]`. `attention` has a score for each logit."""

    def without_padding(x: Tensor) -> Tensor:
        return x if valid is None else x.where(valid[..., None], -1e30)

    if attention is not None:
        return (without_padding(attention.float()).softmax(1) * logits).sum(1)
    if pooling == "linear_softmax":
        # The logit of Σp² / Σp is log Σp² - log Σp(1 - p).
        yes, no = F.logsigmoid(logits), F.logsigmoid(-logits)
        return without_padding(2 * yes).logsumexp(1) - without_padding(yes + no).logsumexp(1)
    return time_mean(logits, valid)[:, 0]


def window_starts(length: int, size: int) -> list[int]:
    """Whole windows side by side. The last one ends with the clip, and so may overlap its neighbour."""
    return [*range(0, length - size, size), max(0, length - size)]


def pool_windows(config: Any, logits: Tensor, ends: list[int]) -> Tensor:
    """A tag counts if any window has it. Otherwise each window weighs by the sound that it adds."""
    if problem_type(config) == MULTI:
        return logits.amax(0)
    added = torch.tensor([0, *ends], device=logits.device).diff()
    return (logits * (added / added.sum().clamp(min=1))[:, None]).sum(0)
