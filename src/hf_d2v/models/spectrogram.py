"""Log-mel spectrograms of padded batches, with one frame for each hop that starts inside a clip."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .configuration_audio import D2VAudioConfig
from .operations import linear
from .padding import time_mean, zero_padding

MEL_SPREAD = 3.0  # about the standard deviation of a centred log-mel bin in speech
AUDIOSET_MEAN, AUDIOSET_STD = -4.268, 4.569  # of Kaldi's filter bank, as EAT standardises it


def mel_filters(config: D2VAudioConfig, fft_size: int, device: torch.device) -> Tensor:
    """`[bins, frequencies]` triangles, evenly spaced on the HTK mel scale."""
    low, high = (math.log1p(frequency / 700) for frequency in config.mel_range)
    mels = torch.log1p(torch.linspace(0, config.sampling_rate / 2, fft_size // 2 + 1, device=device) / 700)
    centres = torch.arange(1, config.num_mel_bins + 1, device=device)[:, None]
    return (1 - ((mels - low) / (high - low) * (config.num_mel_bins + 1) - centres).abs()).clamp(min=0)


def log_mel(config: D2VAudioConfig, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`[batch, frames, bins]`, zero beyond each clip, and which frames are valid."""
    window, hop, kaldi = config.mel_window_length, config.mel_hop_length, config.mel_type == "kaldi"
    size = 1 << (window - 1).bit_length()
    with torch.autocast(audio.device.type, enabled=False):
        # Kaldi's windows start at the hop; the others are centred on it.
        before = 0 if kaldi else window // 2
        frames = F.pad(audio.float(), (before, window - 1 - before)).unfold(1, window, hop)
        if kaldi:
            frames = frames - frames.mean(-1, keepdim=True)
            frames = frames - 0.97 * frames.roll(1, -1)  # the taper zeroes the sample that wraps round
        spectrum = torch.fft.rfft(frames * torch.hann_window(window, periodic=not kaldi, device=audio.device), size)
        power = spectrum.real.square() + spectrum.imag.square()
        energy = linear(partial(F.linear, weight=mel_filters(config, size, audio.device)), power)
        valid = torch.arange(energy.shape[1], device=audio.device) * hop < lengths[:, None]
        if kaldi:
            mel = (energy.clamp(min=torch.finfo(torch.float32).eps).log() - AUDIOSET_MEAN) / (2 * AUDIOSET_STD)
        else:
            # Removing the mean removes the microphone. Scaling each bin too would distort short clips.
            mel = torch.log(energy + 1e-3)
            mel = (mel - time_mean(mel, valid)) / MEL_SPREAD
        return zero_padding(mel, valid), valid
