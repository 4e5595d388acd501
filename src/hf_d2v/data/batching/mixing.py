"""Mixup, CutMix and label smoothing over the examples of a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs import Example, Inputs

Draw = Callable[[Sequence[int]], dict[int, Example]]  # from positions in a step to their examples
# A partner is fewer than this many positions ahead in the step's random order, so few lie in another micro-batch.
REACH = 16


@dataclass(frozen=True)
class Mixing:
    """Every label comes out as a vector, mixed or not, so that all micro-batches count alike."""

    inputs: Inputs
    prob: float = 0.0
    mixup_alpha: float = 0.0
    cutmix_alpha: float = 0.0
    smoothing: float = 0.0

    def __call__(self, examples: dict[int, Example], step_size: int, draw: Draw) -> list[Example]:
        """Mixes the examples of a micro-batch, which are given by their positions among the `step_size` of their step.

        A partner in another micro-batch is fetched with `draw`, so the way a step is split changes nothing.
        """
        key = self.inputs.key
        own = {position: example for position, example in examples.items() if len(example[key])}
        generators = {position: np.random.default_rng(example["seed"]) for position, example in own.items()}
        partners = {}
        for position, rng in generators.items():
            if step_size > 1 and rng.random() < self.prob:
                partners[position] = (position + int(rng.integers(1, min(step_size, REACH)))) % step_size
        examples = examples | draw(sorted(set(partners.values()) - examples.keys()))

        mixed = []
        for position, example in own.items():
            array, label = example[key], self._vector(example["label"])
            partner = examples[partners[position]] if position in partners else None
            if partner and len(partner[key]):
                array, share = self.inputs.mix(
                    array, partner[key], generators[position], self.mixup_alpha, self.cutmix_alpha
                )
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
