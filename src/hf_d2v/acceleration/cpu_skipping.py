"""Work that a CPU can leave out by looking at the data first. A GPU would have to wait for that look."""

import math

import torch
from torch import Tensor

from ..models import padding, transformer
from ..models.attention import Layout, Padded
from ..models.audio_frontend import AudioFrontend
from .devices import on_cpu

# Activations of the first convolution that a CPU works on at once, so that they stay in its cache.
CACHE_ELEMENTS = 2**23


def as_valid(attention_mask: Tensor | None) -> Tensor | None:
    """A mask that hides nothing is no mask."""
    if attention_mask is not None and on_cpu(attention_mask) and attention_mask.all():
        return None
    return padding.as_valid.plain(attention_mask)


def add_branch(
    branch: transformer.Branch,
    x: Tensor,
    bias: Tensor | None,
    layout: Layout,
    residual_weight: float,
    row_weights: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The rows that stochastic depth drops do not run the branch, and so are missing from its own output."""
    if row_weights is None or not (on_cpu(x) and type(layout) is Padded and row_weights.any()):
        return transformer.add_branch.plain(branch, x, bias, layout, residual_weight, row_weights)
    rows = row_weights.flatten().nonzero()[:, 0]
    if bias is not None and len(bias) > 1:
        bias = bias[rows]
    added, output = branch(x.index_select(0, rows), bias)
    return (x * residual_weight).index_add_(0, rows, (added * row_weights[rows]).to(x.dtype)), output


def convolve_clips(frontend: AudioFrontend, x: Tensor, over_time: Tensor | None, lengths: Tensor) -> Tensor:
    """Convolves a few seconds at a time, and leaves out the padding.

    The convolutions add no padding of their own, so overlapping windows give the same frames as the whole clip.
    """
    config = frontend.config
    hop, field = math.prod(config.conv_stride), config.receptive_field
    window_frames = max(1, CACHE_ELEMENTS * config.conv_stride[0] // (config.conv_dim[0] * hop))
    frames = (x.shape[1] - field) // hop + 1
    if not on_cpu(x) or len(x) * frames <= window_frames:
        return frontend.convolve(x, over_time)

    def convolve_rows(rows: slice) -> Tensor:
        needed = max(1, int(config.num_frames(lengths[rows].max())))
        needed = min(frames, padding.rounded_up(needed))
        clips = x[rows, : (needed - 1) * hop + field]
        step = math.ceil(needed / math.ceil(needed / window_frames)) * hop
        windows = (clips[:, start : start + step - hop + field] for start in range(0, needed * hop, step))
        parts = [frontend.convolve(window, None if over_time is None else over_time[rows]) for window in windows]
        return torch.cat([*parts, parts[0].new_zeros(len(clips), frames - needed, parts[0].shape[2])], 1)

    count = max(1, window_frames // frames)
    return torch.cat([convolve_rows(slice(first, first + count)) for first in range(0, len(x), count)])
