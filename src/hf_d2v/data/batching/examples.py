"""Items as training examples: decoded, cropped and perturbed as a function of seed, epoch and item."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from ...errors import BadInput
from ..audio.waveforms import change_speed, load_audio
from ..corpus import Corpus, Item, Skip
from ..labels.label_set import LabelSet

# A corpus up to this long is decoded only once: with a small model, decoding would be half of each step. Each loader
# worker has a copy of its own, and so a smaller one.
CACHED_HOURS, CACHED_HOURS_IN_WORKER = 5, 1


@dataclass(eq=False)
class Examples(torch.utils.data.Dataset):
    """As it is, for text that is tokenised already. Only `training` examples are augmented."""

    corpus: Corpus
    inputs: Any
    settings: Any
    on_skip: Callable[[Skip], None]
    labels: LabelSet | None = None
    training: bool = False

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.draw(index, epoch=0)

    def sizes(self) -> list[float]:
        """What each example counts for in a batch."""
        return [1] * len(self)

    def lengths(self) -> list[float]:
        return [item.size for item in self.corpus.items]

    def largest(self, example: dict[str, Any], length: float) -> dict[str, Any]:
        """One of these examples, stretched to that length."""
        array = example[self.inputs.key]
        return example | {self.inputs.key: np.resize(array, (int(length), *array.shape[1:]))}

    def draw(self, index: int, epoch: int) -> dict[str, Any]:
        """An item that turns out to be unusable is reported, and becomes an empty example that adds no loss."""
        item = self.corpus.items[index]
        rng = np.random.default_rng([self.settings.seed, epoch, item.row, round(1000 * (item.start or 0))])
        try:
            array = self.read(item, rng)
        except BadInput as error:
            self.on_skip(Skip(item.name, error.reason))
            return empty_example(self.inputs.key)
        label = self.labels.target(item.label) if self.labels else None
        return {self.inputs.key: array, "text": item.text, "label": label, "seed": int(rng.integers(2**62))}

    def draw_many(self, indices: Sequence[int], epochs: Sequence[int]) -> list[dict[str, Any]]:
        return list(map(self.draw, indices, epochs))

    def read(self, item: Item, rng: Generator) -> np.ndarray:
        return self.corpus.input(item)


class ImageExamples(Examples):
    def largest(self, example: dict[str, Any], length: float) -> dict[str, Any]:
        return example

    def read(self, item: Item, rng: Generator) -> np.ndarray:
        from ..images.augmentation import ImageAugmentation

        if not self.training:
            return self.inputs.load(self.corpus.input(item))
        augment = ImageAugmentation(*(getattr(self.settings, option.name) for option in fields(ImageAugmentation)))
        return augment(self.corpus.input(item), self.inputs.config.image_size, self.inputs.normalise, rng)


@dataclass(eq=False)
class AudioExamples(Examples):
    min_samples: Callable[[Item], int] | None = None  # a clip is not sped up to below this
    _cache: dict[Any, np.ndarray] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._hours = sum(item.size for item in self.corpus.items) / 3600
        # A classifier is trained on windows, and hears a whole clip when it is scored.
        self.max_seconds = np.inf if self.labels else self.settings.max_seconds

    def sizes(self) -> list[float]:
        return [min(item.size, self.max_seconds) for item in self.corpus.items]

    lengths = sizes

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
        if (samples := self._cache.get(key := (item.row, item.start))) is None:
            samples = load_audio(self.corpus.input(item), rate)
            if self._hours <= (CACHED_HOURS_IN_WORKER if torch.utils.data.get_worker_info() else CACHED_HOURS):
                self._cache[key] = samples
        samples = samples[round(start * rate) :]
        return samples[: round(min(self.max_seconds * rate, len(samples)))]


EXAMPLES: dict[str, Any] = {"audio": AudioExamples, "vision": ImageExamples, "text": Examples}


def empty_example(key: str) -> dict[str, Any]:
    return {key: np.zeros(0, np.float32), "text": "", "label": None, "seed": 0}
