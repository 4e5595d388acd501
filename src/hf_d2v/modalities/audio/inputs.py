"""What an audio model reads."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from transformers import PreTrainedModel

from ...data.audio.waveforms import load_audio, standardise, stream_audio
from ...data.cells import Segment, explained
from ...data.inputs import Batch, Example, Inputs, OnWindow, Outputs, pad_rows
from ...data.processors import make_feature_extractor
from ...errors import BadInput, UserError
from ...models.configuration_audio import D2VAudioConfig
from ...models.pooling import pool_windows
from ...models.spectrogram import log_mel
from ..pictures import SIDE, masked_png
from . import windows

BATCH_SECONDS = 60  # in inference


def pad_audio(clips: Sequence[np.ndarray], normalise: bool = True) -> Batch:
    values, mask = pad_rows([standardise(clip) for clip in clips] if normalise else clips, 0, np.float32)
    return {"input_values": values, "attention_mask": mask}


class AudioInputs(Inputs):
    """An array holds mono samples at the model's rate. The note of a piece is its `Window`."""

    config: D2VAudioConfig
    key = "input_values"
    role = "audio"
    array_axes = 1
    can_mix = True
    has_timestamps = True

    def __init__(self, config: D2VAudioConfig, processor: Any = None) -> None:
        super().__init__(config, processor or make_feature_extractor(config.sampling_rate, config.do_normalize))

    def load(self, source: Any) -> np.ndarray:
        return load_audio(source, self.config.sampling_rate)

    def ready_input(self, example: Example) -> np.ndarray:
        return self.load(super().ready_input(example))

    def crop(self, array: np.ndarray, max_seconds: float, seed: int) -> np.ndarray:
        length = round(max_seconds * self.config.sampling_rate)
        start = seed % max(1, len(array) - length + 1)
        return array[start : start + length]

    def mix(
        self, first: np.ndarray, second: np.ndarray, rng: Generator, mixup_alpha: float, cutmix_alpha: float
    ) -> tuple[np.ndarray, float]:
        share = rng.uniform(0.5, 1)
        mix = np.zeros(max(len(first), len(second)), np.float32)
        for clip, weight in ((first, share), (second, 1 - share)):
            mix[: len(clip)] += weight * (standardise(clip) if self.config.do_normalize else clip)
        return mix / math.hypot(share, 1 - share), share

    def pad(self, arrays: Sequence[np.ndarray]) -> Batch:
        return pad_audio(arrays, self.config.do_normalize)

    def count_tokens(self, batch: Batch) -> tuple[Tensor, int]:
        samples, padded_samples = super().count_tokens(batch)
        columns = self.config.columns()
        return columns * self.config.num_frames(samples), columns * self.config.num_frames(padded_samples)

    def finetuning_arguments(self, seeds: list[int]) -> Batch:
        return {"mask_seeds": torch.tensor(seeds)}

    def preview(self, values: Tensor, mask: np.ndarray) -> dict[str, Any]:
        plain = D2VAudioConfig(
            sampling_rate=self.config.sampling_rate, num_mel_bins=64, mel_window_length=0, mel_hop_length=0
        )
        mel = log_mel(plain, values[None], torch.tensor([len(values)]))[0][0]
        # Time runs to the right and frequency upwards, and what is loud is dark.
        picture = -mel.T.flip(0)[..., None].numpy()
        grid = mask.reshape(-1, self.config.columns(len(mask))).T[::-1]
        return {"png": masked_png(picture, grid, (3 * SIDE, SIDE * 2 // 3))}

    @property
    def numbers_in_batch(self) -> int:
        return BATCH_SECONDS * self.config.sampling_rate

    def on_channel(self, sources: Iterable[Any], channel: int) -> Iterable[Any]:
        if channel < 0:
            raise UserError("--channel is for models that take audio, and counts from 0")
        return (Segment(source, channel=channel) for source in sources)

    def cut(self, source: Any, head: str, model_name: str) -> Iterator[tuple[windows.Window, np.ndarray]]:
        config = self.config
        blocks = stream_audio(source, config.sampling_rate)
        if head != "classifier":
            yield from windows.with_context(config, blocks)
            return
        size = config.window_samples if config.window_seconds else windows.WINDOW_SECONDS * config.sampling_rate
        for window, samples in windows.side_by_side(size, blocks):
            if not window.end:
                with explained(source, "audio"):
                    raise BadInput("no samples")
            yield window, samples

    def features(self, encoder: PreTrainedModel, batch: Batch) -> list[Tensor]:
        tokens = encoder(**batch, skip_padding=True).last_hidden_state.float()
        lengths = batch["attention_mask"].sum(1).tolist()
        rows = zip(encoder.frames(tokens).cpu(), lengths, strict=True)
        return [frames[: self.config.num_frames(length)] for frames, length in rows]

    def classify(self, model: PreTrainedModel, batch: Batch) -> list[tuple[Tensor, Tensor]]:
        output = model(**batch, output_frame_logits=True)
        return list(zip(output.logits.cpu(), output.frame_logits.cpu(), strict=True))

    def join_features(self, outputs: Outputs) -> tuple[Tensor, bool]:
        sums, count = [], 0
        for frames in windows.join_frames(self.config, outputs):
            sums.append(frames.sum(0))
            count += len(frames)
        return torch.stack(sums).sum(0) / max(1, count), False

    def join_logits(self, outputs: Outputs, on_window: OnWindow | None = None) -> tuple[Tensor, bool]:
        rows, ends = [], []
        for window, (logits, frame_logits) in outputs:
            rows.append(logits)
            ends.append(window.end)
            if on_window:
                on_window(window, frame_logits)
        return pool_windows(self.config, torch.stack(rows), ends), False
