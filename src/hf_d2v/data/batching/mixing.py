"""Mixup, CutMix and label smoothing over the examples of a step."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..audio.waveforms import standardise

Example = dict[str, Any]
Draw = Callable[[Sequence[int]], dict[int, Example]]  # from places in a step to their examples
# A partner is fewer than this many places ahead in the step's random order, so few lie in another micro-batch.
REACH = 16


@dataclass(frozen=True)
class Mixing:
    """Every label comes out as a vector, mixed or not, so that all micro-batches count alike."""

    inputs: Any
    prob: float = 0.0
    mixup_alpha: float = 0.0
    cutmix_alpha: float = 0.0
    smoothing: float = 0.0

    def __call__(self, examples: dict[int, Example], step_size: int, draw: Draw) -> list[Example]:
        """Mixes the examples of a micro-batch, which are given by their places among the `step_size` of their step.

        A partner in another micro-batch is fetched with `draw`, so the way a step is split changes nothing.
        """
        key = self.inputs.key
        own = {place: example for place, example in examples.items() if len(example[key])}
        generators = {place: np.random.default_rng(example["seed"]) for place, example in own.items()}
        partners = {}
        for place, rng in generators.items():
            if step_size > 1 and rng.random() < self.prob:
                partners[place] = (place + int(rng.integers(1, min(step_size, REACH)))) % step_size
        examples = examples | draw(sorted(set(partners.values()) - examples.keys()))

        mix = self._sounds if key == "input_values" else self._images
        mixed = []
        for place, example in own.items():
            array, label = example[key], self._vector(example["label"])
            partner = examples[partners[place]] if place in partners else None
            if partner and len(partner[key]):
                array, share = mix(array, partner[key], generators[place])
                label = share * label + (1 - share) * self._vector(partner["label"])
            mixed.append(example | {key: array, "label": label})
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
