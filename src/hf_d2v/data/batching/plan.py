"""Which examples make up each optimizer step: a function of the seed and the step, whatever the hardware."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .padded_cost import cut_evenly

BUCKET_RATIO = 1.12  # of the longest to the shortest example in a length bucket


def cut(sizes: np.ndarray, parts: int) -> np.ndarray:
    """Where to split a list of sizes into `parts` runs of about equal total."""
    middles = np.cumsum(sizes) - sizes / 2
    return np.searchsorted(middles, sizes.sum() * np.arange(1, parts) / parts)


class BatchPlan:
    """Cuts each epoch into batches whose `sizes` add up to about `total`, of like `lengths`, in a random order.

    With `weights`, an epoch is as many draws, with replacement, as it takes to reach the size of all the examples.
    """

    def __init__(
        self,
        sizes: Sequence[float] | np.ndarray,
        total: float,
        seed: int,
        lengths: Sequence[float] | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self.sizes, self.seed, self.weights = np.asarray(sizes), seed, weights
        self.lengths = np.asarray(sizes if lengths is None else lengths)
        self.buckets = np.floor(np.log(self.lengths) / math.log(BUCKET_RATIO))
        # Shuffling stays inside a bucket, so the same cuts serve every epoch and any step is found at once.
        cuts = np.unique(cut(np.sort(self.sizes), math.ceil(self.sizes.sum() / total)))
        self.cuts = cuts[(cuts > 0) & (cuts < len(self.sizes))]
        self.steps_per_epoch = len(self.cuts) + 1
        self.step_size = float(self.sizes.sum() / self.steps_per_epoch)
        self._epoch, self._batches = -1, list[np.ndarray]()

    def batch(self, step: int) -> tuple[int, np.ndarray]:
        """The epoch of a step, counted from 0, and its examples."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng, count = np.random.default_rng([self.seed, epoch]), len(self.sizes)
            drawn = np.arange(count)
            if self.weights is not None:
                chances = self.weights / self.weights.sum()
                drawn = rng.choice(count, round(self.sizes.sum() / (chances @ self.sizes)), p=chances)
            order = drawn[np.argsort(self.buckets[drawn] + rng.random(len(drawn)))]
            batches = np.split(
                order, self.cuts if self.weights is None else cut(self.sizes[order], self.steps_per_epoch)
            )
            self._epoch, self._batches = epoch, [batches[i] for i in rng.permutation(len(batches))]
        return epoch, self._batches[position]


class MicroBatches(torch.utils.data.Dataset):
    """A whole run in order. Each step is `parts` items; each item is a list of examples, which may be empty."""

    def __init__(self, examples: Any, plan: BatchPlan, steps: int, parts: int, mix: Callable | None = None) -> None:
        self.examples, self.plan, self.steps, self.parts, self.mix = examples, plan, steps, parts, mix
        self._step, self._places = -1, list[range]()  # of the step that was last cut

    def __len__(self) -> int:
        return self.steps * self.parts

    def __getitem__(self, index: int) -> list[dict[str, Any]]:
        step, part = divmod(index, self.parts)
        epoch, chosen = self.plan.batch(step)
        if step != self._step:
            self._step, self._places = step, cut_evenly(self.plan.lengths[chosen], self.parts)

        def draw(positions: Sequence[int]) -> dict[int, dict[str, Any]]:
            # An example that is drawn several times in an epoch gets another view each time.
            views = [epoch if self.plan.weights is None else step * len(self.plan.sizes) + i for i in positions]
            return dict(
                zip(positions, self.examples.draw_many([int(chosen[i]) for i in positions], views), strict=True)
            )

        examples = draw(self._places[part])
        return self.mix(examples, len(chosen), draw) if self.mix else list(examples.values())
