"""Clips as training examples: decoded, cropped and perturbed as a function of seed, epoch and clip."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .audio import BadAudio, load_audio, resample
from .corpus import Clip, Corpus, Skip

# A corpus up to this long is decoded only once: with a small model, decoding would be half of each step.
CACHED_SECONDS = 3600


@dataclass(eq=False)
class Examples(torch.utils.data.Dataset):
    corpus: Corpus
    sampling_rate: int
    seed: int
    max_seconds: float
    on_skip: Callable[[Skip], None]
    speed_perturbation: float = 0.0
    min_samples: Callable[[Clip], int] | None = None  # a clip is not sped up to below this
    _cache: dict[int, np.ndarray] | None = field(init=False)

    def __post_init__(self) -> None:
        self._cache = {} if sum(clip.seconds for clip in self.corpus.clips) <= CACHED_SECONDS else None

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.draw(index, epoch=0)

    def durations(self) -> list[float]:
        return [min(clip.seconds, self.max_seconds) for clip in self.corpus.clips]

    def draw(self, index: int, epoch: int) -> dict[str, Any]:
        """A clip that turns out to be unusable is reported, and becomes an empty example that adds no loss."""
        clip = self.corpus.clips[index]
        rng = np.random.default_rng([self.seed, epoch, clip.row])
        try:
            samples = self._read(clip, start=rng.uniform(0, max(0, clip.seconds - self.max_seconds)))
            if not samples.size or samples.min() == samples.max():
                raise BadAudio("digital silence")
        except BadAudio as error:
            self.on_skip(Skip(clip.name, error.reason))
            return empty_example()
        if self.speed_perturbation:
            speed = 1 + rng.uniform(-self.speed_perturbation, self.speed_perturbation)
            if self.min_samples is None or len(samples) / speed >= self.min_samples(clip):
                samples = resample(samples, speed, 1, quality="QQ")
        return {"input_values": samples, "text": clip.text, "seed": int(rng.integers(2**62))}

    def _read(self, clip: Clip, start: float) -> np.ndarray:
        rate = self.sampling_rate
        if self._cache is None:
            return load_audio(self.corpus.audio[clip.row], rate, start, self.max_seconds)
        if clip.row not in self._cache:
            self._cache[clip.row] = load_audio(self.corpus.audio[clip.row], rate)
        return self._cache[clip.row][round(start * rate) :][: round(self.max_seconds * rate)]


def empty_example() -> dict[str, Any]:
    return {"input_values": np.zeros(0, np.float32), "text": "", "seed": 0}
