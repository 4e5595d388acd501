"""Waveform to frames: strided convolutions over the samples, or over a log-mel spectrogram of them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .configuration import D2VAudioConfig
from .kernels import Conv, Linear, eager_cpu, linear
from .masking import blank, time_mean

# Activations of the first convolution that a CPU works on at once, so that they stay in its cache.
CACHE_ELEMENTS = 2**23
MEL_SPREAD = 3.0  # about the standard deviation of a log-mel bin in speech


def mel_filters(bins: int, fft_size: int, sampling_rate: int) -> Tensor:
    """`[bins, frequencies]` triangles, evenly spaced on the HTK mel scale from 0 to half the sampling rate."""
    mels = torch.log1p(torch.linspace(0, sampling_rate / 2, fft_size // 2 + 1) / 700)
    centres = torch.arange(1, bins + 1)[:, None]
    return (1 - (mels / mels[-1] * (bins + 1) - centres).abs()).clamp(min=0)


def log_mel(config: D2VAudioConfig, audio: Tensor, lengths: Tensor) -> Tensor:
    """`[batch, mel frames, bins]`, each bin centred over the clip's own frames, and zero beyond them."""
    window, hop = config.mel_window_length, config.mel_hop_length
    size = 1 << (window - 1).bit_length()
    with torch.autocast(audio.device.type, enabled=False):
        taper = torch.hann_window(window, device=audio.device)
        spectrum = torch.stft(audio.float(), size, hop, window, taper, pad_mode="constant", return_complex=True).mT
        power = (spectrum * spectrum.conj()).real.contiguous()
        filters = mel_filters(config.num_mel_bins, size, config.sampling_rate).to(audio.device)
        mel = torch.log(linear(power, filters, None) + 1e-3)[:, : -(-audio.shape[1] // hop)]
        valid = torch.arange(mel.shape[1], device=audio.device) * hop < lengths[:, None]
        # Removing the mean removes the microphone. Scaling each bin too would distort short clips, and costs accuracy.
        return blank(mel - time_mean(mel, valid), valid) / MEL_SPREAD


class AudioFrontend(nn.Module):
    def __init__(self, config: D2VAudioConfig) -> None:
        super().__init__()
        self.config = config
        widths = [config.num_mel_bins or 1, *config.conv_dim]
        self.convs = nn.ModuleList(
            Conv(widths[i], widths[i + 1], config.conv_kernel[i], stride, bias=config.conv_bias)
            for i, stride in enumerate(config.conv_stride)
        )
        self.conv_norms = nn.ModuleList(nn.LayerNorm(width) for width in config.conv_dim)
        self.norm = nn.LayerNorm(widths[-1])
        self.projection = Linear(widths[-1], config.hidden_size)

    def forward(self, audio: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Frames `[batch, time, width]`, and which of them are valid if the batch has padding."""
        config, field = self.config, self.config.receptive_field
        if audio.ndim != 2:
            raise ValueError(f"input_values must be [batch, samples] of mono audio, not {list(audio.shape)}")
        if attention_mask is not None and eager_cpu(audio) and attention_mask.all():
            attention_mask = None  # a GPU would have to wait for this answer
        if attention_mask is None:
            lengths = torch.full(audio.shape[:1], audio.shape[1], device=audio.device)
        else:
            real = attention_mask.bool()
            torch._assert_async(~(real[:, 1:] & ~real[:, :-1]).any(), "audio must be padded on the right")
            lengths, audio = real.sum(1), audio.where(real, 0.0)

        if config.num_mel_bins:
            x = log_mel(config, F.pad(audio, (0, int(audio.shape[1] == 0))), lengths)
            x = F.pad(x, (0, 0, (field - 1) // 2, field // 2))
        else:
            x = F.pad(audio, (0, max(0, field - audio.shape[1])))[..., None]
        x = self._convolve_in_windows(x.to(self.norm.weight.dtype))
        if x.requires_grad and config.feature_grad_mult != 1:
            x.register_hook(lambda grad: grad * config.feature_grad_mult)
        x = self.projection(self.norm(x))
        if attention_mask is None:
            return x, None
        return x, torch.arange(x.shape[1], device=x.device) < config.num_frames(lengths)[:, None]

    def _convolve(self, x: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.conv_norms, strict=True):
            x = F.gelu(norm(conv(x)))
        return x

    def _convolve_in_windows(self, x: Tensor) -> Tensor:
        """The convolutions have no padding, so overlapping windows give the same frames as the whole clip."""
        config = self.config
        hop, field = math.prod(config.conv_stride), config.receptive_field
        budget = max(1, CACHE_ELEMENTS * config.conv_stride[0] // (config.conv_dim[0] * hop))  # in output frames
        frames = (x.shape[1] - field) // hop + 1
        if not eager_cpu(x) or len(x) * frames <= budget:
            return self._convolve(x)
        step = math.ceil(frames / math.ceil(frames / budget)) * hop
        starts = range(0, frames * hop, step)
        return torch.cat(
            [
                torch.cat([self._convolve(rows[:, start : start + step - hop + field]) for start in starts], dim=1)
                for rows in x.split(max(1, budget // frames))
            ]
        )
