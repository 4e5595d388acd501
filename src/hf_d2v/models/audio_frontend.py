"""Waveform to tokens: convolutions along time, patches of the spectrogram, or convolutions over it."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration_audio import D2VAudioConfig
from .operations import Conv, GridConv, activate, folds_bias, layer_norm, linear, require
from .padding import as_valid, time_mean, zero_padding
from .patches import Patches
from .replaceable import Replaceable
from .spectrogram import log_mel

MAX_TOKENS = 2**16  # of one clip in a Transformer: 21 minutes at 20 ms
Tokens = tuple[Tensor, Tensor | None]  # `[batch, tokens, width]`, and which are valid if the batch has padding
Augment = Callable[[Tensor, Tensor | None], Tensor]


def _measure(config: D2VAudioConfig, audio: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor, bool]:
    """The audio with silence for padding, each clip's length, and whether there is any padding."""
    if audio.ndim != 2:
        raise ValueError(f"input_values must be [batch, samples] of mono audio, not {list(audio.shape)}")
    if config.is_transformer and not torch.compiler.is_exporting():
        most = MAX_TOKENS // config.columns() * config.inputs_to_logits_ratio
        if audio.shape[1] > most:
            raise ValueError(
                f"the model hears at most {most // config.sampling_rate} s at once; for longer audio use "
                "hf_d2v.Predictor, or a pipeline's chunk_length_s"
            )
    if (real := as_valid(attention_mask)) is None:
        lengths = torch.full(audio.shape[:1], audio.shape[1], device=audio.device)
        return audio if audio.shape[1] else F.pad(audio, (0, 1)), lengths, False
    if not torch.compiler.is_exporting():
        require(~(real[:, 1:] & ~real[:, :-1]).any(), "audio must be padded on the right")
    return audio.where(real, 0.0), real.sum(1), True


