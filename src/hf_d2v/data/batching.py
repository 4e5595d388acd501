"""Which clips make up each optimizer step: a function of the seed and the step, whatever the hardware."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

BUCKET_RATIO = 1.12  # of the longest to the shortest clip in a length bucket


def cut(seconds: np.ndarray, parts: int) -> np.ndarray:
    """Where to split a list of durations into `parts` runs of about equal total."""
    middles = np.cumsum(seconds) - seconds / 2
    return np.searchsorted(middles, seconds.sum() * np.arange(1, parts) / parts)


class BatchPlan:
    """Cuts each epoch into batches of about `batch_seconds`, of clips of like length, in a random order."""

    def __init__(self, seconds: Sequence[float], batch_seconds: float, seed: int) -> None:
        self.seconds, self.seed = np.asarray(seconds), seed
        self.buckets = np.floor(np.log(self.seconds) / math.log(BUCKET_RATIO))
        # Shuffling stays inside a bucket, so the same cuts serve every epoch and any step is found at once.
        cuts = np.unique(cut(np.sort(self.seconds), math.ceil(self.seconds.sum() / batch_seconds)))
        self.cuts = cuts[(cuts > 0) & (cuts < len(self.seconds))]
        self.steps_per_epoch = len(self.cuts) + 1
        self.step_seconds = self.seconds.sum() / self.steps_per_epoch
        self._epoch, self._batches = -1, list[np.ndarray]()

    def batch(self, step: int) -> tuple[int, np.ndarray]:
        """The epoch of a step, counted from 0, and its clips."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, epoch])
            batches = np.split(np.argsort(self.buckets + rng.random(len(self.buckets))), self.cuts)
            self._epoch, self._batches = epoch, [batches[i] for i in rng.permutation(len(batches))]
        return epoch, self._batches[position]


class MicroBatches(torch.utils.data.Dataset):
    """A whole run in order. Each step is `parts` items; each item is a list of examples, which may be empty."""

    def __init__(self, examples: Any, plan: BatchPlan, steps: int, parts: int) -> None:
        self.examples, self.plan, self.steps, self.parts = examples, plan, steps, parts

    def __len__(self) -> int:
        return self.steps * self.parts

    def __getitem__(self, index: int) -> list[dict[str, Any]]:
        step, part = divmod(index, self.parts)
        epoch, clips = self.plan.batch(step)
        mine = np.split(clips, cut(self.plan.seconds[clips], self.parts))[part]
        return [self.examples.draw(int(clip), epoch) for clip in mine]
