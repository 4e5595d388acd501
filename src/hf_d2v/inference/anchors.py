"""Places at which a transcript surely agrees with what the model heard. A long alignment is cut up at them."""

import math
from bisect import bisect_left

import numpy as np

MAX_PARTNERS = 16  # the places in the transcript that are tried each time that a repeated n-gram is heard
NEIGHBOURS = 8  # the matches on each side of an anchor that must keep step with it
MAX_STRETCH = 2  # of the distance between those, since a weak model may drop half of the characters


def find_anchors(heard: np.ndarray, labels: np.ndarray, bits: float) -> tuple[np.ndarray, np.ndarray]:
    """Rising positions in `heard`, and those in `labels` that go with them.

    The n-grams that are compared are long enough to hold about `bits` of information.
    """
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    entropy = -(shares * np.log2(shares)).sum()
    length = math.ceil(bits / max(entropy, 1))
    if min(len(heard), len(labels)) < length:
        return np.zeros(0, int), np.zeros(0, int)
    in_heard, in_labels = _matches(_ngram_hashes(heard, length), _ngram_hashes(labels, length))
    chain = _longest_rising(in_labels)
    in_heard, in_labels = in_heard[chain], in_labels[chain]

    # A chance match stands alone, and one at the edge of a gap may belong to its other side.
    heard_steps = in_heard[NEIGHBOURS:] - in_heard[:-NEIGHBOURS]
    label_steps = in_labels[NEIGHBOURS:] - in_labels[:-NEIGHBOURS]
    keeps_step = np.maximum(heard_steps, label_steps) <= MAX_STRETCH * np.minimum(heard_steps, label_steps)
    sure = NEIGHBOURS + np.flatnonzero(keeps_step[:-NEIGHBOURS] & keeps_step[NEIGHBOURS:])
    return in_heard[sure], in_labels[sure]


def _ngram_hashes(symbols: np.ndarray, length: int) -> np.ndarray:
    count = len(symbols) - length + 1
    hashes = np.zeros(count, np.uint64)
    for offset in range(length):
        hashes = hashes * np.uint64(1_000_003) + symbols[offset : offset + count].astype(np.uint64)
    return hashes


def _matches(heard: np.ndarray, written: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of positions with equal values, by rising position in `heard` and then by falling one in `written`."""
    written_order = np.argsort(written, kind="stable")
    first, count = _equal_range(written[written_order], heard)

    # The third of ten times that an n-gram is heard is tried against its places around three tenths of the way.
    heard_order = np.argsort(heard, kind="stable")
    first_heard, times_heard = _equal_range(heard[heard_order], heard)
    rank = np.argsort(heard_order) - first_heard
    tried = np.minimum(count, MAX_PARTNERS)
    first += np.clip(rank * count // times_heard - tried // 2, 0, count - tried)

    in_heard = np.repeat(np.arange(len(heard)), tried)
    falling = np.cumsum(tried)[in_heard] - 1 - np.arange(len(in_heard))
    return in_heard, written_order[first[in_heard] + falling]


def _equal_range(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `values` first stands in `ordered`, and how often."""
    first = np.searchsorted(ordered, values, "left")
    return first, np.searchsorted(ordered, values, "right") - first


def _longest_rising(values: np.ndarray) -> list[int]:
    """The indices of a longest strictly rising subsequence."""
    # For each length, the smallest value that ends a subsequence so long, and its index.
    last_values: list[int] = []
    last_indices: list[int] = []
    previous = np.full(len(values), -1)
    for index, value in enumerate(map(int, values)):
        length = bisect_left(last_values, value)
        if length:
            previous[index] = last_indices[length - 1]
        last_values[length : length + 1] = [value]
        last_indices[length : length + 1] = [index]
    chain = last_indices[-1:]
    while chain and previous[chain[-1]] >= 0:
        chain.append(int(previous[chain[-1]]))
    return chain[::-1]
