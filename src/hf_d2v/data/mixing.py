"""Mixup, CutMix and label smoothing over the examples of a micro-batch."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .audio import standardise


@dataclass(frozen=True)
class Mixing:
    """Every label comes out as a vector, mixed or not, so that all micro-batches count alike."""

    inputs: Any
    prob: float = 0.0
    mixup_alpha: float = 0.0
    cutmix_alpha: float = 0.0
    smoothing: float = 0.0

    def __call__(self, examples: list[dict[str, Any]]) -> list[dict[str, Any]]:
        key = self.inputs.key
        own = [example | {"label": self._vector(example["label"])} for example in examples if len(example[key])]
        mixed = []
        for i, example in enumerate(own):
            rng = np.random.default_rng(example["seed"])
            if len(own) > 1 and rng.random() < self.prob:
                other = own[(i + rng.integers(1, len(own))) % len(own)]
                array, share = (self._sounds if key == "input_values" else self._images)(example[key], other[key], rng)
                example = example | {key: array, "label": share * example["label"] + (1 - share) * other["label"]}
            mixed.append(example)
        return mixed

    def _vector(self, label: Any) -> np.ndarray:
        if not isinstance(label, int):
            return label
        count = self.inputs.config.num_labels
        vector = np.full(count, self.smoothing / count, np.float32)
        vector[label] += 1 - self.smoothing
        return vector

    def _sounds(self, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        share, mix = rng.uniform(0.5, 1), np.zeros(max(len(first), len(second)), np.float32)
        for clip, weight in ((first, share), (second, 1 - share)):
            mix[: len(clip)] += weight * (standardise(clip) if self.inputs.config.do_normalize else clip)
        return mix / math.hypot(share, 1 - share), share

    def _images(self, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        if self.mixup_alpha and not (self.cutmix_alpha and rng.random() < 0.5):
            share = rng.beta(self.mixup_alpha, self.mixup_alpha)
            return share * first + (1 - share) * second, share
        if not self.cutmix_alpha:
            return first, 1.0
        side, mix = first.shape[-1], first.copy()
        half = int(side * math.sqrt(1 - rng.beta(self.cutmix_alpha, self.cutmix_alpha))) // 2
        box = (slice(None), *(slice(max(0, centre - half), centre + half) for centre in rng.integers(side, size=2)))
        mix[box] = second[box]
        return mix, 1 - mix[box].size / mix.size
