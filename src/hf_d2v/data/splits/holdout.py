"""Chooses the items that `--eval_fraction` holds out for validation."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from ...errors import UserError
from ..items import Item

logger = logging.getLogger(__name__)
# How many times larger or smaller than asked the validation part may be. The second counts if the first cannot be met.
TOLERANCES = (1.25, 2)


def choose_held_out(items: Sequence[Item], fraction: float, seed: int, source: str, noun: str) -> np.ndarray:
    """A boolean for each item. Whole speakers are chosen if they can make up the fraction, or else whole recordings.

    `source` and `noun`, for a whole recording, image or text, are for messages.
    """
    target = fraction * len(items)
    recordings = _recording_numbers(items)
    speakers = _speaker_numbers(items, recordings)
    chosen = _choose_groups(speakers, target, seed)
    if chosen is not None:
        return chosen

    chosen = _choose_groups(recordings, target, seed)
    if chosen is None:
        raise UserError(_why_not(source, noun, fraction, np.bincount(recordings)))
    logger.warning(
        "No set of speakers is about %g of %s, so whole recordings are held out, and a speaker may be on both sides.",
        fraction,
        source,
    )
    return chosen


def _recording_numbers(items: Sequence[Item]) -> np.ndarray:
    """The same number for all items with the same recording, image or text, counted in order of appearance."""
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(item.checksum or item.row, len(numbers)) for item in items], np.int64)


def _speaker_numbers(items: Sequence[Item], recordings: np.ndarray) -> np.ndarray:
    """The same number for all items that a speaker or a recording connects, such as both sides of a call."""
    parents = list(range(len(items)))  # a disjoint-set forest of the recordings

    def root(recording: int) -> int:
        while parents[recording] != recording:
            parents[recording] = parents[parents[recording]]
            recording = parents[recording]
        return recording

    first_recordings: dict[str, int] = {}
    for item, recording in zip(items, recordings.tolist(), strict=True):
        if item.speaker:
            first = first_recordings.setdefault(item.speaker, recording)
            earlier, later = sorted((root(first), root(recording)))
            parents[later] = earlier
    roots = [root(recording) for recording in recordings.tolist()]
    return np.unique(np.array(roots, np.int64), return_inverse=True)[1]


def _choose_groups(groups: np.ndarray, target: float, seed: int) -> np.ndarray | None:
    """Marks random whole groups with about `target` items in all, but never every group. None if there are no such."""
    sizes = np.bincount(groups).tolist()
    order = np.random.default_rng(seed).permutation(len(sizes)).tolist()
    for tolerance in TOLERANCES:
        limit = min(math.ceil(target * tolerance), len(groups) - 1)
        chosen, total = [], 0
        for group in order:
            if total < target and total + sizes[group] <= limit:
                chosen.append(group)
                total += sizes[group]
        if chosen and total >= target / tolerance:
            return np.isin(groups, chosen)
    return None


def _why_not(source: str, noun: str, fraction: float, sizes: np.ndarray) -> str:
    if len(sizes) < 2:
        return f"{source} has a single {noun}, so --eval_fraction cannot hold any out; give --eval_data instead"
    return (
        f"--eval_fraction keeps each {noun} whole, and the {len(sizes)} of {source} cannot make up about "
        f"{fraction:g} of its rows; the smallest has {sizes.min() / sizes.sum():.2g}. Change it, or give --eval_data"
    )
