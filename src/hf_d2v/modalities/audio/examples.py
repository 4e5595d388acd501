"""Clips as training examples: decoded, cropped and perturbed."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from ...data.audio.waveforms import change_speed, load_audio
from ...data.batching.examples import Examples
from ...data.items import Item
from ...errors import BadInput

# A corpus up to this long is decoded only once: with a small model, decoding would be half of each step. Each loader
# worker has a copy of its own, and so a smaller one.
CACHED_HOURS, CACHED_HOURS_IN_WORKER = 5, 1


@dataclass(eq=False)
class AudioExamples(Examples):
    """A clip counts for its seconds."""

    min_samples: Callable[[Item], int] | None = None  # a clip is not sped up to below this
    _cache: dict[Any, np.ndarray] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._hours = sum(item.size for item in self.corpus.items) / 3600
        # A classifier is trained on windows, and gets a whole clip when it is scored.
        self.max_seconds = np.inf if self.labels else self.settings.max_seconds

    def size_of(self, item: Item) -> float:
        return min(item.size, self.max_seconds)

    length_of = size_of

    @property
    def size_limit(self) -> float:
        return self.max_seconds

    @property
    def size_unit(self) -> str:
        return "audio_second"

    def describe_size(self, size: float) -> str:
        return f"{size:,.0f} s of audio"

    @staticmethod
    def describe_total(size: float) -> str:
        return f"{size / 60:.1f} min" if size < 7200 else f"{size / 3600:,.1f} h"

    def largest(self, example: dict[str, Any], length: float) -> dict[str, Any]:
        return super().largest(example, length * self.inputs.config.sampling_rate)

    def draw_many(self, indices: Sequence[int], epochs: Sequence[int]) -> list[dict[str, Any]]:
        """Decoders free the interpreter, so they can use the cores that wait for this batch. A worker has only one."""
        items = (self.corpus.items[index] for index in indices)
        count = min(torch.get_num_threads(), sum((item.row, item.start) not in self._cache for item in items))
        if count < 2:
            return super().draw_many(indices, epochs)
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(self.draw, indices, epochs))

    def read(self, item: Item, rng: Generator) -> np.ndarray:
        settings = self.settings
        samples = self._crop(item, start=rng.uniform(0, max(0, item.size - self.max_seconds)))
        if not samples.size or (samples.min() == samples.max() and not self.labels):
            raise BadInput("digital silence")
        if not self.training:
            return samples
        if settings.speed_perturbation:
            speed, length = 1 + rng.uniform(-settings.speed_perturbation, settings.speed_perturbation), len(samples)
            if length / speed >= (self.min_samples(item) if self.min_samples else 1):
                samples = change_speed(samples, speed)
            if settings.time_shift:  # the clip is a loop then, so it can keep its length
                samples = np.resize(samples, length)
        if settings.time_shift:
            samples = np.roll(samples, rng.integers(len(samples)))
        if settings.gain_db:
            samples = samples * 10 ** (rng.uniform(-settings.gain_db, settings.gain_db) / 20)
        return samples

    def _crop(self, item: Item, start: float) -> np.ndarray:
        rate = self.inputs.config.sampling_rate
        key = item.row, item.start
        samples = self._cache.get(key)
        if samples is None:
            samples = load_audio(self.corpus.input(item), rate)
            if self._hours <= (CACHED_HOURS_IN_WORKER if torch.utils.data.get_worker_info() else CACHED_HOURS):
                self._cache[key] = samples
        samples = samples[round(start * rate) :]
        return samples[: round(min(self.max_seconds * rate, len(samples)))]