def _valid(config: D2VAudioConfig, x: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(x.shape[1], device=x.device) < config.columns() * config.num_frames(lengths)[:, None]


class AudioFrontend(nn.Module):
    """Strided convolutions over the samples, or over the frames of a log-mel spectrogram."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__()
        self.config = config
        widths = [config.num_mel_bins or 1, *config.conv_dim]
        self.convs: Any = nn.ModuleList(
            Conv(widths[i], widths[i + 1], config.conv_kernel[i], stride, bias=config.conv_bias)
            for i, stride in enumerate(config.conv_stride)
        )
        # wav2vec 2.0 Base has one norm, over time. Only its weight and bias are used.
        normed = config.conv_dim if config.feat_extract_norm == "layer" else config.conv_dim[:1]
        self.conv_norms: Any = nn.ModuleList(nn.LayerNorm(width) for width in normed)
        self.norm = nn.LayerNorm(widths[-1], config.frontend_norm_eps) if config.feat_proj_layer_norm else nn.Identity()
        self.projection = nn.Linear(widths[-1], config.hidden_size)

    def forward(self, audio: Tensor, attention_mask: Tensor | None, skip_padding: bool = True) -> Tokens:
        config, field = self.config, self.config.receptive_field
        audio, lengths, padded = _measure(self.config, audio, attention_mask)
        if config.num_mel_bins:
            x = F.pad(log_mel(config, audio, lengths)[0], (0, 0, (field - 1) // 2, field // 2))
        else:
            x = F.pad(audio, (0, torch.sym_max(0, field - audio.shape[1])))[..., None]
        over_time = self._norm_over_time(x, lengths) if config.feat_extract_norm == "group" else None
        needed = lengths if skip_padding else torch.full_like(lengths, audio.shape[1])
        x = convolve_clips(self, x.to(self.conv_norms[0].weight.dtype), over_time, needed)
        if x.requires_grad and config.feature_grad_mult != 1:
            x.register_hook(lambda grad: grad * config.feature_grad_mult)
        x = linear(self.projection, layer_norm(self.norm, x) if config.feat_proj_layer_norm else x)
        return x, _valid(config, x, lengths) if padded else None

    def _norm_over_time(self, x: Tensor, lengths: Tensor) -> Tensor:
        """`[batch, 2, channels]`: the shift and scale that standardise the first convolution over each clip.

        The convolution is linear, so they follow from the moments of its few inputs, before any window is cut.
        """
        conv, norm = self.convs[0], self.conv_norms[0]
        # Neighbouring samples are alike, so the variance is a small difference of large sums. Apple's GPU has no fp64.
        exact = torch.float32 if x.is_mps else torch.float64
        (kernel,), (stride,), weight = conv.kernel_size, conv.stride, conv.weight[:, 0].to(exact)
        taps = x[..., 0].to(exact).unfold(1, kernel, stride)
        ends = torch.arange(taps.shape[1], device=x.device) * stride + kernel
        valid = ends <= lengths.clamp(min=self.config.receptive_field)[:, None]
        mean = time_mean(taps, valid)
        centred = zero_padding(taps - mean, valid)
        variance = ((weight @ (centred.mT @ centred)) * weight).sum(-1) / valid.sum(1, keepdim=True)
        scale = norm.weight * (variance.clamp(min=0) + norm.eps).rsqrt()
        offset = mean[:, 0] @ weight.T + (0 if conv.bias is None else conv.bias)
        return torch.stack([norm.bias - offset * scale, scale], dim=1).float()

    def convolve(self, x: Tensor, over_time: Tensor | None) -> Tensor:
        """All the stages. `over_time` is what `_norm_over_time` gives, in a model that has that norm."""
        for i, conv in enumerate(self.convs):
            with_bias = over_time is not None or not folds_bias(x)
            x = conv(x, with_bias)
            if over_time is not None and i == 0:
                x = torch.addcmul(over_time[:, :1].to(x.dtype), x, over_time[:, 1:].to(x.dtype))
            norm = self.conv_norms[i] if over_time is None else None
            x = activate(x, None if with_bias else conv.bias, norm, None, None)
        return x


@Replaceable
def convolve_clips(frontend: AudioFrontend, x: Tensor, over_time: Tensor | None, lengths: Tensor) -> Tensor:
    """The front end's convolutions of a batch. Frames beyond a row's `lengths`, in samples, may be anything."""
    return frontend.convolve(x, over_time)


class PatchFrontend(Patches):
    """Squares of the spectrogram. A row of the grid is one frame in time."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__(1, config.patch_size or 1, config.hidden_size)
        self.config = config

    def forward(self, audio: Tensor, attention_mask: Tensor | None, augment: Augment | None = None) -> Tokens:
        audio, lengths, padded = _measure(self.config, audio, attention_mask)
        mel, valid = log_mel(self.config, audio, lengths)
        mel = augment(mel, valid) if augment else mel
        rows = (mel.shape[1] + self.size - 1) // self.size
        x = self.embed(F.pad(mel, (0, 0, 0, rows * self.size - mel.shape[1]))[:, None])
        return x, _valid(self.config, x, lengths) if padded else None


class CnnFrontend(nn.Module):
    """Convolutions over the spectrogram. Each halves the bins, and a norm over each frame stands for batch norm."""

    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__()
        self.config = config
        self.convs: Any = nn.ModuleList()
        self.conv_norms = nn.ModuleList()
        channels, bins = 1, config.num_mel_bins
        for width, kernel, stride in zip(config.conv_dim, config.conv_kernel, config.conv_stride, strict=True):
            self.convs.append(GridConv(channels, width, kernel, (stride, 2), kernel // 2))
            channels, bins = width, (bins + 1) // 2
            self.conv_norms.append(nn.LayerNorm(channels * bins))
        self.projection = nn.Linear(channels * bins, config.hidden_size)

    def forward(self, audio: Tensor, attention_mask: Tensor | None, augment: Augment | None = None) -> Tokens:
        audio, lengths, padded = _measure(self.config, audio, attention_mask)
        x, valid = log_mel(self.config, audio, lengths)
        x = (augment(x, valid) if augment else x).to(self.projection.weight.dtype)
        for conv, norm in zip(self.convs, self.conv_norms, strict=True):
            x, valid = conv(x.unflatten(2, (-1, conv.in_channels))).flatten(2), valid[:, :: conv.stride[0]]
            x = zero_padding(F.gelu(norm(x)), valid if padded else None)
        return linear(self.projection, x), valid if padded else None
