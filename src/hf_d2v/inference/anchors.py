"""Places at which a transcript surely agrees with the model's greedy decoding. A long alignment is cut up at them."""

import math
from bisect import bisect_left

import numpy as np

MAX_PARTNERS = 16  # the places in the transcript that are tried each time that a repeated n-gram is decoded
NEIGHBOURS = 8  # the matches on each side of an anchor that must keep step with it
MAX_STRETCH = 2  # of the distance between those, since a weak model may drop half of the characters


def find_anchors(decoded: np.ndarray, labels: np.ndarray, bits: float) -> tuple[np.ndarray, np.ndarray]:
    """Rising positions in `decoded`, and those in `labels` that go with them.

    The n-grams that are compared are long enough to hold about `bits` of information.
    """
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    entropy = -(shares * np.log2(shares)).sum()
    length = math.ceil(bits / max(entropy, 1))
    if min(len(decoded), len(labels)) < length:
        return np.zeros(0, int), np.zeros(0, int)
    in_decoded, in_labels = _matches(_ngram_hashes(decoded, length), _ngram_hashes(labels, length))
    chain = _longest_rising(in_labels)
    in_decoded, in_labels = in_decoded[chain], in_labels[chain]

    # A chance match stands alone, and one at the edge of a gap may belong to its other side.
    heard_steps = in_decoded[NEIGHBOURS:] - in_decoded[:-NEIGHBOURS]
    label_steps = in_labels[NEIGHBOURS:] - in_labels[:-NEIGHBOURS]
    keeps_step = np.maximum(heard_steps, label_steps) <= MAX_STRETCH * np.minimum(heard_steps, label_steps)
    sure = NEIGHBOURS + np.flatnonzero(keeps_step[:-NEIGHBOURS] & keeps_step[NEIGHBOURS:])
    return in_decoded[sure], in_labels[sure]


def _ngram_hashes(symbols: np.ndarray, length: int) -> np.ndarray:
    count = len(symbols) - length + 1
    hashes = np.zeros(count, np.uint64)
    for offset in range(length):
        hashes = hashes * np.uint64(1_000_003) + symbols[offset : offset + count].astype(np.uint64)
    return hashes


def _matches(decoded: np.ndarray, written: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of positions with equal values, by rising position in `decoded` and then by falling one in `written`."""
    written_order = np.argsort(written, kind="stable")
    first, count = _equal_range(written[written_order], decoded)

    # The third of ten times that an n-gram is decoded is tried against its places around three tenths of the way.
    decoded_order = np.argsort(decoded, kind="stable")
    first_decoded, times_decoded = _equal_range(decoded[decoded_order], decoded)
    rank = np.argsort(decoded_order) - first_decoded
    tried = np.minimum(count, MAX_PARTNERS)
    first += np.clip(rank * count // times_decoded - tried // 2, 0, count - tried)

    in_decoded = np.repeat(np.arange(len(decoded)), tried)
    falling = np.cumsum(tried)[in_decoded] - 1 - np.arange(len(in_decoded))
    return in_decoded, written_order[first[in_decoded] + falling]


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
